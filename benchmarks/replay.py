"""`ogive replay` and the batch step, on logs of several shapes and on each kind of event.

Usage: python -m benchmarks.replay [files] [kinds] [calls] [--rows N] [--data DATA_FOLDER]

It prints the tables of docs/replay-speed.md.
Times are CPU seconds of one thread. Those of `ogive replay` cover the whole command, from start to report.
"""

# ruff: noqa: E402  (libraries read their thread counts on import)
import os

for library in ("OMP_NUM", "OPENBLAS_NUM", "POLARS_MAX"):
    os.environ[f"{library}_THREADS"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import polars as pl

from ogive.cli.replay import replay_into
from ogive.formats.tables.screening import read_screened
from ogive.models.bank import Bank
from ogive.schema.response_columns import by_scale
from ogive.schema.settings import Settings
from ogive.streams import Engine, Response

from .replay_logs import KINDS, World, detailed, plain
from .timing import cost_of_command, print_heading, print_row

REAL_LOGS = ("assist09", "statics", "algebra05_part")
STEP_ROWS, FETCH = 100_000, 10_000


class Figure(NamedTuple):
    name: str
    rows: int
    cpu_seconds: float
    peak_mb: float


def timed(name: str, file: Path, rows: int, *options: object) -> Figure:
    with TemporaryDirectory() as folder:
        cost = cost_of_command(["replay", file.resolve(), "--out", folder, *options], Path(folder))
    return Figure(name, rows, cost.cpu, cost.megabytes)


def simulated(name: str, log: pl.DataFrame, form: str = "csv", bank: pl.DataFrame | None = None) -> Figure:
    with TemporaryDirectory() as folder:
        getattr(log, f"write_{form}")(file := Path(folder, f"log.{form}"))
        if bank is None:
            return timed(name, file, len(log))
        bank.write_csv(items := Path(folder, "bank.csv"))
        return timed(name, file, len(log), "--bank", items)


def figures(rows: int = 1_000_000, data: Path | None = None) -> Iterator[Figure]:
    """Logs of several shapes, in each format."""
    yield simulated("start-up", plain(100))
    yield simulated("3,000 subjects, 2,000 items", plain(rows))
    yield simulated("the same, with a bank", (world := World(rows, 3000)).log(), bank=world.bank())
    yield simulated("ten responses a subject", plain(rows, subjects=rows // 10))
    for form, label in ("csv", "CSV"), ("parquet", "Parquet"), ("ndjson", "JSON Lines"):
        yield simulated(f"with skills, times and ids, {label}", detailed(rows), form)
    for count in 3 * rows // 10, 3 * rows:
        yield simulated("1,000 subjects, 100 items", World(count, 1000, items=100).log())
    if data:
        for name in REAL_LOGS:
            file = data / name / "responses.csv.gz"
            yield timed(name, file, len(pl.read_csv(file, infer_schema=False)))
        log = pl.read_csv(data / "assist09" / "responses.csv.gz", infer_schema=False)
        copies = (log.with_columns(pl.col("subject") + f"-{copy}") for copy in range(10))
        yield simulated("assist09, with each student ten times", pl.concat(copies))


def compile_kernels() -> None:
    """Here, since a first run takes longer than a timed command may."""
    logs = [plain(10_000, subjects=20), *(KINDS[name](5000) for name in ("judged", "pairwise", "reruns"))]
    with TemporaryDirectory() as folder:
        for log in logs:
            log.write_csv(file := Path(folder, "log.csv"))
            replay_into(Path(folder), [file], Settings(), {})


def files(rows: int, data: Path | None) -> None:
    print_heading("Log", "Responses", "CPU s", "A second", "A second after start-up", "Peak MB")
    start_up = 0.0
    for name, count, seconds, megabytes in figures(rows, data):
        rates = [
            f"{round(count / each, -3):,.0f}" if start_up else "" for each in (seconds, seconds - start_up)
        ]
        print_row(name, f"{count:,}", f"{seconds:.1f}", *rates, f"{megabytes:,.0f}")
        start_up = start_up or seconds


def as_responses(log: pl.DataFrame) -> list[Response]:
    with TemporaryDirectory() as folder:
        log.write_csv(file := Path(folder, "log.csv"))
        return [response for rows in read_screened(file) for response in rows.responses]


def step_seconds(responses: list[Response]) -> float:
    """For each response of the second half, with selection, evidence and decisions, as in a worker."""
    engine, spent = Engine(), []
    for start in range(0, len(responses), FETCH):
        started = time.process_time()
        for scale, _, own in by_scale(responses[start : start + FETCH]):
            arrivals = np.full(len(own), time.time())
            engine.processor(scale).step(engine.subjects, own, arrivals, with_evidence=True).decisions()
        spent.append(time.process_time() - started)
    return float(np.mean(spent[len(spent) // 2 :])) / FETCH


def kinds(rows: int, _: Path | None) -> None:
    """Of half as many rows as `files`."""
    print_heading("Kind", "`replay`, CPU s", "Times plain", "The batch step, µs a response", "Times plain")
    usual = None
    for name, log in KINDS.items():
        whole, step = simulated(name, log(rows // 2)).cpu_seconds, step_seconds(as_responses(log(STEP_ROWS)))
        usual = usual or (whole, step)
        print_row(name, *(f"{cell:.1f}" for cell in (whole, whole / usual[0], 1e6 * step, step / usual[1])))


def calls(*_: object) -> None:
    world = World(30_000, 1000, items=1000)
    bank, log = Bank.of(world.bank()["item"].to_list(), b=world.difficulty), world.log().to_dicts()

    def microseconds(call: Callable[[Engine], object]) -> str:
        spent = []
        for _ in range(3):
            engine, started = Engine(bank), time.process_time()
            call(engine)
            spent.append(time.process_time() - started)
        return f"{1e6 * min(spent) / len(log):.1f}"

    print_heading("Call", "CPU µs a response")
    print_row("`Engine.respond`", microseconds(lambda engine: list(map(engine.respond, log))))
    print_row("`Engine.respond_many`", microseconds(lambda engine: engine.respond_many(log)))


SECTIONS = {each.__name__: each for each in (files, kinds, calls)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", help="all by default")
    parser.add_argument("--rows", type=int, default=1_000_000, help="of each simulated log")
    parser.add_argument("--data", type=Path, help=f"the folder that holds {', '.join(REAL_LOGS)}")
    options = parser.parse_args()
    if unknown := set(options.sections) - SECTIONS.keys():
        parser.error(f"there is no section {min(unknown)}")
    compile_kernels()
    for name in options.sections or SECTIONS:
        SECTIONS[name](options.rows, options.data)
        print()


if __name__ == "__main__":
    main()
