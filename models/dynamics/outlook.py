"""Learns a scale's law of change from its subjects' sites, by marginal likelihood."""

from typing import Any

import numpy as np

from ..compiled import Array
from .prior import DAY, DEFAULT_DYNAMICS, ORDER, STEP, TIME, Dynamics, Outlook
from .trajectory import History
from .trend import Law, follow, place_on, stops_of

# For each field of `Law`, its usual value and the prior's standard deviation, which for the positive ones
# is that of the logarithm. The unit of the axis is the length of a typical subject's history.
_PRIOR = {
    "start": (0.0, 1.0),
    "drift": (0.0, 1.0),
    "gain": (0.0, 0.1),
    "start_variance": (1.0, 1.0),
    "slope_variance": (0.05, 1.5),
    "persistence": (2.0, 1.5),
    "wander": (0.2, 1.5),
    "practice_wander": (0.005, 1.5),
    "nugget": (0.005, 1.5),
    "slowing": (0.02, 1.5),
}
_TRAINING = {
    "drift": (1.0, 3.0),
    "slope_variance": (1.0, 2.0),
    "wander": (0.5, 2.0),
    "nugget": (0.001, 1.5),
    "slowing": (2.0, 1.0),
}
_NAMES = list(_PRIOR)
_IS_POSITIVE = np.arange(len(_NAMES)) >= _NAMES.index("start_variance")
_IS_VARIANCE = np.isin(_NAMES, ["slope_variance", "wander", "practice_wander", "nugget"])
_HALF = np.random.default_rng(0).standard_normal((64, len(_NAMES)))
_DRAWS = np.concatenate([_HALF, -_HALF]) / _HALF.std(axis=0)
_SPREAD_OF_WANDER = 0.5  # between subjects, in its logarithm
_LEAST_UNIT = {ORDER: 100.0, TIME: DAY, STEP: 1.0}  # until a scale has been fitted
_ZERO, _TINY = (0.0, 1e-6), (1e-12, 1e-6)
_RANDOM_WALK = dict.fromkeys(("slope_variance", "persistence", "wander", "slowing"), _TINY)
_RANDOM_WALK |= {"drift": _ZERO, "gain": _ZERO}
_WANDER_ALONE = dict.fromkeys(("slope_variance", "practice_wander", "nugget"), _TINY)
_MANY_SUBJECTS = 30
_NO_NEED, _CLEARLY_BETTER = 2.0, 10.0  # in log likelihood
_STIFFEST = 0.5  # of the usual wander


def _prior(**changes: tuple[float, float]) -> tuple[Array, Array]:
    usual, sd = np.array(list((_PRIOR | changes).values())).T
    return np.log(usual, where=_IS_POSITIVE, out=usual.copy()), sd


def _laws(points: Array) -> Array:
    return np.where(_IS_POSITIVE, np.exp(points.clip(-60, 60)), points).view(Law.dtype).reshape(-1)


def _span(history: History) -> float:
    first, last = place_on(history.axis, history.sites["position"][[0, -1]])
    return float(last - first)


def _unit(histories: list[History]) -> float:
    spans = [span for span in map(_span, histories) if span > 0]
    return float(np.quantile(spans, 0.75)) if spans else _LEAST_UNIT[histories[0].axis]


def _posterior(stops: Array, centre: Array, sd: Array, start: Array | None = None) -> tuple[Array, Array]:
    """The mode and covariance. The sites' scores are uncorrelated, so their products give the curvature."""
    free = np.flatnonzero(sd > 1e-3)
    nudges, ridge = 1e-5 * np.eye(len(sd))[free], np.diag(sd[free] ** -2.0)

    def height(point: Array) -> tuple[float, Array]:
        (densities,), _ = follow(_laws(point), stops)
        return densities.sum() - 0.5 * (((point - centre) / sd) ** 2).sum(), densities

    best, densities = height(point := centre if start is None else start)
    for _ in range(40):
        scores = (follow(_laws(point + nudges), stops)[0] - densities) / 1e-5
        curvature = scores @ scores.T + ridge
        move = np.zeros(len(sd))
        move[free] = np.linalg.solve(curvature, scores.sum(axis=1) - ridge @ (point - centre)[free])
        move /= max(np.abs(move).max() / 2, 1)
        while not (tried := height(point + move))[0] >= best and np.abs(move).max() > 1e-4:
            move /= 3
        if not tried[0] > best + 0.02:
            break
        point, (best, densities) = point + move, tried
    covariance = np.diag(sd**2)
    covariance[np.ix_(free, free)] = np.linalg.inv(curvature)
    return point, covariance


def _likelihood(point: Array, stops: Array) -> float:
    return float(follow(_laws(point), stops)[0].sum())


def fit_outlook(histories: list[History]) -> Any:
    """From subjects on one axis, each with at least one site.

    A variance that is really zero can only be overrated, at the cost of the wander. So where many subjects
    show no need of the other variances, those are left out.
    """
    unit, changes = _unit(histories), _TRAINING if histories[0].axis == STEP else {}
    stops = stops_of(histories, unit)
    stops["jump"] = 0.0  # the future has such breaks too
    centre, covariance = _posterior(stops, *_prior(**changes))
    if len(histories) >= _MANY_SUBJECTS:
        plain = _posterior(stops, *_prior(**changes | _WANDER_ALONE))
        if _likelihood(plain[0], stops) > _likelihood(centre, stops) - _NO_NEED:
            centre, covariance = plain
    covariance[_NAMES.index("wander"), _NAMES.index("wander")] += _SPREAD_OF_WANDER**2
    return np.array([(unit, centre, np.linalg.cholesky(covariance))], Outlook.dtype)[0]


def fit_wander(histories: list[History]) -> dict[str, float]:
    """The fields of `Dynamics` by which the filter, which has no trend, follows these subjects' levels.

    The usual ones stay unless others are clearly better, and never fall far: a steady past says little of
    the next change. For that reason checkpoints keep theirs.
    """
    axis, usual = histories[0].axis, np.array(DEFAULT_DYNAMICS, Dynamics.dtype)
    if axis == STEP:
        return {}
    fields = {"practice_wander": "wander_per_log_response"} | (
        {"wander": "wander_per_day"} if axis == TIME else {}
    )
    stops = stops_of(histories, DAY, of_level=True)

    def fitted(sd: float, **start: tuple[float, float]) -> tuple[float, Any]:
        prior = _RANDOM_WALK | {name: (float(usual[field]), sd) for name, field in fields.items()}
        point, _ = _posterior(stops, *_prior(**prior), _prior(**prior | start)[0])
        return _likelihood(point, stops), _laws(point)[0]

    # Over histories of hours the usual wander is next to none, and the search would find no slope there.
    visible = max(_PRIOR["wander"][0] * DAY / _unit(histories), float(usual["wander_per_day"]))
    start = {"wander": (visible, 0.0)} if axis == TIME else {}
    (as_usual, _), (at_best, law) = fitted(1e-6), fitted(2.5, **start)
    if at_best < as_usual + _CLEARLY_BETTER:
        return {field: float(usual[field]) for field in fields.values()}
    return {field: float(max(law[name], _STIFFEST * usual[field])) for name, field in fields.items()}


def plausible_laws(outlook: Any, history: History) -> tuple[Array, float]:
    """Fixed draws from the posterior, or from the prior on a scale not fitted yet, and their unit."""
    if outlook["unit"] > 0:
        # The data pin down sums of variances, so their posterior is nearer Gaussian than their logarithms'.
        offsets = _DRAWS @ outlook["root"].T
        offsets[:, _IS_VARIANCE] = np.log1p(np.maximum(offsets[:, _IS_VARIANCE], -0.95))
        return _laws(outlook["centre"] + offsets), float(outlook["unit"])
    centre, sd = _prior(drift=(0.0, 0.3), start=(0.0, 0.0), wander=(0.05, 1.5))
    return _laws(centre + _DRAWS * sd), max(_span(history), _LEAST_UNIT[history.axis])
