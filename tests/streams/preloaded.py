"""What the process that workers are forked from loads. Nothing here may give Polars work to do."""

import gc
from importlib import import_module

from ogive.engine.warm_up import warm_up

for name in "kafka.transport", "server":
    import_module(f"ogive.streams.{name}")
import_module("tests.streams.faulty")
warm_up()
gc.freeze()
