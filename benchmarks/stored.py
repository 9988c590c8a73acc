"""The cases of `python -m benchmarks` that begin with a store: reads, backups and starts."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import urllib3

from ogive.streams import Client

from .load import PLAIN, TRAFFIC, Traffic
from .service import Bench
from .timing import cost_of_command, going_on, print_heading, print_row

_SUBJECT = "/v1/scales/plain/subjects/subject-0"
_READS = (
    f"{_SUBJECT}/next",
    _SUBJECT,
    f"{_SUBJECT}/trajectory",
    f"{_SUBJECT}/forecast?ahead=30d",
    f"{_SUBJECT}/plan?ahead=30d&budget=40",
    "/v1/scales/plain/subjects",
    "/v1/scales/plain/bank",
    "/v1/scales/runs/subjects/subject-0",
    "/v1/scales/runs/subjects/subject-0/results?version=0",
    "/v1/scales/judged/judges",
    "/v1/scales/pairs/leaderboard",
    "/v1/scales",
    "/v1/alerts",
    "/metrics",
    "/?scale=plain",
    "/?scale=plain&search=T-12",
)


def _fill(url: str, size: int, seed: int) -> None:
    """Four scales of `size` responses: learners with ten each, a model in ten runs, grades, and pairs."""
    row = pl.int_range(size)
    tables = {
        "plain": Traffic(subjects=size // 10).table(size, seed),
        "runs": Traffic(subjects=1)
        .table(size, seed)
        .with_columns(version=row * 10 // size, item=row % (size // 10)),
        "judged": TRAFFIC["judged"].table(size, seed),
        "pairs": TRAFFIC["pairwise"].table(size, seed),
    }
    with Client(url) as client:
        for name, table in tables.items():
            client.send_encoded(table.with_columns(scale=pl.lit(name)).write_ndjson().encode().splitlines())


def _get(url: str) -> None:
    if (reply := urllib3.request("GET", url, timeout=60)).status != 200:
        raise RuntimeError(f"{url} answered {reply.status}: {reply.data[:200]!r}")


def _seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def _read_times(url: str, repeats: int) -> str:
    first, *later = (1000 * _seconds(partial(_get, url)) for _ in range(1 + repeats))
    return f"{np.median(later):,.1f} ({first:,.0f})"


def _copies(data: Path, bench: Bench) -> dict[str, str]:
    folder = bench.new_folder()
    commands = {
        "`backup`, embedded": ["backup", "copy", "--data", data],
        "`restore`, embedded": ["restore", "copy", "--data", "restored"],
    }
    on_redis = [
        "--kafka",
        bench.kafka,
        "--redis",
        bench.redis,
        "--prefix",
        folder.name,
        "--topic",
        folder.name,
    ]
    commands["`restore`, to Redis"] = ["restore", "copy", *on_redis]
    commands["`backup`, from Redis"] = ["backup", "second", *on_redis]
    costs = {name: cost_of_command(arguments, folder) for name, arguments in commands.items()}
    return {
        name: f"{cost.wall:.2f} s, {cost.cpu:.2f} CPU s, {cost.megabytes:,.0f} MB"
        for name, cost in costs.items()
    }


def reads(bench: Bench, failures: list[str], *, quick: bool) -> None:
    """Reads of an embedded store with four scales, in wall ms: the median (the first). Then its backups."""
    columns: dict[int, dict[str, str]] = {}
    for size in [1000] if quick else [1000, 10_000, 100_000]:
        column, data = columns.setdefault(size, {}), bench.new_folder()
        with going_on(failures, f"a store of {size:,}"):
            with bench.ogive(Traffic(), on_kafka=False, data=data) as server:
                _fill(server.url, size, bench.seed)
                for path in _READS:
                    with going_on(failures, path):
                        column[f"`{path}`"] = _read_times(server.url + path, 1 if quick else 5)
            column |= _copies(data, bench)
    print_heading("Responses in each scale", *(f"{size:,}" for size in columns))
    for name in dict.fromkeys(name for column in columns.values() for name in column):
        print_row(name, *(column.get(name, "failed") for column in columns.values()))


def start(bench: Bench, failures: list[str], *, quick: bool) -> None:
    """From starting a process until it has answered. The last start finds no compiled code."""

    def serve(*, on_kafka: bool) -> float:
        _ = on_kafka and (bench.kafka, bench.redis)  # these are not what is timed
        line, started = TRAFFIC[PLAIN].table(1, bench.seed).write_ndjson().encode(), time.perf_counter()
        with bench.ogive(TRAFFIC[PLAIN], on_kafka=on_kafka) as server, Client(server.url) as client:
            client.send_encoded([line])
            return time.perf_counter() - started

    def uncompiled() -> float:
        with patch.dict(os.environ, NUMBA_CACHE_DIR=str(bench.new_folder())):
            return serve(on_kafka=False)

    starts = {
        "`ogive --help`": lambda: cost_of_command(["--help"], bench.folder).wall,
        "`ogive serve`, to its first decision": partial(serve, on_kafka=False),
        "the same with Kafka and Redis": partial(serve, on_kafka=True),
    }
    print_heading("Start", "Wall s")
    for name, seconds in (starts if quick else starts | {"the very first `ogive serve`": uncompiled}).items():
        with going_on(failures, name):
            print_row(name, f"{seconds():.2f}")
