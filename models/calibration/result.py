"""What a calibration found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ogive.models.bank import Bank, ScoreType
from ogive.models.compiled import Array

from .em import EmParameters
from .parameters import FLATTENING, ParameterLayout

_FARTHEST = 900.0  # b = -intercept / a must stay finite, also where a is about 0
REVERSED_BEYOND = 2.0  # standard errors
_RUNAWAY = 12.0


@dataclass(frozen=True, eq=False)
class ItemEstimates:
    """Item parameters, or their standard errors. NaN where the model has none.

    P(grade > k) = guess + (1 - guess - slip) logistic(slopes . theta + intercepts[k]). `a`, `b` and
    `thresholds` are as in `Bank`; in several dimensions they are those along the mean of the slopes.
    """

    slopes: Array  # (items, D)
    intercepts: Array  # (items, most thresholds or 1)
    guess: Array
    slip: Array
    a: Array
    b: Array
    thresholds: Array  # (items, most thresholds or 0)


@dataclass(frozen=True, eq=False)
class Calibration:
    """What `calibrate` found. D is the number of dimensions.

    Attributes:
        items: The estimates, as arrays by item: `a`, `b`, `guess`, `slip`, `thresholds`, and in any dimension
            `slopes` and `intercepts`.
        errors: Their standard errors under the same names, or None if they were not asked for.
        error_method: "exact" from the whole information matrix, or "by item" where that would cost too much.
        flags: For each item, what is odd about it, such as "reversed_key" or "all_right".
        anchored: For each item, whether it was held fixed.
        theta: Subjects x D posterior means.
        theta_se: Their standard deviations.
        mean: The population's mean ability, of length D.
        covariance: The population's covariance, D x D.
        log_likelihood: The marginal log likelihood of the responses.
        parameters: How many item parameters were free.
        rounds: How many rounds of EM were run.
        converged: False if it stopped at the limit on rounds.

    >>> from ogive.models.calibration import Responses, calibrate
    >>> fit = calibrate(Responses.from_matrix([[1, 0], [1, 1], [1, 0]]))
    >>> fit.flags
    [('all_right',), ()]
    >>> fit.bank(["q1", "q2"]).items
    ['q1', 'q2']
    """

    items: ItemEstimates
    errors: ItemEstimates | None
    error_method: Literal["exact", "by item"] | None
    flags: list[tuple[str, ...]]
    anchored: Array
    theta: Array
    theta_se: Array
    mean: Array
    covariance: Array
    log_likelihood: float
    parameters: int
    rounds: int
    converged: bool

    def bank(
        self,
        names: Sequence[str] | None = None,
        skills: Sequence[tuple[str, ...]] | None = None,
        score_types: Sequence[ScoreType | None] | None = None,
    ) -> Bank:
        """Turns the estimates into a bank of one dimension.

        Args:
            names: The items' names; by default their numbers.
            skills: A tuple of skills for each item.
            score_types: How each item's scores are read.

        Returns:
            The bank, without standard errors.
        """
        items = self.items
        return Bank.of(
            [str(number) for number in range(len(items.a))] if names is None else names,
            a=items.a,
            b=items.b,
            guess=items.guess,
            slip=items.slip,
            thresholds=items.thresholds,
            skills=skills,
            score_types=score_types,
        )


def estimates_of(layout: ParameterLayout, point: EmParameters) -> ItemEstimates:
    table = layout.table(point.items)
    dimensions = layout.dimensions
    a = table[:, 0]
    flattening = 1.0
    if dimensions > 1:
        standard = table[:, :dimensions] @ np.linalg.cholesky(point.covariance)
        direction = standard.sum(axis=0)
        a = standard @ direction / np.linalg.norm(direction)
        # What this one direction leaves out acts as noise, and flattens the curve.
        flattening = np.sqrt(1 + ((standard**2).sum(axis=1) - a**2) * FLATTENING)
    steep_enough = _off_zero(layout, table, a)
    place = -table[:, dimensions] / steep_enough
    table[:, dimensions + 1 :][table[:, dimensions + 1 :] == 0] = np.nan
    mean_place = np.bincount(layout.cuts.item, place) / np.diff(layout.cuts.first)
    return _by_item(layout, table, steep_enough / flattening, place, mean_place)


def restore_anchors(items: ItemEstimates, anchors: Bank, anchored: Array) -> None:
    """Puts back what was given, to the last digit, and a rate of 0 as 0."""
    for name in ("a", "b", "guess", "slip"):
        getattr(items, name)[anchored] = getattr(anchors, name)[anchored]
    width = min(items.thresholds.shape[1], anchors.thresholds.shape[1])
    items.thresholds[anchored, :width] = anchors.thresholds[anchored, :width]


def errors_of(layout: ParameterLayout, point: EmParameters, band: Array) -> ItemEstimates:
    """Those of b and the thresholds follow by the delta method."""
    table = layout.table(point.items)
    cuts = layout.cuts
    errors = np.where(layout.free, np.sqrt(band[0, layout.index]), np.nan)
    if layout.dimensions > 1:
        absent = np.full(len(table), np.nan)
        return _by_item(layout, errors, absent, absent, absent[cuts.first[:-1]])
    slope = layout.index[:, 0]
    intercept = layout.index[:, 1]
    a = _off_zero(layout, table, table[:, 0])
    place = -table[:, 1] / a

    def between(one: Array, other: Array) -> Array:
        """The covariance of the places of two cuts of one item."""
        both = band[np.abs(intercept[one] - intercept[other]), np.minimum(intercept[one], intercept[other])]
        mixed = place[one] * with_slope[other] + place[other] * with_slope[one]
        return np.asarray((both + mixed + place[one] * place[other] * of_slope[one]) / a[one] ** 2)

    of_slope = np.nan_to_num(errors[:, 0]) ** 2
    with_slope = np.where(slope >= 0, band[np.where(slope >= 0, intercept - slope, 0), slope], 0)
    every = np.arange(len(table))
    counts = np.diff(cuts.first)
    of_sum = np.zeros(len(counts))
    for rank in range(counts.max()):
        own = every[counts[cuts.item] > rank]
        of_sum += np.bincount(cuts.item[own], between(own, cuts.first[cuts.item[own]] + rank), len(counts))
    place_errors = np.where(layout.anchored, np.nan, np.sqrt(np.abs(between(every, every))))
    mean_errors = np.where(layout.anchored[cuts.first[:-1]], np.nan, np.sqrt(np.abs(of_sum)) / counts)
    return _by_item(layout, errors, errors[:, 0], place_errors, mean_errors)


def _off_zero(layout: ParameterLayout, table: Array, a: Array) -> Array:
    largest = np.maximum.reduceat(np.abs(table[:, layout.dimensions]), layout.cuts.first[:-1])
    least = np.where(layout.anchored, 0, largest[layout.cuts.item] / _FARTHEST) + 1e-12
    return np.asarray(np.copysign(np.maximum(np.abs(a), least), a))


def _by_item(layout: ParameterLayout, table: Array, a: Array, place: Array, b: Array) -> ItemEstimates:
    cuts = layout.cuts
    dimensions = layout.dimensions
    first = cuts.first[:-1]
    counts = np.diff(cuts.first)
    intercepts, thresholds = np.full((2, len(first), counts.max()), np.nan)
    intercepts[cuts.item, cuts.rank] = table[:, dimensions]
    thresholds[cuts.item, cuts.rank] = place
    thresholds[counts == 1] = np.nan
    guess, slip = table[first, -2:].T if layout.has_rates else np.full((2, len(first)), np.nan)
    thresholds = thresholds if counts.max() > 1 else thresholds[:, :0]
    return ItemEstimates(table[first, :dimensions], intercepts, guess, slip, a[first], b, thresholds)


def flags_of(
    layout: ParameterLayout, items: ItemEstimates, errors: ItemEstimates | None, prior: bool
) -> list[tuple[str, ...]]:
    cuts = layout.cuts
    free = ~layout.anchored[cuts.first[:-1]]
    above_lowest = cuts.passed[cuts.first[:-1]] > 0
    below_highest = cuts.failed[cuts.first[1:] - 1] > 0
    varied = above_lowest & below_highest
    steepness = np.abs(items.slopes).max(axis=1)
    slope_se = np.zeros(len(free)) if errors is None else np.fmax.reduce(errors.slopes, axis=1, initial=0)
    reversed_key = items.a < -REVERSED_BEYOND * slope_se
    raised = {
        "reversed_key": varied & reversed_key,
        "negative_slope": varied & (items.a < 0) & ~reversed_key,
        "all_right": above_lowest & ~below_highest,
        "all_wrong": below_highest & ~above_lowest,
        "unanswered": ~above_lowest & ~below_highest,
        "unbounded": varied & (steepness > _RUNAWAY) & (not prior),
    }
    flags: list[tuple[str, ...]] = [()] * len(free)
    for name, chosen in raised.items():
        for item in np.flatnonzero(chosen & free):
            flags[item] += (name,)
    return flags
