"""How well probabilities predicted right and wrong answers, in memory that does not follow their number."""

import numpy as np

from .compiled import Array

_BINS = 1 << 13


class PredictionScore:
    """AUC, with predictions that fall in one of 8,192 bins counted as ties, and log loss.

    >>> score = PredictionScore()
    >>> score.add(np.array([0.9, 0.6, 0.4, 0.3]), np.array([1, 0, 1, 0]))
    >>> score.auc
    0.75
    """

    def __init__(self) -> None:
        self._counts = np.zeros((2, _BINS), np.int64)
        self._loss = 0.0

    def add(self, expected: Array, right: Array) -> None:
        bins = np.minimum((expected * _BINS).astype(np.int64), _BINS - 1)
        np.add.at(self._counts, (right.astype(np.int64), bins), 1)
        self._loss -= float(np.log(np.maximum(np.where(right, expected, 1 - expected), 1e-12)).sum())

    def __len__(self) -> int:
        return int(self._counts.sum())

    @property
    def auc(self) -> float | None:
        wrong, right = self._counts.astype(np.float64)
        pairs = wrong.sum() * right.sum()
        return float(right @ (np.cumsum(wrong) - wrong / 2) / pairs) if pairs else None

    @property
    def log_loss(self) -> float:
        return self._loss / len(self)
