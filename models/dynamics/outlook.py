"""Learns a scale's law of change from its subjects' sites, by marginal likelihood."""

from typing import Any, NamedTuple

import numpy as np

from ..compiled import Array
from .drift import shared_drift
from .prior import DAY, DEFAULT_DYNAMICS, ORDER, STEP, TIME, Dynamics, Outlook
from .trajectory import History
from .trend import WARM_UP_STEPS, Law, follow, place_on, stops_of

Priors = dict[str, tuple[float, float]]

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
    "slowing": (0.5, 1.5),
}
_NAMES = list(_PRIOR)
_WANDER = _NAMES.index("wander")
_IS_POSITIVE = np.arange(len(_NAMES)) >= _NAMES.index("start_variance")
_IS_VARIANCE = np.isin(_NAMES, ["slope_variance", "wander", "practice_wander", "nugget"])
_HALF = np.random.default_rng(0).standard_normal((64, len(_NAMES)))
_DRAWS = np.concatenate([_HALF, -_HALF]) / _HALF.std(axis=0)
_SPREAD_OF_WANDER = 0.5  # between subjects, in its logarithm
_LEAST_UNIT = {ORDER: 100.0, TIME: DAY, STEP: 1.0}  # until a scale has been fitted
_ZERO, _TINY = (0.0, 1e-6), (1e-12, 1e-6)
# What subjects who each walk at random about a straight line do without.
_ABSENT = dict.fromkeys(("practice_wander", "nugget", "slowing"), _TINY)
_ABSENT |= {"gain": _ZERO, "persistence": (1e3, 1e-6)}
_IN_STEP = {"slope_variance": _TINY, "wander": _TINY}
_RANDOM_WALK = _ABSENT | _IN_STEP | {"drift": _ZERO, "nugget": (0.02, 2.5)}
_MANY_SUBJECTS = 30
_SMALLEST_CLASS, _FEWEST_MOVES = 15, 200  # on less, one subject's luck would set how all are followed
_LONGEST_TEST, _LONGEST_SITTING = 50, 0.125  # responses, and days
_AMONG_MANY = {"wander": (0.1, 4.0), "slowing": (1.0, 1.0)}
_SLIGHT_WANDER = 0.05
_NEEDED, _BETTER, _CLEARLY_BETTER = 2.0, 4.0, 10.0  # in log likelihood
_FURTHER = 1.5  # times the histories that a drift was seen in, for which it is taken to go on
_STIFFEST = 0.5  # of the usual wander


def _prior(**changes: tuple[float, float]) -> tuple[Array, Array]:
    usual, sd = np.array(list((_PRIOR | changes).values())).T
    return np.log(usual, where=_IS_POSITIVE, out=usual.copy()), sd


def _laws(points: Array) -> Array:
    return np.where(_IS_POSITIVE, np.exp(points.clip(-60, 60)), points).view(Law.dtype).reshape(-1)


def _span(history: History, warm_up: float = WARM_UP_STEPS) -> float:
    first, last = place_on(history.axis, history.sites["position"][[0, -1]], warm_up)
    return float(last if history.axis == ORDER else last - first)  # one site may hold a whole test


def _unit(histories: list[History], warm_up: float = WARM_UP_STEPS) -> float:
    spans = [span for history in histories if (span := _span(history, warm_up)) > 0]
    return float(np.quantile(spans, 0.75)) if spans else _LEAST_UNIT[histories[0].axis]


class _Fit(NamedTuple):
    mode: Array
    covariance: Array
    likelihood: float


def _fit(stops: Array, changes: Priors, start: Array | None = None) -> _Fit:
    """The posterior. The sites' scores are uncorrelated, so their products give the curvature."""
    centre, sd = _prior(**changes)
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
    return _Fit(point, covariance, float(densities.sum()))


def _simplest(stops: Array) -> _Fit:
    """Adds terms to straight lines with a random walk, the most needed first, while the sites ask for one.

    A term that is really absent can only be overrated, and would bend the lines or thin the wander.
    Last, subjects move in step if that fits best and the doubt about their wander is slight.
    """
    absent, usual = dict(_ABSENT), _prior(**_AMONG_MANY)[0]
    best = _fit(stops, _AMONG_MANY | absent)
    while absent:
        fits = {}
        for name in absent:
            others = {other: value for other, value in absent.items() if other != name}
            start = np.where(np.array(_NAMES) == name, usual, best.mode)
            fits[name] = _fit(stops, _AMONG_MANY | others, start)
        name = max(fits, key=lambda name: fits[name].likelihood)
        if fits[name].likelihood < best.likelihood + _NEEDED:
            break
        best = fits[name]
        del absent[name]
    if np.exp(best.mode[_WANDER]) * np.sqrt(best.covariance[_WANDER, _WANDER]) > _SLIGHT_WANDER:
        return best
    return max(best, _fit(stops, _AMONG_MANY | absent | _IN_STEP), key=lambda fit: fit.likelihood)


def _fit_on_clock(histories: list[History], warm_up: float) -> _Fit:
    """A few subjects cannot rule any term out."""
    stops = stops_of(histories, _unit(histories, warm_up), warm_up)
    stops["jump"] = 0.0  # the future has such breaks too
    if len(histories) >= _MANY_SUBJECTS:
        return _simplest(stops)
    return _fit(stops, _TRAINING if histories[0].axis == STEP else {})


def fit_outlook(histories: list[History]) -> Any:
    """From subjects on one axis, each with at least one site. Steps count evenly if that fits better."""
    warm_up, best = WARM_UP_STEPS, _fit_on_clock(histories, WARM_UP_STEPS)
    if histories[0].axis == STEP:
        endless = 100 * max(WARM_UP_STEPS, *(each.sites["position"][-1] for each in histories))
        if (even := _fit_on_clock(histories, endless)).likelihood > best.likelihood + _NEEDED:
            warm_up, best = endless, even
    best.covariance[_WANDER, _WANDER] += _SPREAD_OF_WANDER**2
    fields = _unit(histories, warm_up), warm_up, best.mode, np.linalg.cholesky(best.covariance)
    return np.array([fields], Outlook.dtype)[0]


def _outlast_a_test(histories: list[History], days: float) -> bool:
    """A change within one short test may be lucky guesses, or the order of its items."""
    some = histories[:: len(histories) // 100 + 1]
    return days > _LONGEST_SITTING or bool(
        np.mean([each.sites["responses"].sum() for each in some]) > _LONGEST_TEST
    )


def fit_level(histories: list[History]) -> dict[str, float]:
    """The fields of `Dynamics` by which the filter's level follows these subjects: a walk and a shared trend.

    They are fitted to the whole ability, or what the forms took up would stay hidden in them. The usual ones
    stay unless others are clearly better, and the wander never falls far: a steady past says little of the
    next change. For that reason checkpoints keep theirs, and the wander is fitted as if there were no drift:
    the filter must still follow when that ends.
    """
    axis, usual = histories[0].axis, np.array(DEFAULT_DYNAMICS, Dynamics.dtype)
    unit, moves = _unit(histories), sum(len(history.sites) - 1 for history in histories)
    days = unit / DAY if axis == TIME else 0.0
    is_course = len(histories) >= _SMALLEST_CLASS and _outlast_a_test(histories, days)
    if axis == STEP or not (is_course or moves >= _FEWEST_MOVES):
        return {}
    wanders = {"practice_wander": ("wander_per_log_response", 1.0)}  # each with its field, and that in units
    wanders |= {"wander": ("wander_per_day", days)} if axis == TIME else {}
    prior = _RANDOM_WALK | {name: (usual[field] * per, 2.5) for name, (field, per) in wanders.items()}
    # Over histories of hours the usual wander is next to none, and the search would find no slope there.
    start = {"wander": max(_PRIOR["wander"], prior["wander"])} if axis == TIME else {}
    stops = stops_of(histories, unit, less_practice=True)
    point, _, likelihood = _fit(stops, prior, _prior(**prior | start)[0])

    (law,), found = _laws(point), {field: float(usual[field]) for field, _ in wanders.values()}
    as_usual = _laws(np.where(np.isin(_NAMES, list(wanders)), _prior(**prior)[0], point))
    if likelihood > follow(as_usual, stops)[0].sum() + (_BETTER if is_course else _CLEARLY_BETTER):
        found = {
            field: max(law[name] / per, _STIFFEST * found[field]) for name, (field, per) in wanders.items()
        }

    drift = shared_drift(stops) if is_course else 0.0
    if axis == TIME:
        return found | {"drift_per_day": drift / days, "drift_seconds": _FURTHER * unit}
    # Time can take ability away. A fall with each response comes of items that get harder.
    return found | {"drift_per_response": max(drift, 0.0) / unit, "drift_responses": _FURTHER * unit}


def plausible_laws(outlook: Any, history: History) -> tuple[Array, float]:
    """Fixed draws from the posterior, or from the prior on a scale not fitted yet, and their unit."""
    if outlook["unit"] > 0:
        # The data pin down sums of variances, so their posterior is nearer Gaussian than their logarithms'.
        offsets = _DRAWS @ outlook["root"].T
        offsets[:, _IS_VARIANCE] = np.log1p(np.maximum(offsets[:, _IS_VARIANCE], -0.95))
        return _laws(outlook["centre"] + offsets), float(outlook["unit"])
    centre, sd = _prior(drift=(0.0, 0.3), start=(0.0, 0.0), wander=(0.05, 1.5))
    return _laws(centre + _DRAWS * sd), max(_span(history), _LEAST_UNIT[history.axis])
