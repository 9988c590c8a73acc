"""One subject's future: a mixture over draws of the trend parameters, weighted by how well each fits it."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from ogive.models.compiled import Array
from ogive.models.likelihood import TINY

from .prior import STEP
from .trajectory import History
from .trend import (
    WARM_UP_STEPS,
    TrendState,
    experience_of,
    first_passages,
    follow,
    move_all,
    observations_of,
    place_on,
    position_at,
    slowed,
)
from .trend_posterior import plausible_params

COVERAGE = 0.9
_KNOWN_UNITS = 3.0
_LONGEST_TRAINING = 10  # times the steps so far
_PATHS = 400
_STEPS = 60
_NORMALS = np.random.default_rng(0).standard_normal((_PATHS, _STEPS + 1, 2))


class Spread(NamedTuple):
    """Gaussians of shape (draws, positions), with a weight for each draw."""

    weights: Array
    means: Array
    variances: Array

    @property
    def mean(self) -> Array:
        return np.asarray(self.weights @ self.means)

    @property
    def sd(self) -> Array:
        return np.asarray(np.sqrt(self.weights @ (self.variances + (self.means - self.mean) ** 2)))

    def quantile(self, level: float) -> Array:
        """Newton's method on the probit scale, where a mixture is nearly straight."""
        ndtr, ndtri = scipy.special.ndtr, scipy.special.ndtri  # loaded on first use, so never by a replay
        sds = np.sqrt(self.variances)
        found = self.mean + ndtri(level) * self.sd
        for _ in range(4):
            z = (found - self.means) / sds
            probit = ndtri(self.weights @ ndtr(z))
            density = self.weights @ (np.exp(-z * z / 2) / sds)
            found = found + np.clip(
                (ndtri(level) - probit) * np.exp(-probit * probit / 2) / density, -self.sd / 2, self.sd / 2
            )
        return np.asarray(found)


def _credible(du: Array) -> Array:
    """Nothing is known of spans much longer than the histories, so past those the clock is logarithmic."""
    return np.asarray(np.minimum(du, _KNOWN_UNITS * (1 + np.log(np.maximum(du / _KNOWN_UNITS, 1)))))


def _unshown_practice(sites: Array) -> float:
    """`theta` counts practice in full, but some has lapsed by the next answer, or was on other skills."""
    precision = np.maximum(sites["precision"], 0.0)
    unshown = (precision @ sites["practice"] - sites["lift"].sum()) / (precision.sum() + TINY)
    return max(float(min(unshown, sites["practice"][-1])), 0.0)


class Future:
    """It takes the subject to go on as it has, and to give at most as many responses again.

    Ability is on the footing of `theta`, and so `unshown` above what responses show.
    """

    def __init__(self, history: History, trend_posterior: Any) -> None:
        self.axis = history.axis
        self.now = float(history.sites["position"][-1])
        self._param_sets, self._unit = plausible_params(trend_posterior, history)
        self._warm_up = float(trend_posterior["warm_up"]) or WARM_UP_STEPS
        self._here = float(place_on(self.axis, np.array(self.now), self._warm_up))
        observations = observations_of([history], self._unit, self._warm_up)
        log_densities, self._states = follow(self._param_sets, observations)
        log_weights = log_densities.sum(axis=1)
        weights = np.exp(log_weights - log_weights.max())
        self._weights = weights / weights.sum()
        self.unshown = _unshown_practice(history.sites)
        self._states[:, TrendState._fields.index("level")] += self.unshown
        self._states[:, TrendState._fields.index("level_variance")] += history.sites["blur"][-1]
        self._span = max(float(observations["du"].sum()), 1e-9)
        self._responses = float(history.sites["responses"].sum())

    @property
    def nugget(self) -> float:
        return float(self._weights @ self._param_sets["nugget"])

    @property
    def horizon(self) -> float:
        """The furthest position of which the scale's histories say much."""
        furthest = self._position(_KNOWN_UNITS)
        return min(furthest, _LONGEST_TRAINING * (self.now + 1)) if self.axis == STEP else furthest

    @property
    def usual_positions(self) -> list[float]:
        return np.linspace(self.now, min(self._position(1.0), self.horizon), 5)[1:].tolist()  # type: ignore[no-any-return]

    def at(self, positions: Array) -> Spread:
        du = self._distance(positions)
        ahead = self._moved(self._states, _credible(du), self._practice(du))
        return Spread(self._weights, ahead.level, ahead.level_variance)  # type: ignore[arg-type]

    def covariance(self, positions: Array) -> Array:
        """Of ability at rising positions, under the likeliest draw."""
        best = int(self._weights.argmax())
        du = _credible(self._distance(positions))
        ahead = self._moved(self._states, du, self._practice(du))
        variance, with_slope = np.array([ahead.level_variance, ahead.covariance])[:, best]
        persistence = self._param_sets["persistence"][best]
        earlier = np.minimum.outer(*2 * [np.arange(len(du))])
        du = slowed(self._param_sets["slowing"][best], np.array(self._span), du)
        reach = -persistence * np.expm1(-np.abs(np.subtract.outer(du, du)) / persistence)
        return np.asarray(variance[earlier] + reach * with_slope[earlier])

    def arrivals(self, goal: float, until: float) -> Array:
        """Where each of many simulated paths first reaches the goal; infinity if not by `until`."""
        params = np.searchsorted(np.cumsum(self._weights), (np.arange(_PATHS) + 0.5) / _PATHS)
        du = self._distance(np.array(until)) * np.linspace(0, 1, _STEPS + 1) ** 2
        u = self._span + _credible(du)
        steps = np.empty(_PATHS, np.int64)
        first_passages(
            self._param_sets[params], self._states[params], u, self._practice(du), goal, _NORMALS, steps
        )
        return np.array([self.now, *map(self._position, du[1:]), np.inf])[steps]

    def _distance(self, positions: Array) -> Array:
        return np.asarray((place_on(self.axis, positions, self._warm_up) - self._here) / self._unit)

    def _position(self, du: float) -> float:
        return position_at(self.axis, self._here + du * self._unit, self._warm_up)

    def _practice(self, du: Array) -> Array:
        counts = self._responses * (1 + np.minimum(du / self._span, 1))
        return np.asarray(
            experience_of(self.axis, counts) - experience_of(self.axis, np.array(self._responses))
        )

    def _moved(self, states: Array, du: Array, dr: Array) -> TrendState:
        """Each field has shape (draws, moves)."""
        ahead = np.empty((len(states), len(du), len(TrendState._fields)))
        move_all(self._param_sets, states, np.full(len(du), self._span), du, dr, ahead)
        return TrendState(*np.moveaxis(ahead, -1, 0))
