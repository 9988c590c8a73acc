"""Scores the predictions of several models on the same responses, with paired intervals.

Responses of one subject are not independent, so whole clusters of them are resampled, the same for every
model. A cluster is summed into a histogram first, which makes a resample one row of a matrix product.
"""

from typing import NamedTuple

import numpy as np

from ogive.models.compiled import Array
from ogive.models.likelihood import Z95
from ogive.models.scoring import CALIBRATION_BINS, area_under_roc, bin_of, calibration_error, log_losses

MEASURES = ("log_loss", "auc", "calibration_error")

_AUC_BINS = 2000  # predictions in one bin count as ties
_FEWEST_CLUSTERS = 20
_MOST_CLUSTERS = 200
_RESAMPLES = 1000


class Reliability(NamedTuple):
    """By bin of the prediction."""

    responses: Array
    expected: Array
    score: Array


def clusters_of(subject: Array) -> Array:
    """Groups of whole subjects. Where those are too few, blocks of each one's consecutive responses."""
    _, subject = np.unique(subject, return_inverse=True)
    if subject.max() + 1 >= _FEWEST_CLUSTERS:
        return np.asarray(subject % _MOST_CLUSTERS)
    rank = np.argsort(np.argsort(subject, kind="stable"))
    return np.asarray(rank * min(_FEWEST_CLUSTERS, len(subject)) // len(subject))


def resamples(clusters: Array, seed: int) -> Array:
    """(1 + resamples, clusters): how often each cluster counts. The first row is the data as they are."""
    count = int(clusters.max()) + 1
    drawn = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    return np.vstack([np.ones(count), drawn])


def measured(expected: Array, score: Array, clusters: Array, weights: Array) -> dict[str, Array]:
    """Each of `MEASURES` under each row of `weights`. A score y counts as y right and 1 - y wrong.

    >>> expected, score = np.array([[0.9, 0.6, 0.4, 0.3], [1, 0, 1, 0]])
    >>> found = measured(expected, score, clusters=np.zeros(4, int), weights=np.ones((1, 1)))
    >>> {name: round(values.item(), 3) for name, values in found.items()}
    {'log_loss': 0.574, 'auc': 0.75, 'calibration_error': 0.4}
    """

    def totals(values: Array, bins: int) -> Array:
        cells = clusters * bins + bin_of(expected, bins)
        return np.asarray(weights @ np.bincount(cells, values, weights.shape[1] * bins).reshape(-1, bins))

    right = totals(score, _AUC_BINS)
    wrong = totals(1 - score, _AUC_BINS)
    responses = (right + wrong).sum(axis=1)
    return {
        "log_loss": totals(log_losses(expected, score), 1)[:, 0] / responses,
        "auc": area_under_roc(wrong, right),
        "calibration_error": calibration_error(totals(score - expected, CALIBRATION_BINS), responses),
    }


def interval(draws: Array) -> tuple[float, float]:
    """95%, around the first draw and as wide as the others say."""
    others = draws[1:][np.isfinite(draws[1:])]
    half_width = Z95 * others.std() if len(others) else np.nan
    return float(draws[0] - half_width), float(draws[0] + half_width)


def ranked(losses: dict[str, Array], evidence: dict[str, float]) -> list[str]:
    """By log loss, but evidence settles first place among the models that are level with the lowest.

    A flexible model can imitate a simple one so well that only chance parts them on held-out responses.

    >>> losses = {"gp": np.array([0.50, 0.4, 0.6]), "walk": np.array([0.51, 0.5, 0.5])}
    >>> ranked(losses, {"gp": -108.0, "walk": -100.0}), ranked(losses, {"walk": -100.0})
    (['walk', 'gp'], ['gp', 'walk'])
    """
    order = sorted(losses, key=lambda name: losses[name][0])
    if order[0] in evidence:
        level = [
            name for name in order if name in evidence and interval(losses[name] - losses[order[0]])[0] <= 0
        ]
        order.insert(0, order.pop(order.index(max(level, key=evidence.__getitem__))))
    return order


def reliability(expected: Array, score: Array) -> Reliability:
    bins = bin_of(expected, CALIBRATION_BINS)
    responses = np.bincount(bins)
    used = responses > 0
    return Reliability(
        responses[used], *(np.bincount(bins, x)[used] / responses[used] for x in (expected, score))
    )


def log_evidence(expected: Array, score: Array, free_parameters: int) -> float:
    """The log marginal likelihood by the chain rule. Each fitted parameter costs ½ log n (Schwarz, 1978)."""
    return float(-log_losses(expected, score).sum() - free_parameters / 2 * np.log(len(score)))
