"""Runs `ogive serve` as a process, for the tests, the benchmarks and `make stack`."""

import os
import sys
from collections.abc import Iterator, Mapping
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


def as_variables(settings: Mapping[str, object]) -> dict[str, str]:
    """`settings` go by their names, such as `defaults__max_items`."""
    return {f"OGIVE_{name.upper()}": str(value) for name, value in settings.items()}


@contextmanager
def worker(
    folder: Path, settings: Mapping[str, object], port: int | None = None, *, waits: bool = True
) -> Iterator[Served]:
    """A worker, ready if it `waits`."""
    port = claim_port(port)
    log, serve = folder / f"worker-{port}.log", [*OGIVE, "serve", "--port", str(port)]
    variables = os.environ | as_variables({"data": folder, **settings})
    with running(serve, log, lambda: not waits or answers_ok(port, "/readyz"), variables) as process:
        yield Served(f"http://{LOOPBACK}:{port}", process, log)
