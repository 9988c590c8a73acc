"""How precisely a test measures, where on the scale, and whether its best subjects have outgrown it."""

from typing import NamedTuple

import numpy as np

from ogive.models.compiled import Array
from ogive.models.item_curve import logistic

from .curves import FittedCurves
from .scores import Scores, ratio

SATURATED_FROM = 0.9  # the leaders' expected score
_LEADING_SHARE = 0.1
_FEWEST_LEADERS = 3
_POINTS = 41


class Precision(NamedTuple):
    reliability: float  # the share of the variance of the estimates that is not error
    theta: Array  # points along the scale
    information: Array  # at those, from the items that an average subject answers
    leaders: int  # the ablest tenth, or at least three
    leaders_score: float  # what they are expected to get, on the items they answered
    leaders_information: float  # as a share of the peak
    outgrown: float  # the share of those items on which each of them got full marks

    @property
    def saturated(self) -> bool:
        return self.leaders_score >= SATURATED_FROM


def precision_of(scores: Scores, curves: FittedCurves) -> Precision:
    measured = scores.by_subject() > 0
    theta = curves.theta[measured]
    se = curves.se[measured]
    points = np.linspace(min(theta.min(), -2.5) - 0.5, max(theta.max(), 2.5) + 0.5, _POINTS)
    information = information_at(points, curves, scores.by_item(scores.weight) / len(theta))
    leaders = min(max(round(_LEADING_SHARE * len(theta)), _FEWEST_LEADERS), len(theta))
    best = np.argsort(np.where(measured, -curves.theta, np.inf))[:leaders]
    theirs = np.isin(scores.subject, best)
    tried = scores.by_item(theirs) > 0
    missed = scores.by_item(theirs & (scores.score < 1)) > 0
    at_the_top = np.interp(curves.theta[best], points, information).mean()
    return Precision(
        reliability=float(theta.var(ddof=1) / (theta.var(ddof=1) + np.mean(se**2))),
        theta=points,
        information=information,
        leaders=leaders,
        leaders_score=float(curves.expected(scores)[theirs].mean()),
        leaders_information=float(ratio(at_the_top, information.max())),
        outgrown=float(1 - missed.sum() / tried.sum()),
    )


def information_at(theta: Array, curves: FittedCurves, answers: Array) -> Array:
    """The test information: the sum over items of answers x slope^2 x p (1 - p)."""
    parameters = np.array([curves.slope, curves.intercept], np.float32)
    logits = np.column_stack([theta, np.ones(len(theta))]).astype(np.float32) @ parameters
    p = logistic(logits, out=logits)
    p *= 1 - p
    return np.asarray(p @ (answers * curves.slope**2).astype(np.float32), float)
