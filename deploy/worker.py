"""Runs `ogive serve` as a process, for the tests, the benchmarks and `make stack`."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

from .processes import LOOPBACK, answers_ok, claim_port, running

OGIVE = (sys.executable, "-m", "ogive.cli")


class Served(NamedTuple):
    url: str
    process: Popen[bytes]
    log: Path


@contextmanager
def worker(
    folder: Path,
    settings: Mapping[str, object],
    port: int | None = None,
    command: Sequence[str] = OGIVE,
    *,
    waits: bool = True,
) -> Iterator[Served]:
    """A worker, ready if it `waits`. `settings` go by their names, such as `defaults__max_items`."""
    port = claim_port(port)
    log = folder / f"worker-{port}.log"
    variables = {f"OGIVE_{name.upper()}": str(value) for name, value in {"data": folder, **settings}.items()}
    serve = [*command, "serve", "--port", str(port)]
    with running(
        serve, log, lambda: not waits or answers_ok(port, "/readyz"), os.environ | variables
    ) as process:
        yield Served(f"http://{LOOPBACK}:{port}", process, log)
