"""The statistics of a sample of subjects, and how far those of two samples lie apart."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ogive.models.compiled import Array
from ogive.models.item_curve import logistic
from ogive.models.scoring import PredictionScore

from .log import SequenceLog

LONGEST_STREAK = 15  # longer ones count as this
_CORRELATED_ITEMS = 60  # the most answered
_FEWEST = 5  # answers behind an item's mean or a correlation
_STAGES = 12
_FOLDS = 5


class SampleStatistics(NamedTuple):
    scores: Array  # (subjects,) mean shares
    item_means: Array  # (items,) NaN with few answers
    correlations: Array  # of first answers, for each pair of the most answered items
    stages: Array  # the first position of each stage of the learning curve
    curve: Array  # the mean share in each stage
    streaks: Array  # (wrong or right, LONGEST_STREAK): the share of all answers that lie in such a streak
    features: Array  # (subjects, k), what the classifier sees


class Gaps(NamedTuple):
    """NaN where the samples are too thin to say."""

    scores: float  # the Kolmogorov-Smirnov distance
    item_means: float  # the root mean square difference, as are the next two
    item_correlations: float
    learning_curve: float
    streaks: float  # the total variation distance
    classifier: float  # the cross-validated AUC: 0.5 if it cannot tell the samples apart


def sample_statistics(logs: Sequence[SequenceLog], like: SequenceLog) -> list[SampleStatistics]:
    """`like` chooses the items to correlate and the stages, so that they are the same for all."""
    common = np.argsort(-np.bincount(like.item, minlength=like.items), kind="stable")[:_CORRELATED_ITEMS]
    stages = np.unique(np.geomspace(1, np.quantile(like.position, 0.9) + 1, _STAGES).astype(np.int64)) - 1
    return [_statistics_of(log, common, stages) for log in logs]


def _statistics_of(log: SequenceLog, common: Array, stages: Array) -> SampleStatistics:
    right = log.share >= 0.5
    starts = np.flatnonzero((log.position == 0) | (right != np.roll(right, 1)))
    lengths = np.diff(starts, append=len(right))
    streak = np.repeat(lengths, lengths)
    streaks = np.bincount(
        right * LONGEST_STREAK + np.minimum(streak, LONGEST_STREAK) - 1, minlength=2 * LONGEST_STREAK
    )
    return SampleStatistics(
        log.mean_by_subject(log.share),
        _means(log.item, log.share, log.items),
        _correlations(log, common),
        stages,
        _means(np.searchsorted(stages, log.position, "right") - 1, log.share, len(stages)),
        streaks.reshape(2, -1) / len(right),
        _features(log, streak, right),
    )


def _means(cells: Array, values: Array, size: int) -> Array:
    counts = np.bincount(cells, minlength=size)
    return np.bincount(cells, values, size) / np.where(counts < _FEWEST, np.nan, counts)


def _correlations(log: SequenceLog, common: Array) -> Array:
    column = np.full(log.items, -1)
    column[common] = np.arange(len(common))
    rows = (column[log.item] >= 0) & (log.earlier(log.item) == 0)
    seen, shares = np.zeros((2, log.subjects, len(common)))
    place = log.subject[rows], column[log.item[rows]]
    seen[place] = 1
    shares[place] = log.share[rows]
    both = seen.T @ seen
    both[both < _FEWEST] = np.nan
    mean = shares.T @ seen / both
    variance = np.square(shares).T @ seen / both - mean**2
    variance[variance < 1e-9] = np.nan
    correlations = (shares.T @ shares / both - mean * mean.T) / np.sqrt(variance * variance.T)
    return np.asarray(correlations[np.triu_indices(len(common), 1)])


def _features(log: SequenceLog, streak: Array, right: Array) -> Array:
    """A subject's level, trend, persistence, streaks, first and last answers, and the number of them."""
    level = log.mean_by_subject(log.share)
    residual = log.share - level[log.subject]
    progress = (log.position + 0.5) / log.lengths[log.subject] - 0.5
    by_row = [
        residual**2,
        residual * progress,
        residual * np.roll(residual, 1) * (log.position > 0),
        np.log(streak) * right,
        np.log(streak) * ~right,
    ]
    ends = log.lengths.cumsum()
    first = log.share[ends - log.lengths]
    last = log.share[ends - 1]
    return np.column_stack([level, *map(log.mean_by_subject, by_row), first, last, np.log(log.lengths)])


def gaps_between(one: SampleStatistics, other: SampleStatistics, random: Generator) -> Gaps:
    scores = np.r_[one.scores, other.scores].round(9)
    below = [
        np.searchsorted(np.sort(each.scores.round(9)), scores, "right") / len(each.scores)
        for each in (one, other)
    ]
    return Gaps(
        float(np.abs(below[0] - below[1]).max()),
        _distance(one.item_means, other.item_means),
        _distance(one.correlations, other.correlations),
        _distance(one.curve, other.curve),
        float(np.abs(one.streaks - other.streaks).sum() / 2),
        _classifier_auc(one.features, other.features, random),
    )


def _distance(one: Array, other: Array) -> float:
    squares = np.square(one - other)[np.isfinite(one - other)]
    return float(np.sqrt(squares.mean())) if len(squares) else np.nan


def _classifier_auc(one: Array, other: Array, random: Generator) -> float:
    """A ridge classifier on the features and their products, with as many of each sample in every fold."""
    features = np.vstack([one, other])
    is_other = np.repeat([0, 1], [len(one), len(other)])
    standard = ((features - features.mean(axis=0)) / (features.std(axis=0) + 1e-9)).clip(-3, 3)
    left, right = np.triu_indices(features.shape[1])
    design = np.hstack([standard, standard[:, left] * standard[:, right] / 2])
    design -= design.mean(axis=0)
    folds = np.r_[random.permutation(len(one)), random.permutation(len(other))] % _FOLDS
    score = PredictionScore()
    for fold in range(_FOLDS):
        known = design[folds != fold]
        labels = is_other[folds != fold]
        weights = np.linalg.solve(
            known.T @ known + 30 * np.eye(design.shape[1]), known.T @ (labels - labels.mean())
        )
        score.add(logistic(2 * design[folds == fold] @ weights), is_other[folds == fold])
    return np.nan if score.auc is None else score.auc
