"""Generalizability theory: where the variance of scores comes from, and what a wanted reliability takes.

Every facet and every interaction is a random effect. Henderson's first method equates each one's sum of
squares to its expectation. That is the analysis of variance where the design is balanced, and stays
unbiased where it is unbalanced, nested or full of gaps.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ogive.models.compiled import Array

from .scores import ratio

MOST_FACETS = 6  # with the subject
_ALL_INTERACTIONS_UP_TO = 4
_HIGHEST_ORDER = 3
_REPEAT = "repeat"


class Component(NamedTuple):
    facets: tuple[str, ...]
    estimate: float  # of the variance; sampling error can make it negative
    residual: bool  # it has one level per score, and so holds all that is unexplained
    within_subject: bool  # no two subjects share a level
    absolute: float  # the share of the variance that is left in a subject's mean score
    relative: float  # and in its distance from the other subjects'

    @property
    def variance(self) -> float:
        return max(self.estimate, 0.0)


@dataclass(frozen=True)
class GeneralizabilityStudy:
    components: list[Component]  # the subject's comes first
    sizes: dict[str, float]  # how many levels of each facet a subject meets, in effect

    def reliability(self, *, absolute: bool = False) -> float:
        """Of the mean scores as they were collected: E rho^2 for a ranking, or else Phi for the level."""
        subject, *others = self.components
        error = sum(each.variance * (each.absolute if absolute else each.relative) for each in others)
        return float(ratio(subject.variance, subject.variance + error))

    def reliability_with(self, sizes: Mapping[str, float]) -> float:
        """E rho^2 if every subject met the same items, judges and so on, in these numbers or the present."""
        subject = self.components[0].variance
        return float(ratio(subject, subject + self._error(sizes)))

    def needed(self, facet: str, reliability: float, sizes: Mapping[str, float] | None = None) -> int | None:
        """The fewest levels of a facet that reach a reliability, or None if no number does."""
        lasting, with_one = (self._error({**(sizes or {}), facet: size}) for size in (math.inf, 1))
        room = self.components[0].variance * (1 - reliability) / reliability - lasting
        return max(math.ceil((with_one - lasting) / room - 1e-9), 1) if room > 0 else None

    def _error(self, sizes: Mapping[str, float]) -> float:
        sizes = {**self.sizes, **sizes, self.components[0].facets[0]: 1}
        return sum(
            each.variance / math.prod(sizes[facet] for facet in each.facets)
            for each in self.components[1:]
            if each.within_subject
        )


class _Cells(NamedTuple):
    """The scores, grouped by the levels of some facets."""

    of_score: Array
    size: Array
    example: Array  # a score in each cell

    @classmethod
    def of(cls, key: Array) -> "_Cells":
        if key.max() < 4 * len(key):  # counting is several times faster than sorting
            cell = (np.cumsum(np.bincount(key) > 0) - 1)[key]
        else:
            cell = np.unique(key, return_inverse=True)[1]
        size = np.bincount(cell)
        example = np.empty(len(size), np.int32)
        example[cell] = np.arange(len(cell))
        return cls(cell.astype(np.int32), size.astype(np.float32), example)


class _Design:
    """The cells of any set of facets. Sets that group the scores alike, as nested ones do, share theirs."""

    def __init__(self, levels: Mapping[str, Array], count: int) -> None:
        self._levels = levels
        self._cells: dict[tuple[str, ...], _Cells] = {(): _Cells.of(np.zeros(count, np.int64))}
        self._singles = _Cells.of(np.arange(count))

    def cells(self, *sets: tuple[str, ...]) -> _Cells:
        if any(_REPEAT in each for each in sets):
            return self._singles
        facets = tuple(name for name in self._levels if any(name in each for each in sets))
        if facets not in self._cells:
            coarse = self.cells(facets[:-1])
            last = self._levels[facets[-1]]
            fine = coarse
            if (last != last[coarse.example][coarse.of_score]).any():
                fine = _Cells.of(coarse.of_score * (np.int64(last.max()) + 1) + last)
            self._cells[facets] = self._singles if len(fine.size) == len(last) else fine
        return self._cells[facets]

    def nests(self, inner: tuple[str, ...], outer: tuple[str, ...]) -> bool:
        return len(self.cells(inner, outer).size) == len(self.cells(inner).size)

    def overlap(self, grouping: tuple[str, ...], effect: tuple[str, ...], power: int = 1) -> float:
        """sum over the grouping's cells g and the effect's levels e of n_ge^2 / n_g^power."""
        outer = self.cells(grouping)
        joint = self.cells(grouping, effect)
        if joint is outer or joint is self._singles:
            return float((outer.size.astype(np.float64) ** (1 + (joint is outer) - power)).sum())
        size = joint.size.astype(np.float64)
        return float(size @ (size / outer.size[outer.of_score[joint.example]].astype(np.float64) ** power))


def generalizability(score: Array, levels: Mapping[str, Array]) -> GeneralizabilityStudy:
    """`levels` numbers each score's level of each facet from 0. The first facet is what is measured.

    Shrout and Fleiss's six targets and four judges, whose intraclass correlations are 0.91 and 0.62:

    >>> ratings = np.array([9, 2, 5, 8, 6, 1, 3, 2, 8, 4, 6, 8, 7, 1, 2, 6, 10, 5, 6, 9, 6, 2, 4, 7])
    >>> study = generalizability(ratings, {"subject": np.arange(24) // 4, "judge": np.arange(24) % 4})
    >>> round(study.reliability(), 2), round(study.reliability(absolute=True), 2), study.needed("judge", 0.95)
    (0.91, 0.62, 8)
    """
    if len(levels) > MOST_FACETS or _REPEAT in levels:
        raise ValueError(f"a study takes at most {MOST_FACETS} facets, and none may be named {_REPEAT!r}")
    design = _Design(levels, len(score))
    subject = (next(iter(levels)),)
    subjects = design.cells(subject)
    if not 1 < len(subjects.size) < len(score):
        raise ValueError("a generalizability study needs two subjects, and two scores of one of them")
    effects = _effects(design, tuple(levels), len(score))
    estimates = _henderson(design, effects, score - score.mean())
    count = len(subjects.size)
    weight = 1 / subjects.size[subjects.of_score].astype(np.float64)
    components = []
    for effect, estimate in zip(effects, estimates, strict=True):
        cells = design.cells(effect)
        left = design.overlap(subject, effect, power=2) / count
        common = ((np.bincount(cells.of_score, weight) / count) ** 2).sum()
        relative = max(float(left - common), 0.0) * count / (count - 1)
        residual = len(cells.size) == len(score)
        within = design.nests(effect, subject)
        components.append(Component(effect, float(estimate), residual, within, left, relative))
    sizes = {name: count / design.overlap(subject, (name,), power=2) for name in list(levels)[1:]}
    return GeneralizabilityStudy(
        components, sizes | {_REPEAT: len(score) / len(design.cells(tuple(levels)).size)}
    )


def _effects(design: _Design, names: tuple[str, ...], scores: int) -> list[tuple[str, ...]]:
    """Main effects, interactions and the residual. Of those that group the scores alike, the simplest."""
    highest = len(names) if len(names) <= _ALL_INTERACTIONS_UP_TO else _HIGHEST_ORDER
    candidates = [facets for order in range(1, highest + 1) for facets in combinations(names, order)]
    effects: list[tuple[str, ...]] = []
    for facets in candidates:
        alike = (
            each for each in [(), *effects] if len(design.cells(each).size) == len(design.cells(facets).size)
        )
        if not any(design.nests(facets, each) for each in alike):
            effects.append(facets)
    if all(len(design.cells(each).size) < scores for each in effects):
        effects.append(names if len(design.cells(names).size) == scores else (*names, _REPEAT))
    return effects


def _henderson(design: _Design, effects: list[tuple[str, ...]], centred: Array) -> Array:
    """Solves E[sum_g total_g^2 / n_g] = sum_e variance_e (overlap(g, e) - overlap((), e)) for all g."""
    groupings = [design.cells(each) for each in effects]
    squares = np.array(
        [(np.bincount(cells.of_score, centred) ** 2 / cells.size).sum() for cells in groupings]
    )
    overlaps = np.array([[design.overlap(each, effect) for effect in effects] for each in [(), *effects]])
    return np.asarray(np.linalg.lstsq(overlaps[1:] - overlaps[0], squares, rcond=1e-11)[0])
