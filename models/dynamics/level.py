"""Learns how the filter's level moves on a scale: its process variance, and the drift that subjects share."""

from functools import partial

import numpy as np

from ogive.models.compiled import Array

from .prior import DAY, DEFAULT_DYNAMICS, STEP, TIME
from .trajectory import History
from .trend import follow, observations_of
from .trend_fit import (
    ABSENT,
    IN_STEP,
    NAMES,
    PRIOR,
    ZERO,
    ParamPrior,
    fit_trend,
    params_at,
    prior_of,
    unit_of,
)

_USUAL = {
    field: float(getattr(DEFAULT_DYNAMICS, field))
    for field in (
        "process_variance_per_log_response",
        "process_variance_per_day",
        "drift_per_day",
        "drift_per_response",
    )
}
_RANDOM_WALK = ABSENT | IN_STEP | {"drift": ZERO, "nugget": ParamPrior(usual=0.02, sd=2.5)}
# On less than these, one subject's luck would set how all are followed.
_SMALLEST_CLASS = 15
_FEWEST_MOVES = 200
_LONGEST_TEST = 50  # responses
_LONGEST_SITTING = 3 * 3600.0  # seconds
_BETTER = 4.0  # in log likelihood
_CLEARLY_BETTER = 10.0
_STIFFEST = 0.5  # of the usual process variance
_FURTHER = 1.5  # times the gaps or histories that a drift was seen in, for which it is taken to go on
_DEVIATIONS = 2.5  # standard errors, within which there is no drift


def fit_level(histories: list[History]) -> dict[str, float]:
    """Fields of `Dynamics`, from subjects on one axis.

    They are fitted to the whole ability, or what transient effects took up would stay hidden in them.
    Checkpoints keep the usual ones: a steady run says nothing of how far the next may fall.
    """
    axis = histories[0].axis
    moves = sum(len(each.sites) - 1 for each in histories)
    if axis == STEP or (len(histories) < _SMALLEST_CLASS and moves < _FEWEST_MOVES):
        return {}
    # A sitting or a backfill says nothing of what a day does, so those go by their responses.
    is_timed = axis == TIME and (seconds := unit_of(histories)) > _LONGEST_SITTING
    unit = seconds if is_timed else _usual_responses(histories)
    # A change within one short test may be lucky guesses, or the order of its items.
    is_course = len(histories) >= _SMALLEST_CLASS and (is_timed or unit > _LONGEST_TEST)
    if not is_course and moves < _FEWEST_MOVES:
        return {}

    observations = observations_of(histories, unit, less_practice=True, by_order=not is_timed)
    process_variance = _process_variance(
        observations, unit / DAY * is_timed, _BETTER if is_course else _CLEARLY_BETTER
    )
    drift = _shared_drift(observations) / unit if is_course else 0.0
    gaps = observations["du"][observations["du"] > 0]
    if is_timed and drift:
        found = {"drift_per_day": drift * DAY, "drift_seconds": _FURTHER * unit * np.quantile(gaps, 0.99)}
    else:  # time can take ability away, but a fall with each response comes of items that get harder
        found = {"drift_per_response": max(drift, 0.0), "drift_responses": _FURTHER * unit}
    return _USUAL | process_variance | found


def _usual_responses(histories: list[History]) -> float:
    some = histories[:: len(histories) // 100 + 1]
    return float(np.quantile([each.sites["responses"].sum() for each in some], 0.75))


def _process_variance(observations: Array, days: float, margin: float) -> dict[str, float]:
    """Nothing, unless it beats the usual one by `margin`. `days` is the unit, or zero with no times.

    It is fitted as if there were no drift, since the filter must still follow when that ends. And it never
    falls far, since a steady past says little of the next change.
    """
    # For a field of `TrendParams`: the field of `Dynamics`, and the factor between them.
    fields = {"practice_process_variance": ("process_variance_per_log_response", 1.0)}
    if days:
        fields["process_variance"] = ("process_variance_per_day", days)
    prior = _RANDOM_WALK | {
        name: ParamPrior(usual=_USUAL[field] * per, sd=2.5) for name, (field, per) in fields.items()
    }
    # Over histories of hours the usual variance is next to none, and the search would find no slope there.
    start = {"process_variance": max(PRIOR["process_variance"], prior["process_variance"])} if days else {}
    best = fit_trend(observations, prior, prior_of(**prior | start)[0])

    as_usual = params_at(np.where(np.isin(NAMES, list(fields)), prior_of(**prior)[0], best.mode))
    if best.likelihood < follow(as_usual, observations)[0].sum() + margin:
        return {}
    (params,) = params_at(best.mode)
    return {
        field: max(params[name] / per, _STIFFEST * _USUAL[field]) for name, (field, per) in fields.items()
    }


def _shared_drift(observations: Array) -> float:
    """The slope within histories. Learning curves flatten, so it is no more than their later halves allow.

    It is shrunk and not cut off, so that a little more evidence never makes trajectories jump.
    """
    subject = np.cumsum(observations["is_first"]) - 1
    spans = np.maximum.reduceat(observations["u"], np.flatnonzero(observations["is_first"]))
    whole, error = _pooled_slope(observations, subject)
    if abs(whole) <= _DEVIATIONS * error:
        return 0.0
    is_later = observations["u"] >= spans[subject] / 2
    later, later_error = _pooled_slope(observations[is_later], subject[is_later])
    shrunk = whole * (1 - (_DEVIATIONS * error / whole) ** 4)
    return float(np.median([0.0, shrunk, later + np.copysign(later_error, whole)]))


def _pooled_slope(observations: Array, subject: Array) -> tuple[float, float]:
    """Weighted least squares with a level for each subject. Its error comes from how the subjects differ."""
    sums = partial(np.bincount, subject)
    precision = observations["precision"]
    u = observations["u"] - (sums(precision * observations["u"]) / (sums(precision) + 1e-12))[subject]
    rises = sums(u * observations["shift"])
    reaches = sums(precision * u * u)
    if (reach := float(reaches.sum())) < 1.0:
        return 0.0, np.inf
    slope = float(rises.sum()) / reach
    return slope, max(float(np.linalg.norm(rises - slope * reaches)) / reach, reach**-0.5)
