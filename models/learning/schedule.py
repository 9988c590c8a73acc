"""When to spend a budget of items, so that the most is known about a changing ability.

A sitting of n items measures the ability with the noise r = session_variance + 1 / (n information). With
the prior covariance K, sittings at the times s leave the covariance K - K[:, s] (K[s, s] + diag r)⁻¹ K[s, :],
whatever the answers turn out to be. So a schedule can be judged before it is run.
"""

import math
from dataclasses import dataclass
from itertools import permutations
from typing import Literal, NamedTuple, get_args

import numpy as np

from ogive.models.compiled import Array

Goal = Literal["trajectory", "final", "rate"]

MAX_BUDGET = 10_000_000
MAX_SITTINGS = 12
MAX_TIMES = 1_000
_MOST_BY_DEFAULT = 8
_CLOSE_ENOUGH = 1.03  # more sittings must lower the error by more than this factor


class TrajectoryPrior(NamedTuple):
    """The times at which a sitting is possible, rising, and the covariance of the ability at them."""

    times: Array
    covariance: Array

    @classmethod
    def walk(
        cls,
        horizon: float,
        variance: float,
        process_variance: float,
        rate_variance: float = 0.0,
        points: int = 61,
    ) -> "TrajectoryPrior":
        """An ability known to `variance` now, which gains `process_variance` in each unit of time.

        `rate_variance` is the variance of its steady change in each unit of time.
        """
        _require("horizon", horizon, positive=True)
        for name, value in (
            ("variance", variance),
            ("process_variance", process_variance),
            ("rate_variance", rate_variance),
        ):
            _require(name, value)
        times = np.linspace(0.0, horizon, points)
        return cls(
            times,
            variance
            + process_variance * np.minimum.outer(times, times)
            + rate_variance * np.outer(times, times),
        )


@dataclass(frozen=True)
class Schedule:
    times: list[float]
    items: list[int]
    error: float  # the expected root mean squared error of the goal


@dataclass(frozen=True)
class ScheduleAdvice:
    best: Schedule
    alternatives: dict[str, Schedule]  # simple ways to spend the same budget
    unmeasured: float  # the error with no items at all


def recommend(
    prior: TrajectoryPrior,
    budget: int,
    information: float,
    *,
    goal: Goal = "trajectory",
    session_variance: float = 0.0,
    sittings: int | None = None,
) -> ScheduleAdvice:
    """The schedule that leaves the least variance, found by exchanging times and items until none helps.

    The goal is the ability at all times, the final ability, or the mean rate of change over the horizon.
    `information` is one item's, and `session_variance` that of a good or bad day, which a sitting shares.
    There are at most `sittings`; by default, the fewest whose error is within 3% of that of eight.

    >>> prior = TrajectoryPrior.walk(60, variance=1, process_variance=0.01)
    >>> best = recommend(prior, 90, 0.2, goal="rate").best
    >>> best.times, sum(best.items)
    ([0.0, 60.0], 90)
    """
    _require_count("budget", budget, MAX_BUDGET)
    if sittings is not None:
        _require_count("sittings", sittings, MAX_SITTINGS)
    criterion = _Criterion(prior, information, goal, session_variance)
    most = min(sittings or _MOST_BY_DEFAULT, budget, len(prior.times))
    found = [
        criterion.schedule(*_improved(criterion, *starts)) for starts in _starts(criterion, most, budget)
    ]
    enough = min(each.error for each in found) * (1 + 1e-9 if sittings else _CLOSE_ENOUGH)
    best = min((each for each in found if each.error <= enough), key=lambda s: (len(s.times), s.error))

    last = len(prior.times) - 1
    simple = {"all now": np.array([0]), "all at the end": np.array([last])}
    for count in sorted({2, 3, 6, len(best.times)}):
        if 2 <= count <= min(budget, last + 1):
            simple["now and at the end" if count == 2 else f"{count} even sittings"] = _even(count, last)
    alternatives = {name: criterion.schedule(at, _shared(budget, len(at))) for name, at in simple.items()}
    return ScheduleAdvice(best, alternatives, math.sqrt(criterion.unmeasured))


class _Criterion:
    """The variance that schedules leave in the goal, a set of linear functions A of the trajectory."""

    def __init__(
        self, prior: TrajectoryPrior, information: float, goal: Goal, session_variance: float
    ) -> None:
        _require("information", information, positive=True)
        _require("session_variance", session_variance)
        if goal not in get_args(Goal):
            raise ValueError(f"`goal` is {goal!r}, and not one of {', '.join(get_args(Goal))}")
        times, covariance = (np.asarray(each, np.float64) for each in prior)
        _require_prior(times, covariance)
        each = np.eye(len(times))
        asked = {
            "trajectory": each / math.sqrt(len(times)),
            "final": each[-1:],
            "rate": (each[-1:] - each[:1]) / (times[-1] - times[0]),
        }[goal]
        with_goal = asked @ covariance
        self.times = times
        self.unmeasured = max(float(np.sum(with_goal * asked)), 0.0)
        self._covariance = covariance
        self._relevance = with_goal.T @ with_goal
        self._information = information
        self._session_variance = session_variance

    def variance(self, at: Array, items: Array) -> Array:
        """tr(A K A') - tr((K[s, s] + diag r)⁻¹ (K A' A K)[s, s]), for rows of sittings."""
        pairs = at[..., :, None], at[..., None, :]
        noise = self._session_variance + 1 / (items * self._information)
        seen = self._covariance[pairs] + noise[..., None] * np.eye(at.shape[-1])
        explained = np.einsum("...ii", np.linalg.solve(seen, self._relevance[pairs]))
        return np.asarray(np.maximum(self.unmeasured - explained, 0.0))

    def schedule(self, at: Array, items: Array) -> Schedule:
        order = np.argsort(at)
        error = math.sqrt(self.variance(at, items))
        return Schedule(self.times[at[order]].tolist(), items[order].tolist(), error)


def _starts(criterion: _Criterion, most: int, budget: int) -> list[tuple[Array, Array]]:
    """Even schedules of each size, with and without the two ends."""
    last = len(criterion.times) - 1
    return [
        (at, _shared(budget, count))
        for count in range(1, most + 1)
        for at in (_even(count, last), _even(2 * count + 1, last)[1::2])
        if len(set(at)) == count
    ]


def _improved(criterion: _Criterion, at: Array, items: Array) -> tuple[Array, Array]:
    least = float(criterion.variance(at, items))
    before = math.inf
    while least < before * (1 - 1e-6):
        before = least
        for sitting in range(len(at)):
            free = np.setdiff1d(np.arange(len(criterion.times)), np.delete(at, sitting))
            moved = np.tile(at, (len(free), 1))
            moved[:, sitting] = free
            at = moved[criterion.variance(moved, items).argmin()]
        shares = _transfers(items)
        variances = criterion.variance(at, shares)
        items = shares[variances.argmin()]
        least = float(variances.min())
    return at, items


def _transfers(items: Array) -> Array:
    """The items as they are, and with one, a few or many moved from one sitting to another."""
    options = [items]
    for giver, taker in permutations(range(len(items)), 2):
        for count in {1, items[giver] // 16, items[giver] // 3} - {0, items[giver]}:
            options.append(option := items.copy())
            option[giver] -= count
            option[taker] += count
    return np.array(options)


def _even(count: int, last: int) -> Array:
    return np.rint(np.linspace(0, last, count)).astype(np.intp)


def _shared(budget: int, count: int) -> Array:
    return np.asarray((budget + np.arange(count)) // count)


def _require(name: str, value: float, *, positive: bool = False) -> None:
    least = 1e-12 if positive else 0
    if not least <= value <= 1e12:
        raise ValueError(f"`{name}` is {value:g}, and must be from {least:g} to 1e12")


def _require_count(name: str, value: int, most: int) -> None:
    if not isinstance(value, int | np.integer) or not 1 <= value <= most:
        raise ValueError(f"`{name}` is {value}, and must be a whole number from 1 to {most:,}")


def _require_prior(times: Array, covariance: Array) -> None:
    if times.ndim != 1 or not 2 <= len(times) <= MAX_TIMES or not (np.diff(times) > 0).all():
        raise ValueError(f"the prior needs 2 to {MAX_TIMES:,} times, in rising order")
    if covariance.shape != (len(times), len(times)) or not np.isfinite(covariance).all():
        raise ValueError("the prior's covariance needs a number for each pair of its times")
    spectrum = np.linalg.eigvalsh(covariance)
    if not np.allclose(covariance, covariance.T) or spectrum[0] < -1e-6 * spectrum[-1]:
        raise ValueError("the prior's covariance must be symmetric and positive semi-definite")
