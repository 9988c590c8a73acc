"""How much of the change between two runs is their judges', from outputs that several judges graded.

    grade = the output's quality + the judge's leniency + noise

Leniencies s are fitted within outputs by least squares: L s = Xᵀy, where L is the Laplacian of the judges'
links. If c is the change in each judge's share of the grading, the judges' part of the change is c·s.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ogive.models.dynamics.reruns import Vector

from .clusters import totals, widening
from .gate import Evidence

FEWEST_LINKS = 20  # outputs, where one judge replaces another
_UNLINKED_SD = 0.15  # of the leniency of a judge that nothing links
_MOST_BY_STRANGERS = 0.05  # of a run's grading, by judges with no link to the other run's
_MOST_UNLINKED = 0.2  # the length of the part of c that no link measures


class Grades(NamedTuple):
    """One row for each output and judge. Items, outputs and judges are numbered from 0."""

    item: Vector
    output: Vector
    judge: Vector
    score: Vector
    old: Vector  # the grade's weight in its item's score in each run
    new: Vector

    def shares(self, old_items: Vector, new_items: Vector) -> list[Vector]:
        """Each judge's share of each run's score, which is the mean over the items that a mask marks."""
        sides = (self.old, old_items), (self.new, new_items)
        return [np.bincount(self.judge, weights * mask[self.item]) / mask.sum() for weights, mask in sides]


class Shift(NamedTuple):
    """What the change of judges adds to the change in score."""

    size: float
    by_item: Vector
    influence: Vector  # of each item's links on `size`; their squares sum to its sampling variance
    extra_variance: float
    is_known: bool

    @property
    def se(self) -> float:
        return math.sqrt(self.influence @ self.influence + self.extra_variance)


class Leniencies:
    """Fitted on the grades that `among` marks."""

    def __init__(self, grades: Grades, among: Vector) -> None:
        self._grades, judges = grades, int(grades.judge.max()) + 1
        is_link = among & (np.bincount(grades.output)[grades.output] > 1)
        self._item, self._judge = grades.item[is_link], grades.judge[is_link]
        _, self._output, sizes = np.unique(grades.output[is_link], return_inverse=True, return_counts=True)
        self.links = len(sizes)
        graded = sparse.csr_array((np.ones(is_link.sum()), (self._output, self._judge)), (len(sizes), judges))
        shared = graded.T @ graded.multiply(1 / sizes[:, None])
        self._groups = connected_components(shared, directed=False)[1]
        self._linked = linked = np.unique(self._judge)
        laplacian = np.diag(np.bincount(self._judge)[linked]) - shared.tocsr()[linked][:, linked].toarray()
        self._inverse = np.linalg.pinv(laplacian, 1e-10, hermitian=True)
        gaps = self._within_outputs(grades.score[is_link])
        self.values = self._solve(np.bincount(self._judge, gaps, judges))
        self._residuals = gaps - self._within_outputs(self.values[self._judge])

    def shift(self, old_items: Vector, new_items: Vector) -> Shift:
        grades, items = self._grades, len(old_items)
        old, new = grades.shares(old_items, new_items)
        change = new - old
        lever = self._solve(change)
        leverage = float(change @ lever)  # 2 / links, where one judge replaces another
        old_groups, new_groups = (np.bincount(self._groups, shares) for shares in (old, new))
        unlinked = float(np.linalg.norm(new_groups - old_groups))
        by_strangers = max(old_groups[new_groups == 0].sum(), new_groups[old_groups == 0].sum())
        # A few links may all agree by luck, so two disagreements of the usual size are added.
        luck = 4 * float(grades.score.var()) * leverage / max(self.links, 1)
        return Shift(
            float(change @ self.values),
            np.bincount(grades.item, (grades.new - grades.old) * self.values[grades.judge], items),
            np.bincount(self._item, lever[self._judge] * self._residuals, items).astype(float),
            luck + (_UNLINKED_SD * unlinked) ** 2,
            leverage <= 2.001 / FEWEST_LINKS
            and unlinked <= _MOST_UNLINKED
            and by_strangers <= _MOST_BY_STRANGERS,
        )

    def _solve(self, totals: Vector) -> Vector:
        solution = np.zeros(len(totals))
        solution[self._linked] = self._inverse @ totals[self._linked]
        return solution

    def _within_outputs(self, values: Vector) -> Vector:
        return values - (np.bincount(self._output, values) / np.bincount(self._output))[self._output]


def net_of(shift: Shift, raw: Evidence, moves: Vector | None, clusters: Vector | None = None) -> Evidence:
    """`moves` is each item's change in score, or NaN; None where the runs are not paired by item."""
    change = raw.change - shift.size
    variance = raw.se**2 + shift.se**2
    if moves is not None:  # a link shares its luck with its item's own move
        own = np.nan_to_num(moves - shift.by_item - change) / max(raw.items - 1, 1)
        sampling = float(np.sum(totals(own - shift.influence, clusters) ** 2))
        if clusters is not None:
            sampling *= widening(totals(np.isfinite(moves), clusters)) ** 2
        # As in the plain test, a few items that all move alike prove little.
        variance = sampling + shift.extra_variance + change**2 / raw.units
    se = math.sqrt(variance)
    p_value = max(NormalDist().cdf(-abs(change) / max(se, 1e-12)), 0.5**raw.units)
    return Evidence(raw.items, raw.before, change, se, p_value, variance, 0.0, raw.units)
