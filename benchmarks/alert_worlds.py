"""Simulated traffic and eval runs whose changes are known, for the benchmark and the tests of alerts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ogive.engine.engine import Bank, Engine
from ogive.schema.events import Response
from ogive.schema.outputs import Alert

Array = NDArray[Any]

MIX_RESPONSES = 250
RUN_ITEMS = 500
_BATCH = 8192
_GRADE_CUTS = np.array([-1.5, -0.5, 0.5, 1.5])
_COUNT = 10


class Answers(NamedTuple):
    a: Array  # (items,)
    b: Array
    items: Array  # (responses, subjects)
    scores: Array


@dataclass(frozen=True)
class Traffic:
    """Subjects answer 2PL items around a difficulty that is drawn anew every 250 responses."""

    subjects: int = 200
    responses: int = 2000
    onset: int = 1000
    drop: float = 0.0
    ramp: int = 1  # responses over which the drop builds up
    changed: float = 1.0  # the share of subjects that drop
    pool: int = 20_000
    items: Literal["bank", "learned", "unique", "none"] = "bank"
    alone: bool = False  # each subject has a scale to itself
    slopes: Literal["uniform", "lognormal"] = "uniform"
    ability_sd: float = 0.5
    mix_sd: float | None = 0.45  # None draws every item from the whole pool
    skills: int = 0
    one_skill: bool = False  # only the first skill drops
    scores: Literal["binary", "grade", "count"] = "binary"
    seed: int = 0

    @property
    def watched(self) -> int:
        """The first so many subjects are those that the figures are about."""
        return round(self.subjects * self.changed)

    def draw(self) -> Answers:
        random, shape = np.random.default_rng(self.seed), (self.responses, self.subjects)
        uniform = self.slopes == "uniform"
        a = random.uniform(0.5, 2.5, self.pool) if uniform else random.lognormal(0, 0.3, self.pool)
        b = np.sort(random.normal(size=self.pool))
        if self.mix_sd is None:
            items = random.integers(self.pool, size=shape)
        else:
            centres = random.normal(0, self.mix_sd, (self.responses // MIX_RESPONSES + 1, self.subjects))
            turns = np.arange(self.responses) // MIX_RESPONSES
            items = np.searchsorted(b[:-1], centres[turns] + random.normal(0, 0.7, shape))
        progress = np.clip((np.arange(self.responses) - self.onset + 1) / self.ramp, 0, 1)
        drops = self.drop * np.outer(progress, np.arange(self.subjects) < self.watched)
        drops *= items % self.skills == 0 if self.one_skill else 1
        logits = a[items] * (random.normal(0, self.ability_sd, self.subjects) - drops - b[items])
        if self.scores == "count":
            return Answers(a, b, items, random.binomial(_COUNT, 1 / (1 + np.exp(-logits))))
        cuts = _GRADE_CUTS if self.scores == "grade" else np.zeros(1)
        return Answers(a, b, items, np.searchsorted(cuts, logits + random.logistic(size=shape)))

    def alerts(self, **settings: Any) -> list[list[Alert]]:
        """Each watched subject's alerts."""
        answers, found = self.draw(), []
        bank = self._bank(answers) if self.items == "bank" else None
        for group in np.split(np.arange(self.subjects), self.subjects if self.alone else 1):
            engine = Engine(bank, selects=False, **settings)
            for batch in self._batches(answers, group):
                engine.step("default", batch, np.full(len(batch), math.nan))
            found += engine.finish()
        return [[alert for alert in found if alert.name == str(name)] for name in range(self.watched)]

    def _bank(self, answers: Answers) -> Bank:
        a, b = answers.a, answers.b
        thresholds = b[:, None] + _GRADE_CUTS / a[:, None] if self.scores == "grade" else None
        return Bank.of(list(map(str, range(self.pool))), a=a, b=b, thresholds=thresholds)

    def _batches(self, answers: Answers, group: Array) -> Iterator[list[Response]]:
        subjects = list(map(str, group)) * self.responses
        items, scores = answers.items[:, group].ravel(), answers.scores[:, group].ravel().astype(float)
        names = np.array([None if self.items == "none" else str(item) for item in range(self.pool)])[items]
        if self.items == "unique":
            names = np.arange(len(items)).astype(str)
        skills = np.array([f"s{n % self.skills}" if self.skills else None for n in range(self.pool)])[items]
        most = {"binary": 1, "grade": len(_GRADE_CUTS), "count": _COUNT}[self.scores]
        kind: Any = "count" if self.scores == "count" else None
        for start in range(0, len(items), _BATCH):
            rows = slice(start, start + _BATCH)
            columns = subjects[rows], scores[rows].tolist(), names[rows].tolist(), skills[rows].tolist()
            yield [
                Response(subject, score, item, skill=skill, max_score=most, score_type=kind)
                for subject, score, item, skill in zip(*columns, strict=True)
            ]


def falls(alerts: list[Alert], after: int = 0) -> list[Alert]:
    return [alert for alert in alerts if alert.change < 0 and alert.sequence > after]


def share_alerted(alerts: list[list[Alert]]) -> float:
    return float(np.mean([bool(falls(own)) for own in alerts]))


def median_delay(alerts: list[list[Alert]], onset: int) -> float:
    """A subject that is never alerted counts as an endless delay."""
    firsts = [min((alert.sequence for alert in falls(own, onset)), default=math.inf) for own in alerts]
    return float(np.median(firsts)) - onset


def rerun_scores(random: np.random.Generator, drops: list[float], flips: float = 0.06) -> Array:
    """Scores (runs, items), easy first. A share `flips` of the answers differs between any two equal runs.

    Each run's expected score is lower than 70% by its drop.
    """
    noise = (1 - math.sqrt(1 - 2 * flips)) / 2
    known = np.arange(RUN_ITEMS) < 0.7 * RUN_ITEMS
    weakest = random.permutation(RUN_ITEMS * 7 // 10)
    runs = np.tile(known, (len(drops), 1))
    for run, drop in zip(runs, drops, strict=True):
        run[weakest[: round(drop * RUN_ITEMS / (1 - 2 * noise))]] = False
    return (runs ^ (random.random(runs.shape) < noise)).astype(float)


def run_of(scores: Array, version: str | None, day: float = 0, skills: int = 0) -> list[Response]:
    """One eval run of the subject `model`, at an answer a second."""
    return [
        Response(
            "model",
            score,
            f"q{item}",
            time=1.7e9 + 86_400 * day + item,
            skill=f"s{item % skills}" if skills else None,
            version=version,
        )
        for item, score in enumerate(scores.tolist())
    ]


def alerts_of(responses: list[Response], bank: Bank | None = None, **settings: Any) -> list[Alert]:
    engine = Engine(bank, selects=False, **settings)
    engine.step("default", responses, np.full(len(responses), math.nan))
    return engine.finish()


def rerun_alerts(runs: Array, skills: int = 0, *, versioned: bool = True, **settings: Any) -> list[Alert]:
    """A run a day, the first as version v0."""
    days = (run_of(run, f"v{day}" if versioned else None, day, skills) for day, run in enumerate(runs))
    return alerts_of([response for day in days for response in day], **settings)
