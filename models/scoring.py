"""How well probabilities predicted right and wrong answers: log loss, AUC and calibration error."""

import numpy as np

from .compiled import Array

CALIBRATION_BINS = 10
_BINS = 1 << 13
_LEAST_CHANCE = 1e-12


def log_losses(expected: Array, score: Array) -> Array:
    """-y log p - (1 - y) log(1 - p), which is least at the true mean for partial credit too."""
    right = np.maximum(expected, _LEAST_CHANCE)
    wrong = np.maximum(1 - expected, _LEAST_CHANCE)
    return np.asarray(-(score * np.log(right) + (1 - score) * np.log(wrong)))


def bin_of(expected: Array, bins: int) -> Array:
    return np.asarray(np.minimum((expected * bins).astype(np.int64), bins - 1))


def area_under_roc(wrong: Array, right: Array) -> Array:
    """The chance that a right answer outranks a wrong one, a tie counting half. NaN if either is absent.

    The last axis counts answers by rising prediction.
    """
    pairs = wrong.sum(axis=-1) * right.sum(axis=-1)
    ordered = np.vecdot(right, wrong.cumsum(axis=-1) - wrong / 2)
    return np.asarray(ordered / np.where(pairs > 0, pairs, np.nan))


def calibration_error(surprises: Array, responses: Array | int) -> Array:
    """The last axis has the sum of score less prediction in each of `CALIBRATION_BINS`."""
    return np.asarray(np.abs(surprises).sum(axis=-1) / responses)


class PredictionScore:
    """AUC and log loss in constant memory. Predictions that fall in one of 8,192 bins count as ties.

    >>> score = PredictionScore()
    >>> score.add(np.array([0.9, 0.6, 0.4, 0.3]), np.array([1, 0, 1, 0]))
    >>> score.auc
    0.75
    """

    def __init__(self) -> None:
        self._counts: Array | int = 0
        self._recent = bytearray()  # cells not counted yet, so that a small scale needs no table
        self._total = 0
        self._loss = 0.0

    def add(self, expected: Array, right: Array) -> None:
        score = right.astype(np.int64)
        self._recent += (score * _BINS + bin_of(expected, _BINS)).astype(np.uint16).tobytes()
        self._total += len(score)
        self._loss += float(log_losses(expected, score).sum())
        if len(self._recent) > 16 * _BINS:
            self._counts = self._table()
            self._recent = bytearray()

    def _table(self) -> Array:
        return self._counts + np.bincount(np.frombuffer(self._recent, np.uint16), minlength=2 * _BINS)

    def __len__(self) -> int:
        return self._total

    @property
    def auc(self) -> float | None:
        area = float(area_under_roc(*self._table().reshape(2, _BINS).astype(np.float64)))
        return None if np.isnan(area) else area

    @property
    def log_loss(self) -> float:
        return self._loss / len(self)
