"""The cases of `python -m benchmarks` that take whole files: each from Python and as a command.

A job's world gives the tables for a size, which become CSV files in the working folder. A size counts the
rows of `log.csv`, unless the job's name says otherwise. Calls and peers start from that table in memory.
"""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ogive.streams import Engine
from ogive.streams.calibrate import calibrate
from ogive.streams.diagnose import diagnose
from ogive.streams.evals import Benchmark, compare
from ogive.streams.explanatory import predict_items
from ogive.streams.files import read_bank, read_table
from ogive.streams.leaderboard import leaderboard
from ogive.streams.learning import Conditions, learning, schedule
from ogive.streams.simulate import Method, Study
from ogive.streams.tracing import trace

from . import calibration, learning_worlds, measurement, pairs, tracing_worlds
from . import diagnose as diagnostics
from .diagnose_worlds import World, long_table
from .evals import reruns
from .load import TRAFFIC, simulated_bank
from .service import Bench, responses_in
from .timing import PATIENCE, Case, Cost, calls, cost_of_command, each_size

Tables = dict[str, pl.DataFrame]
Call = Callable[[], object]

_DENSE, _SPARSE = calibration.CASES["dense"], calibration.CASES["sparse"]


def answers(case: calibration.Case, size: int, seed: int) -> Tables:
    subjects = size // case.answers
    items = case.items if case.items == case.answers else max(subjects // 10, case.answers)
    return {"log": pl.DataFrame(calibration.simulate(case._replace(subjects=subjects, items=items), seed)[0])}


def faulty_test(size: int, seed: int) -> Tables:
    table = long_table(World().answers(seed, subjects=size // 100, items=100)[0])
    return {"log": table.with_columns(group=pl.col("subject") % 2)}


def two_runs(size: int, seed: int) -> Tables:
    items, scores = np.arange(size), reruns(np.random.default_rng(seed), size, 0.06)
    runs = (
        pl.DataFrame({"subject": "m", "item": items, "score": own, "skill": items % 50}) for own in scores
    )
    return dict(zip(("log", "new"), runs, strict=True))


def earlier_runs(size: int, seed: int) -> Tables:
    table = long_table(World().answers(seed, subjects=51, items=size // 50)[0])
    return {"log": table.filter(pl.col("subject") > 0), "new": table.filter(subject=0).head(50)}


def games(size: int, seed: int) -> Tables:
    return {"log": TRAFFIC["pairwise"].table(size, seed).select("subject", "opponent", "score")}


def league(size: int, seed: int) -> Tables:
    first, second, score, when = pairs.league(seed, max(size // 200, 5), size)[0]
    return {
        "log": pl.DataFrame(
            {"subject": first, "opponent": second, "score": score, "time": 1.7e9 + 3e7 * when}
        )
    }


def growing(size: int, seed: int) -> Tables:
    return {"log": tracing_worlds.growth(np.random.default_rng(seed), (size // 50, 50))}


def mastering(size: int, seed: int) -> Tables:
    return {"log": tracing_worlds.bkt(np.random.default_rng(seed), (size // 50, 50))}


def classes(size: int, seed: int) -> Tables:
    world = learning_worlds.World(subjects=size // 100, length=(20, 20))
    return {"log": learning_worlds.simulate(world, seed)[0].drop("lasting", "rise")}


def weeks(size: int, seed: int) -> Tables:
    return {"log": TRAFFIC["pass/fail, no bank"].table(size, seed).drop("scale")}


def half_known_items(size: int, seed: int) -> Tables:
    features = np.random.default_rng(seed).normal(size=(size, 8))
    b = np.where(np.arange(size) % 2, features[:, :3].sum(axis=1) / 2, np.nan)
    return {"items": pl.DataFrame(features[:, 1:]).with_columns(item=np.arange(size), b=b).fill_nan(None)}


def _log() -> pl.DataFrame:
    return read_table("log.csv")


def _forecasts(_: int) -> Call:
    table = pl.read_csv("log.csv", schema_overrides={"id": pl.String})
    (engine := Engine()).respond_many(responses_in(table))
    return lambda: [engine.forecast(subject, ahead=["30d"]) for subject in table["subject"].unique()]


def _mirt_fit(case: calibration.Case, _: int) -> Call:
    columns = {column.name: column.to_numpy() for column in pl.read_csv("log.csv")}
    return partial(calibration.fit_mirt, case, columns, False)


def _mirt_diagnostics(_: int) -> Call:
    import mirt

    matrix = pl.read_csv("log.csv")["score"].to_numpy().astype(int).reshape(-1, 100)

    def call() -> object:
        fit = mirt.fit_mirt(matrix, "2PL", n_quadpts=_DENSE.nodes, compute_standard_errors=False)
        theta, group = mirt.fscores(fit, matrix).theta.ravel(), np.arange(len(matrix)) % 2
        return [theirs() for _, theirs in diagnostics.jobs(matrix, group, fit.model, theta).values()]

    return call


def _mirt_tests(size: int) -> Call:
    peer, theta = measurement.mirt_engine(simulated_bank(1000)), np.random.default_rng(0).normal(size=size)
    return partial(peer.run_batch_simulation, theta)


def _evalica(_: int) -> Call:
    import evalica

    table, winners = pl.read_csv("log.csv"), (evalica.Winner.Y, evalica.Winner.Draw, evalica.Winner.X)
    shared = cache(str)  # equal names as one string, which hashes once
    sides = (list(map(shared, table[side])) for side in ("subject", "opponent"))
    return partial(evalica.bradley_terry, *sides, [winners[int(2 * each)] for each in table["score"]])


def _kickscore(_: int) -> Call:
    played = pl.read_csv("log.csv").with_columns((pl.col("time") - 1.7e9) / 3e7)
    columns = [column.to_numpy() for column in played]
    return partial(
        pairs.with_kickscore, max(columns[0].max(), columns[1].max()) + 1, columns, (1.0, 0.3, 0.3)
    )


class Job(NamedTuple):
    world: Callable[[int, int], Tables] | None
    sizes: tuple[int, int]
    command: str | None  # {size} and {seed} are filled in
    call: Callable[[int], Call]
    peers: dict[str, Callable[[int], Call]] = {}  # noqa: RUF012


JOBS = {
    "calibrate, 100 items": Job(
        partial(answers, _DENSE),
        (10_000, 100_000),
        "calibrate log.csv --out bank.csv",
        lambda _: partial(calibrate, _log(), standard_errors=False),
        {"mirt": partial(_mirt_fit, _DENSE)},
    ),
    "calibrate, sparse": Job(
        partial(answers, _SPARSE),
        (10_000, 100_000),
        "calibrate log.csv --out bank.csv",
        lambda _: partial(calibrate, _log(), standard_errors=False),
        {"mirt": partial(_mirt_fit, _SPARSE)},
    ),
    "diagnose": Job(
        faulty_test,
        (10_000, 100_000),
        "diagnose log.csv --out diagnosed",
        lambda _: partial(diagnose, _log()),
        {"mirt": _mirt_diagnostics},
    ),
    "compare": Job(
        two_runs, (500, 50_000), "compare log.csv new.csv", lambda _: partial(compare, "log.csv", "new.csv")
    ),
    "leaderboard": Job(
        games,
        (1000, 100_000),
        "leaderboard log.csv",
        lambda _: partial(leaderboard, pl.read_csv("log.csv")),
        {"evalica": _evalica},
    ),
    "leaderboard over time": Job(
        league,
        (1000, 10_000),
        "leaderboard log.csv --over-time",
        lambda _: partial(leaderboard, _log(), over_time=True),
        {"kickscore": _kickscore},
    ),
    "subset": Job(
        earlier_runs,
        (5000, 50_000),
        "subset log.csv",
        lambda _: lambda: Benchmark.from_results(["log.csv"]).subset(50),
    ),
    "estimate": Job(
        earlier_runs,
        (5000, 50_000),
        "estimate new.csv --from log.csv",
        lambda _: (
            lambda: Benchmark.from_results(["log.csv"]).estimate(
                dict(read_table("new.csv")["item", "score"].rows())
            )
        ),
    ),
    "simulate, subjects": Job(
        None,
        (100, 1000),
        "simulate --subjects {size} --seed {seed} --selector fisher --estimator rat --out simulated",
        lambda size: partial(Study.simulated(simulated_bank(1000), subjects=size).run, Method()),
        {"mirt": _mirt_tests},
    ),
    "adaptive tests, a call for each response": Job(
        None,
        (2, 20),
        None,
        lambda size: partial(measurement.one_by_one, Engine(simulated_bank(1000)), size),
        {
            "mirt": lambda size: partial(
                measurement.mirt_one_by_one, measurement.mirt_engine(simulated_bank(1000)), size
            )
        },
    ),
    "trace": Job(growing, (1000, 3000), "trace log.csv", lambda _: partial(trace, _log())),
    "trace, BKT alone": Job(mastering, (1000, 10_000), None, lambda _: partial(trace, _log(), ["bkt"])),
    "learning": Job(classes, (2000, 10_000), "learning log.csv", lambda _: partial(learning, _log())),
    "schedule": Job(
        classes,
        (2000, 10_000),
        "schedule log.csv --budget 90 --horizon 30",
        lambda _: lambda: schedule(Conditions.learned(["log.csv"]), 90, 30),
    ),
    "forecast": Job(weeks, (1000, 10_000), "forecast log.csv --ahead 30d", _forecasts),
    "predict-items, items": Job(
        half_known_items,
        (200, 1000),
        "predict-items items.csv --out bank.csv",
        lambda _: partial(predict_items, read_bank("items.csv")),
    ),
}


def _folder_with(root: Path, seed: int, name: str, size: int) -> Path:
    if not (folder := root / f"{list(JOBS).index(name)}-{size}").exists():
        world = JOBS[name].world
        tables = world(size, seed) if world else {}
        folder.mkdir()
        for file, table in tables.items():
            table.write_csv(folder / f"{file}.csv")
    return folder


def _prepare(root: Path, seed: int, name: str, peer: str, size: int) -> Call:
    os.chdir(_folder_with(root, seed, name, size))
    return (JOBS[name].peers[peer] if peer else JOBS[name].call)(size)


def _command(bench: Bench, name: str, size: int) -> Cost:
    arguments = JOBS[name].command.format(size=size, seed=bench.seed).split()
    exits = (0, 1) if name == "compare" else (0,)  # the gate has its false alarms
    return cost_of_command(arguments, _folder_with(bench.folder, bench.seed, name, size), exits)


def _pybkt(bench: Bench, name: str, size: int) -> Cost:
    """It reports the CPU time of its own fit, on the share of the rows that `trace` trains on."""
    folder, row = _folder_with(bench.folder, bench.seed, name, size), pl.int_range(size)
    split = pl.when(row < 0.8 * size).then(pl.lit("train")).otherwise(pl.lit("test"))
    columns = {"order_id": row, "user_id": "subject", "skill_name": "skill", "split": split}
    pl.read_csv(folder / "log.csv").select(**columns, correct=pl.col("score").cast(int)).write_csv(
        folder / "bkt.csv"
    )
    command = [bench.pybkt, Path(__file__).with_name("tracing_pybkt.py"), folder / "bkt.csv"]
    seconds = json.loads(subprocess.run(command, capture_output=True, check=True, timeout=PATIENCE).stdout)[
        "seconds"
    ]
    return Cost(seconds, seconds, float("nan"))


def files(bench: Bench) -> Iterator[Case]:
    """Whole tables. A size counts responses, unless the job says otherwise."""
    for name, job in JOBS.items():
        if bench.pybkt and job.world is mastering:
            yield Case(name, "Python", job.sizes, each_size(partial(_pybkt, bench, name)), "pyBKT")
        for peer in [*job.peers, ""]:
            prepare = partial(_prepare, bench.folder, bench.seed, name, peer)
            yield Case(name, "Python", job.sizes, partial(calls, prepare, job.sizes[0]), peer)
        if job.command:
            yield Case(name, "command", job.sizes, each_size(partial(_command, bench, name)))
