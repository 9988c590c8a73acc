"""The difficulties that no bank gave, by expectation propagation.

An item's easiness is its columns in the design, plus its skill's share, plus a part of its own. Each response
leaves a Gaussian site on that part, and is itself predicted from the other responses' sites only, so an item
that was answered once cannot explain its answer away.
"""

import numpy as np

from ogive.models.compiled import Array

from .design import LearningDesign
from .filter import FilterResult, KnownPart
from .log import PracticeLog

_SKILL_VARIANCE = 1.0
_LEAST_VARIANCE = 0.01


class Difficulties:
    def __init__(self, log: PracticeLog, design: LearningDesign) -> None:
        self._log = log
        self._supplied = -np.nan_to_num(log.bank.b)[log.item]
        some_row, self._skill = np.zeros((2, len(log.bank)), np.intp)
        some_row[log.item] = np.arange(len(log))
        self._skill[log.item[log.tag_row]] = 1 + log.tag_skill
        self._columns = design.values[some_row][:, design.of_difficulty].astype(np.float64)
        self._prior_precision = design.prior_sd[design.of_difficulty] ** -2
        self._of_skill = np.zeros(log.skills + 1)
        self._precision, self._shift = np.zeros((2, len(log)))  # the sites' natural parameters
        self._variance = 1.0
        self._own = self._without_own_site()

    @property
    def known(self) -> KnownPart:
        """Each row's easiness, less the design's columns."""
        log = self._log
        shared = self._of_skill[self._skill][log.item]
        return KnownPart(
            np.where(log.is_learned, shared + self._own.mean, self._supplied), self._own.variance
        )

    def learn(self, found: FilterResult, coefficients: Array) -> Array:
        """Takes in a pass of the filter. Returns new coefficients for the columns of difficulty."""
        log = self._log
        own = self._own
        gradient = found.scale * found.residual
        curvature = found.scale**2 * found.weight
        widening = log.is_learned / (1 - curvature * own.variance)
        self._precision = curvature * widening
        self._shift = (gradient + curvature * own.mean) * widening

        precision = np.bincount(log.item, self._precision)
        site_shift = np.bincount(log.item, self._shift)
        kept = 1 / (1 + self._variance * precision)
        weighted = self._columns.T * (precision * kept)
        move = np.linalg.solve(
            weighted @ self._columns + np.diag(self._prior_precision), self._columns.T @ (site_shift * kept)
        )
        shift = self._columns @ move
        skills = len(self._of_skill)
        by_skill: Array = np.bincount(self._skill, (site_shift - precision * shift) * kept, skills)
        by_skill -= self._of_skill / _SKILL_VARIANCE
        by_skill /= np.bincount(self._skill, precision * kept, skills) + 1 / _SKILL_VARIANCE
        self._of_skill += by_skill
        shift += by_skill[self._skill]
        self._shift -= self._precision * shift[log.item]

        mean = (site_shift - precision * shift) * kept * self._variance
        self._variance = max(float((mean @ mean + 1) / (np.sum(1 - kept) + 1)), _LEAST_VARIANCE)  # by MacKay
        self._own = self._without_own_site()
        return np.asarray(coefficients + move)

    def _without_own_site(self) -> KnownPart:
        item = self._log.item
        precision = 1 / self._variance + np.bincount(item, self._precision)[item] - self._precision
        variance = self._log.is_learned / precision
        return KnownPart((np.bincount(item, self._shift)[item] - self._shift) * variance, variance)
