"""Decides whether a run is worse than another, overall or on a part of its items, at one false-alarm rate."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from ogive.models.dynamics.reruns import Earlier, Vector, paired_change

from .ability import Curves, ability
from .clusters import Z95, design_factor, totals, widening

OVERALL_SHARE = 0.8  # of the false-alarm rate; the parts divide the rest
POWER = 0.8  # the chance of showing the "smallest drop"

_NORMAL = NormalDist()


class Evidence(NamedTuple):
    """A change in mean score, where scores are shares and higher is better.

    If the score truly fell by d, the estimate would have the variance `noise` + `flip` × d.
    """

    items: int
    before: float
    change: float
    se: float
    p_value: float  # one-sided, in the direction of the change
    noise: float
    flip: float
    units: int  # that are independent of one another: clusters, or else items


class Finding(NamedTuple):
    evidence: Evidence
    verdict: Literal["regression", "improvement"] | None
    p_value: float  # corrected: there is a verdict if it is at most the false-alarm rate
    smallest_drop: float | None  # None if even a fall to zero might have gone unseen


def interval(estimate: float, se: float) -> tuple[float, float]:
    """95%"""
    return estimate - Z95 * se, estimate + Z95 * se


def paired(old: Vector, new: Vector, clusters: Vector | None = None) -> Evidence:
    """Two runs of the same items. Items with one number in `clusters` share their luck.

    If the runs are alike, each cluster's total move is as likely to have had the other sign.

    >>> old, new = np.ones(100), np.repeat([0.0, 1.0], [3, 97])
    >>> paired(old, new).p_value  # three tosses of a coin
    0.125
    >>> paired(old, new, clusters=np.arange(100) // 10).p_value  # one toss
    0.5
    """
    items = len(old)
    moves = totals(new - old, clusters).round(12)
    found = paired_change(Earlier.of_one_run(np.zeros(len(moves))), moves)
    change = float(moves.sum()) / items
    se = found.se
    if clusters is not None:
        sizes = totals(np.ones(items), clusters)
        # As for single items, one more flip keeps a few flips from looking certain.
        spread = float(np.sum((moves - sizes * change) ** 2) + np.abs(new - old).max() ** 2) or 1.0
        se = math.sqrt(spread) / items * widening(sizes)
    against_the_trend = min(np.sum(moves[moves > 0] ** 2), np.sum(moves[moves < 0] ** 2))
    usual_move = float(moves @ moves / np.abs(moves).sum()) if moves.any() else 1.0
    noise = 2 * float(against_the_trend) / items**2
    return Evidence(
        items, float(old.mean()), change, se, found.p_value, noise, usual_move / items, len(moves)
    )


def linked(curves: Curves, old: Vector, new: Vector, clusters: Vector | None = None) -> Evidence:
    """Two runs of different items, with NaN where a run has no score. Each needs at least one.

    Each run gives an ability, and each ability an expected score on the items of both runs.
    """
    before, after = (ability(curves.of_items(~np.isnan(run)), run[~np.isnan(run)]) for run in (old, new))
    expected = curves.at(np.array([before.theta, after.theta]))
    residuals = np.array([old, new]) - expected
    shared = ~np.isnan(old + new)
    overlap = shared.sum() / math.sqrt((~np.isnan(old)).sum() * (~np.isnan(new)).sum())
    correlation = overlap * _agreement(*residuals[:, shared])
    se = math.sqrt(before.se**2 + after.se**2 - 2 * correlation * before.se * after.se)
    units = len(old)
    if clusters is not None:
        se *= design_factor(
            curves.a * np.nan_to_num(residuals[1]) - curves.a * np.nan_to_num(residuals[0]), clusters
        )
        units = len(np.unique(clusters))
    gap = after.theta - before.theta
    low, high = curves.at(before.theta + gap + np.array([-2 * se, 2 * se])).mean(axis=1)
    score_se = abs(float(high - low)) / 4
    score = float(expected[0].mean())
    change = float((expected[1] - expected[0]).mean())
    return Evidence(len(old), score, change, score_se, _NORMAL.cdf(-abs(gap) / se), score_se**2, 0.0, units)


def _agreement(old_residuals: Vector, new_residuals: Vector) -> float:
    """Runs repeat their luck on shared items. The added 1 keeps a few of those from proving that."""
    sizes = math.sqrt((old_residuals @ old_residuals) * (new_residuals @ new_residuals))
    return max(float(old_residuals @ new_residuals), 0.0) / (sizes + 1)


def judge(overall: Evidence, parts: Sequence[Evidence], rate: float, margin: float) -> list[Finding]:
    """The finding overall, then one for each part, by weighted Bonferroni tests.

    If no true drop is beyond `margin`, the chance of any regression is at most `rate`.
    """
    fewest = _fewest_units(sorted(part.units for part in parts), rate * (1 - OVERALL_SHARE))
    tested = sum(part.units >= fewest for part in parts)
    shares = [(1 - OVERALL_SHARE) / tested if part.units >= fewest else 0.0 for part in parts]
    first = _finding(overall, OVERALL_SHARE if tested else 1.0, rate, margin)
    return [first, *(_finding(part, share, rate, margin) for part, share in zip(parts, shares, strict=True))]


def _fewest_units(sizes: list[int], rate: float) -> int:
    """Tarone's rule: a part too small to fail even if all of it fell takes none of the rate."""
    fewest = 1
    while 0.5**fewest * max(len(sizes) - int(np.searchsorted(sizes, fewest)), 1) > rate:
        fewest += 1
    return fewest


def _finding(evidence: Evidence, share: float, rate: float, margin: float) -> Finding:
    if not share:
        return Finding(evidence, None, 1.0, None)
    p_value = evidence.p_value
    if margin:
        p_value = max(p_value, _NORMAL.cdf((margin - abs(evidence.change)) / max(evidence.se, 1e-12)))
    p_value = min(p_value / share, 1.0)
    direction: Literal["regression", "improvement"] = "regression" if evidence.change < 0 else "improvement"
    drop = _smallest_drop(evidence, rate * share, margin)
    return Finding(evidence, direction if p_value <= rate else None, p_value, drop)


def _smallest_drop(evidence: Evidence, level: float, margin: float) -> float | None:
    """Solves drop - margin = z √(noise + flip × drop), with z for the test's level and its power."""
    z = _NORMAL.inv_cdf(POWER) - _NORMAL.inv_cdf(level)
    half = z * z * evidence.flip / 2
    drop = margin + half + math.sqrt(half**2 + z * z * (evidence.noise + evidence.flip * margin))
    return drop if drop <= evidence.before and 0.5**evidence.units <= level else None
