"""Simulated subjects who sit tests in an engine. Items are named by their row in the true bank."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ogive.models.bank import Bank
from ogive.streams import Decision, Response

GRID = np.linspace(-7, 7, 1401)


def bank_of(count, seed=0, *, skills=0, **columns):
    random = np.random.default_rng(seed)
    drawn = {"a": random.uniform(0.6, 2.2, count), "b": random.normal(size=count)}
    topics = [(f"k{row % skills}",) for row in range(count)] if skills else None
    return Bank.of(list(map(str, range(count))), skills=topics, **drawn | columns)


def chances(bank, rows, theta, guess=0.0, slip=0.0):
    return guess + (1 - guess - slip) * expit(bank.a[rows] * (theta - bank.b[rows]))


class Sitting(NamedTuple):
    names: list[str]
    items: np.ndarray  # (subjects, steps); -1 once a test is over
    scores: np.ndarray
    last: list[Decision]

    @property
    def theta(self):
        return np.array([decision.theta for decision in self.last])

    @property
    def se(self):
        return np.array([decision.se for decision in self.last])

    @property
    def lengths(self):
        return (self.items >= 0).sum(axis=1)


def sit(engine, truth, theta, steps, seed=0, *, noise=(0, 0), offsets=None, names=None, session=None):
    """Everyone answers what the engine asks, side by side. `offsets` has a column for each skill."""
    random = np.random.default_rng([seed, 2])
    names = names or [f"{seed}-{len(engine.subjects.fields)}-{n}" for n in range(len(theta))]
    offsets = np.zeros((len(theta), 1)) if offsets is None else offsets
    last = [engine.next(name, session=session) for name in names]
    items, scores = np.full((2, len(names), steps), -1)
    for step in range(steps):
        who = [n for n, decision in enumerate(last) if not decision.done]
        asked = items[who, step] = np.array([last[n].next_item for n in who], int)
        ability = theta[who] + offsets[who, asked % offsets.shape[1]]
        scores[who, step] = random.random(len(who)) < chances(truth, asked, ability, *noise)
        responses = [
            Response(names[n], int(scores[n, step]), last[n].next_item, session=session, time=step)
            for n in who
        ]
        for n, decision in zip(who, engine.respond_many(responses), strict=True):
            last[n] = decision
    return Sitting(names, items, scores, last)


def random_log(truth, theta, length, seed=0, noise=(0, 0)):
    """One subject after another answers items drawn at random."""
    random, log = np.random.default_rng([seed, 3]), []
    for subject, ability in enumerate(theta):
        rows = random.choice(len(truth), length, replace=False)
        scores = random.random(length) < chances(truth, rows, ability, *noise)
        log += [
            Response(f"s{subject}", int(score), str(row), skill=truth.skills[row] or None)
            for row, score in zip(rows.tolist(), scores, strict=True)
        ]
    return log


def moments(log_density):
    """The mean and standard deviation of a density on `GRID`."""
    weights = np.exp(log_density - log_density.max())
    mean = np.average(GRID, weights=weights)
    return mean, np.sqrt(np.average((GRID - mean) ** 2, weights=weights))


def coverage(estimates, se, truth):
    return np.mean(np.abs(estimates - truth) < 1.96 * se)
