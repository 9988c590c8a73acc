"""How many abilities a test measures: parallel analysis of what one ability leaves unexplained."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from ogive.models.compiled import Array

from .curves import FittedCurves
from .scores import Scores, most_answered

FEWEST_SUBJECTS = 10
FEWEST_ITEMS = 5
MOST_COUNTED = 10
_SHORT_SIDE = 300
_CELLS = 1_000_000
_DRAWS = 5
_MARGIN = 1.1  # no real test is exactly one-dimensional, and enough subjects would always show it


class Dimensions(NamedTuple):
    found: int  # at most `MOST_COUNTED`
    eigenvalues: Array  # of the residuals, as shares of their variance
    by_chance: Array  # what each must exceed to count
    items: Array  # those that were looked at
    contrast: Array  # their loadings on the strongest further dimension


def count_dimensions(scores: Scores, curves: FittedCurves) -> Dimensions | None:
    """Compares the eigenvalues with those of the same residuals under random signs.

    Signs destroy what items share, and keep the gaps and the size of every residual. A large table is
    represented by its most answered items and its busiest subjects.
    """
    most_items = _SHORT_SIDE if scores.subjects > _SHORT_SIDE else _CELLS // scores.subjects
    items = most_answered(scores.counts * (scores.varied & (scores.counts >= FEWEST_SUBJECTS)), most_items)
    if len(items) < FEWEST_ITEMS:
        return None
    p = curves.expected(scores)
    root = np.sqrt(scores.weight)
    answers = np.bincount(scores.matrix(p)[:, items].indices)
    subjects = most_answered(answers * (answers > 1), _CELLS // len(items))
    if len(subjects) < FEWEST_SUBJECTS:
        return None

    def table(per_score: Array) -> Array:
        return np.asarray(scores.matrix(per_score.astype(np.float32))[:, items].tocsr()[subjects].toarray())

    residual = table(root * (scores.score - p))
    sd = np.sqrt(table(p * (1 - p)).mean(axis=0) + 1e-3)
    residual /= sd
    # The way in which a subject's residuals move with its ability. Fitting has drained that direction.
    along = table(root * p * (1 - p) * scores.repeat_by_item(curves.slope)) / sd
    along /= np.linalg.norm(along, axis=1, keepdims=True) + 1e-20
    counted = min(MOST_COUNTED - 1, (min(residual.shape) - 1) // 2)
    shares, contrast = _spectrum(residual, along, counted)
    random = np.random.default_rng(0)
    signs = (2 * random.integers(2, size=residual.shape, dtype=np.int8) - 1 for _ in range(_DRAWS))
    by_chance = np.max([_spectrum(residual * sign, along, counted)[0] for sign in signs], axis=0)
    by_chance *= _MARGIN * len(subjects) / (len(subjects) - 2)  # each item's curve took two subjects' worth
    return Dimensions(1 + int(np.cumprod(shares > by_chance).sum()), shares, by_chance, items, contrast)


def _spectrum(residual: Array, along: Array, count: int) -> tuple[Array, Array]:
    """The largest eigenvalues as shares of their sum, and the items' loadings on the first."""
    residual = residual - along * np.einsum("si,si->s", residual, along)[:, None]
    for axis in 1, 0:  # or one erratic subject or item would be a dimension
        length = np.linalg.norm(residual, axis=axis, keepdims=True)
        residual /= length + 0.1 * length.mean() + 1e-20
    wide = len(residual) < residual.shape[1]
    gram = residual @ residual.T if wide else residual.T @ residual
    values, vectors = eigh(gram, subset_by_index=(len(gram) - count, len(gram) - 1))
    loadings = vectors[:, -1] @ residual if wide else vectors[:, -1] * np.sqrt(abs(values[-1]))
    return values[::-1] / (gram.trace() + 1e-20), loadings
