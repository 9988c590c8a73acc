"""The measurement's accuracy, speed and size, each beside its baseline.

Usage: python -m benchmarks.measurement [SECTION...]

Times are CPU seconds of one thread.
"""

# ruff: noqa: E402  (libraries read their thread counts on import)
import os

for library in ("OMP_NUM", "OPENBLAS_NUM", "RAYON_NUM", "POLARS_MAX"):
    os.environ[f"{library}_THREADS"] = "1"

import argparse
import asyncio
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.special import expit

from deploy.services import redis
from ogive.engine.reads.subjects import history_of
from ogive.models.bank import Bank
from ogive.models.compiled import Array
from ogive.models.dynamics.trajectory import posteriors
from ogive.models.study import (
    IRT,
    SELECTORS,
    SimulatedSubjects,
    maximum_likelihood,
    posterior_mean,
    run_tests,
)
from ogive.state.loading import StoredPosterior
from ogive.state.stores import Commit, Table
from ogive.state.stores.redis import RedisStore
from ogive.streams import Engine, Response

from .load import simulated_bank

LENGTH, COHORT = 20, 100


def cpu_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def population(bank: Bank, count: int, seed: int, guess: float = 0.0, slip: float = 0.0) -> SimulatedSubjects:
    model = IRT.of_bank(bank).with_noise(guess, slip)
    return SimulatedSubjects.draw(model, count, np.random.default_rng([seed, 1]))


def sit(engine: Engine, subjects: SimulatedSubjects, skills: int = 0, ids: bool = False) -> Array:
    """Gives each subject an adaptive test, side by side. Returns their estimates and standard errors."""
    first = len(engine.subjects.fields)
    names = [f"subject-{first + number}" for number in range(len(subjects))]
    decisions = [engine.next(name) for name in names]
    for step in range(LENGTH):
        asked = [str(decision.next_item) for decision in decisions]
        rows = [int(item.removeprefix("item-")) for item in asked]
        answers = zip(names, subjects.answer(step, np.array(rows)).tolist(), asked, rows, strict=True)
        responses = [
            Response(*answer, id=str(step) if ids else None, skill=str(row % skills) if skills else None)
            for *answer, row in answers
        ]
        decisions = engine.step("default", responses, np.full(len(names), time.time())).decisions()
    return np.array([(decision.theta, decision.se) for decision in decisions]).T


def errors_beside(estimator: Any, bank: Bank, subjects: SimulatedSubjects, earlier: int) -> list[float]:
    """Ogive's squared error and coverage after `earlier` tests, and the estimator's on the same subjects."""
    engine, others = (
        Engine(bank),
        SimulatedSubjects.draw(subjects.model, earlier, np.random.default_rng(subjects.seed)),
    )
    for first in range(0, earlier, COHORT):
        sit(engine, others.subset(np.arange(first, first + COHORT)))
    theta, se = sit(engine, subjects)
    truth, baseline = (
        subjects.theta[:, 0],
        run_tests(IRT.of_bank(bank), subjects, SELECTORS["fisher"], estimator),
    )
    return [
        np.mean((theta - truth) ** 2),
        np.mean(np.abs(theta - truth) < 1.96 * se),
        np.mean((baseline.path.mean[-1, :, 0] - truth) ** 2),
    ]


def show_errors(label: str, by_seed: list[list[float]]) -> None:
    mean, low, high = (summary(by_seed, axis=0) for summary in (np.mean, np.min, np.max))
    cells = [f"{mean[k]:.3f} ({low[k]:.3f} to {high[k]:.3f})" for k in range(3)]
    print(f"{label:40}" + "".join(f"{cell:26}" for cell in cells))


def accuracy() -> None:
    print(f"{'1,000 items; 3 seeds of 2,000 subjects':40}{'MSE':26}{'coverage':26}posterior mean's MSE")
    for label, steep in ("a ~ Uniform(0.5, 2.5)", True), ("a ~ LogNormal(0, 0.3)", False):
        banks = {seed: simulated_bank(1000, seed, steep=steep) for seed in range(3)}
        show_errors(
            label,
            [
                errors_beside(posterior_mean, bank, population(bank, 2000, seed), 0)
                for seed, bank in banks.items()
            ],
        )


def noise() -> None:
    print(f"{'After 2,000 tests; 5 seeds of 2,000':40}{'MSE':26}{'coverage':26}maximum likelihood's MSE")
    banks = {seed: simulated_bank(1000, seed, steep=True) for seed in range(10, 15)}
    for guess, slip in (0.0, 0.0), (0.25, 0.05), (0.5, 0.1):
        show_errors(
            f"{guess:.0%} guess, {slip:.0%} slip",
            [
                errors_beside(maximum_likelihood, bank, population(bank, 2000, seed, guess, slip), 2000)
                for seed, bank in banks.items()
            ],
        )


def mirt_engine(bank: Bank) -> Any:
    from mirt.cat import CATEngine
    from mirt.models import TwoParameterLogistic

    model = TwoParameterLogistic(len(bank)).set_parameters(discrimination=bank.a, difficulty=bank.b)
    model._is_fitted = True
    return CATEngine(model, se_threshold=1e-6, min_items=LENGTH, max_items=LENGTH, seed=0)


def batch_step(bank: Bank, count: int = 2000) -> float:
    """Seconds an adaptive step, from responses to each subject's estimates and next item as arrays."""
    engine, subjects, taken = Engine(bank), population(bank, count, 0), 0.0
    processor, names = engine.processor("default"), [str(number) for number in range(count)]
    asked = [engine.next(name).next_item for name in names]
    rows = {item: row for row, item in enumerate(bank.items)}
    for step in range(LENGTH):
        scores = subjects.answer(step, np.array([rows[str(item)] for item in asked])).tolist()
        responses, started = list(map(Response, names, scores, asked)), time.process_time()
        done = processor.step(engine.subjects, responses, np.full(count, time.time()))
        taken += time.process_time() - started
        asked = [decision.next_item for decision in done.decisions()]
    return taken / count / LENGTH


def one_by_one(engine: Engine, tests: int) -> None:
    for subject in range(first := len(engine.subjects.fields), first + tests):
        item = engine.next(str(subject)).next_item
        for step in range(LENGTH):
            item = engine.respond({"subject": str(subject), "item": item, "score": step % 2}).next_item


def mirt_one_by_one(peer: Any, tests: int) -> None:
    for _ in range(tests):
        peer.reset()
        for step in range(LENGTH):
            peer.administer_item(step % 2)


def step() -> None:
    print(f"{'µs an adaptive step':40}{'Ogive':>10}{'mirt':>10}{'ratio':>8}")
    for items, count in (1000, 2000), (27_613, 100):
        bank = simulated_bank(items)
        peer, theta = mirt_engine(bank), np.random.default_rng(0).normal(size=count)
        paths = [partial(peer.run_batch_simulation, theta, use_rust=rust) for rust in (True, False)]
        rows = {
            "in a batch": (
                min(batch_step(bank) for _ in range(3)),
                min(map(cpu_seconds, paths)) / count / LENGTH,
            ),
            "one response a call": (
                cpu_seconds(partial(one_by_one, Engine(bank), 200)) / 200 / LENGTH,
                cpu_seconds(partial(mirt_one_by_one, peer, 5)) / 5 / LENGTH,
            ),
        }
        for label, (ours, theirs) in rows.items():
            print(
                f"{f'{items:,} items, {label}':40}{1e6 * ours:10.2f}{1e6 * theirs:10.1f}{theirs / ours:8.1f}"
            )


def costs_of_one_subject(bank: Bank, follows: bool, marks: tuple[int, ...]) -> Iterator[tuple[float, float]]:
    """The median seconds and mean bytes of a response with its commit, over the 200 after each mark."""
    engine, random = Engine(bank), np.random.default_rng(0)
    processor, item, costs = engine.processor("default"), bank.items[0], []
    for number in range(marks[-1] + 200):
        row = int(item.removeprefix("item-")) if follows else number
        score = int(random.random() < expit(bank.a[row] * (0.5 - bank.b[row])))
        response = Response("subject", score, bank.items[row], id=str(number), skill=str(row % 5))
        started = time.perf_counter()
        done = processor.step(engine.subjects, [response], np.zeros(1))
        item, changes = str(done.decisions()[0].next_item), engine.subjects.drain_changes([0])
        seconds = time.perf_counter() - started
        costs.append((seconds, sum(map(len, [*changes.heads.values(), *changes.pages.values()]))))
    for mark in marks:
        seconds, sizes = np.array(costs[mark : mark + 200]).T
        yield float(np.median(seconds)), float(sizes.mean())


def history() -> None:
    marks, bank = (100, 1000, 100_000), simulated_bank(120_000)
    print(f"{'A response and its commit, after':40}" + "".join(f"{mark:>22,}" for mark in marks))
    for label, follows in ("new items in any order", False), ("the adaptive choices of 120,000 items", True):
        costs = costs_of_one_subject(bank, follows, marks)
        print(f"{label:40}" + "".join(f"{f'{1e6 * cost:.0f} µs, {size:,.0f} B':>22}" for cost, size in costs))


async def stored_bytes(engine: Engine, url: str) -> tuple[int, int]:
    """Commits every subject and its posterior. Returns the bytes of their values, and of Redis's growth."""
    subjects, commit, store = engine.subjects, Commit(), RedisStore(url, "sizes")
    slots, dynamics = range(len(subjects.fields)), engine.processor("default").scale.fitted["dynamics"][0]
    commit.puts[Table.SUBJECTS], commit.puts[Table.PAGES], _ = subjects.drain_changes(slots)
    found = posteriors(
        [history_of(subjects, slot, engine.processor("default").scale) for slot in slots],
        dynamics,
        with_torch=False,
    )
    stored = (StoredPosterior(LENGTH, posterior).to_bytes() for posterior in found)
    commit.puts[Table.POSTERIORS] = dict(zip(subjects.fields, stored, strict=True))
    await store.commit(0, (await store.claim(0)).epoch, 1, commit)
    keys = [store.key(0, table) for table in commit.tables]
    memory = sum([await store.redis.memory_usage(key, samples=0) for key in keys])
    await store.redis.flushall()
    await store.close()
    return sum(len(value) for table in commit.puts.values() for value in table.values()), memory


def size() -> None:
    print(f"{'Bytes a subject after 20 items':40}{'values':>10}{'in Redis':>10}")
    bank, count = simulated_bank(1000), 5000
    with TemporaryDirectory() as folder, redis(Path(folder)) as url:
        for skills, ids in (0, False), (0, True), (3, True), (5, True):
            sit(engine := Engine(bank), population(bank, count, 0), skills, ids)
            values, memory = asyncio.run(stored_bytes(engine, url))
            label = f"{'with' if ids else 'no'} ids, {skills} skills"
            print(f"{label:40}{values / count:>10,.0f}{memory / count:>10,.0f}")


SECTIONS = {each.__name__: each for each in (accuracy, noise, step, history, size)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    options = parser.parse_args()
    names = options.sections or list(SECTIONS)
    if unknown := set(names) - SECTIONS.keys():
        parser.error(f"there is no section {min(unknown)}")
    for name in names:
        SECTIONS[name]()
        print(flush=True)


if __name__ == "__main__":
    main()
