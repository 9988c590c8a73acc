"""What the process that workers are forked from loads. Nothing here may give Polars work to do."""

import gc
from importlib import import_module

from ogive.streams.warming import warm_up

for name in "kafka.transport", "service.server":
    import_module(f"ogive.streams.{name}")
import_module("tests.service.faulty")
warm_up()
gc.freeze()
