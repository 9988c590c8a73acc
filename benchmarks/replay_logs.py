"""Simulated logs of several shapes and of each kind of event, for `benchmarks.replay`."""

from collections.abc import Callable

import numpy as np
import polars as pl

ITEMS, SKILLS = 2000, 40
START = 1.75e9


class World:
    """Subjects of fixed ability answer items at random, one second apart."""

    def __init__(self, rows: int, subjects: int, items: int = ITEMS, seed: int = 0) -> None:
        self.random, self.rows = np.random.default_rng(seed), rows
        self.difficulty, self.ability = self.random.normal(size=items), self.random.normal(size=subjects)
        self.subject, self.item = self.random.integers([[subjects], [items]], size=(2, rows))
        self.time = START + np.arange(rows)

    def log(self, shift: np.ndarray | float = 0.0, tries: int = 1, **columns: object) -> pl.DataFrame:
        logit = self.ability[self.subject] - self.difficulty[self.item] + shift
        score = self.random.binomial(tries, 1 / (1 + np.exp(-logit)))
        table = pl.DataFrame({"subject": named("learner-", self.subject), "item": named("q", self.item)})
        return table.with_columns(score=score, **columns)

    def bank(self) -> pl.DataFrame:
        return pl.DataFrame({"item": named("q", np.arange(len(self.difficulty))), "b": self.difficulty})

    def one_of(self, count: int) -> np.ndarray:
        return self.random.integers(count, size=self.rows)


def named(prefix: str, numbers: np.ndarray) -> pl.Series:
    return prefix + pl.Series(numbers).cast(pl.String)


def plain(rows: int, subjects: int = 3000) -> pl.DataFrame:
    return World(rows, subjects).log()


def detailed(rows: int) -> pl.DataFrame:
    world = World(rows, 3000)
    time = pl.from_epoch(pl.Series(world.time).cast(pl.Int64)).dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    return world.log(skill=named("k", world.item % SKILLS), time=time, id=named("e", np.arange(rows)))


def graded(rows: int) -> pl.DataFrame:
    return World(rows, 3000).log(tries=4, max_score=4)


def counts(rows: int) -> pl.DataFrame:
    return World(rows, 3000).log(tries=20, max_score=20, score_type=pl.lit("count"))


def judged(rows: int) -> pl.DataFrame:
    world = World(rows, 30)
    judge = world.one_of(5)
    return world.log(0.3 * (judge - 2), judge=named("judge-", judge), time=world.time)


def pairwise(rows: int) -> pl.DataFrame:
    world = World(rows, 50)
    opponent = (world.subject + 1 + world.one_of(49)) % 50
    shift = world.difficulty[world.item] - world.ability[opponent]
    return world.log(shift, opponent=named("learner-", opponent), time=world.time)


def tutored(rows: int) -> pl.DataFrame:
    world = World(rows, 3000)
    is_helped = world.one_of(3) == 0
    tutor = pl.when(is_helped).then(named("tutor-", world.subject % 4))
    return world.log(0.8 * is_helped, tutor=tutor, time=world.time)


def reruns(rows: int) -> pl.DataFrame:
    """Ten models take the same items in each of their versions."""
    world, run = World(rows, 10), np.arange(rows) // ITEMS
    world.subject, world.item = run % 10, np.arange(rows) % ITEMS
    return world.log(version=named("v", run // 10), time=START + 3600.0 * run)


def several_skills(rows: int) -> pl.DataFrame:
    world = World(rows, 3000)
    first, second, third = (named(kind, world.item % size) for kind, size in (("a", 7), ("b", 13), ("c", 20)))
    return world.log(skill=first + ";" + second + ";" + third)


def late(rows: int) -> pl.DataFrame:
    """Half the responses arrive up to a week after they were given."""
    world = World(rows, 3000)
    return world.log(time=world.time - world.one_of(2) * world.one_of(7 * 86400))


def small_scales(rows: int) -> pl.DataFrame:
    """Each of 1,000 scales has 20 subjects and 50 items."""
    world = World(rows, 20, items=50)
    return world.log(scale=named("course-", world.one_of(1000)))


KINDS: dict[str, Callable[[int], pl.DataFrame]] = {
    "plain": plain,
    "graded": graded,
    "counts": counts,
    "judged": judged,
    "pairwise": pairwise,
    "tutored": tutored,
    "reruns": reruns,
    "several skills": several_skills,
    "late": late,
    "1,000 scales": small_scales,
    "one subject": lambda rows: plain(rows, subjects=1),
}
