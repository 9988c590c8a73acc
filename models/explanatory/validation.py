"""Predicts one parameter of new items, after checking the method on calibrated items that it has not seen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ogive.models.compiled import Array

from .design import Block
from .regression import NoisyEstimates, regress

FEWEST_ITEMS = 10
MAX_FITTED_ITEMS = 10_000

_FOLDS = 5
_FARTHEST = 5.0  # robust standard deviations; b runs off where an item's slope is near zero
_Z90 = 1.644854


class HeldOut(NamedTuple):
    """Predictions of calibrated items, each made without it, against their estimates."""

    items: int
    correlation: float  # NaN if no feature was ever used
    error: float  # the root mean square
    plain_error: float  # without features
    coverage: float  # of 90% intervals, with the standard errors added and before any widening
    gain: float  # in log density over the plain prior, for each item


class ParameterPrediction(NamedTuple):
    mean: Array
    sd: Array
    features: list[str]  # the blocks that were used; none for the plain prior
    held_out: HeldOut


def predict(
    blocks: Sequence[Block],
    values: Array,
    errors: Array,
    wanted: Array,
    *,
    plain_variance: float = 1.0,
    groups: Array | None = None,
) -> ParameterPrediction:
    """Predicts the rows `wanted` from the items with finite `values`, whose standard errors are `errors`.

    Features are used only if they beat the plain prior on held-out items, and the standard deviations are
    widened if those items show them to be too narrow. Items of one of the `groups` are held out together.

    >>> from .design import numbers
    >>> steps = np.arange(60.0) % 6
    >>> b = np.r_[steps[:-1] / 2 + np.random.default_rng(0).normal(0, 0.3, 59), np.nan]
    >>> found = predict([numbers("steps", steps)], b, np.full(60, 0.1), np.array([59]))
    >>> found.features, found.mean.round(1), found.sd.round(1)
    (['steps'], array([2.5]), array([0.3]))
    """
    random = np.random.default_rng(0)
    rows = np.sort(random.permutation(np.flatnonzero(np.isfinite(values)))[:MAX_FITTED_ITEMS])
    known = NoisyEstimates(rows, _pulled_in(values[rows]), np.square(errors[rows]))
    group = np.unique(rows if groups is None else groups[rows], return_inverse=True)[1]
    if len(rows) < FEWEST_ITEMS or group.max() == 0:
        raise ValueError(f"a prediction needs {FEWEST_ITEMS} calibrated items, in more than one group")
    folds = random.permutation(group.max() + 1)[group] % _FOLDS

    plain, explained = (_held_out(each, known, folds, plain_variance) for each in ([], blocks))
    gain = _log_density(known, *explained) - _log_density(known, *plain)
    fit = regress(blocks if gain > 0 else [], known, plain_variance)
    mean, variance = fit.predict(wanted)
    checked = explained if fit.blocks else plain
    squares = np.square(known.values - checked[0]) / (checked[1] + known.errors)
    held_out = HeldOut(
        len(rows),
        np.nan
        if np.allclose(explained[0], plain[0], atol=0.01)
        else float(np.corrcoef(known.values, explained[0])[0, 1]),
        float(np.sqrt(np.mean(np.square(known.values - explained[0])))),
        float(np.sqrt(np.mean(np.square(known.values - plain[0])))),
        float(np.mean(squares < _Z90**2)),
        gain,
    )
    return ParameterPrediction(
        mean,
        np.sqrt(variance * max(squares.mean(), 1)),
        [block.name for block in fit.blocks],
        held_out,
    )


def _pulled_in(values: Array) -> Array:
    if len(values) == 0:
        return values
    low, middle, high = np.quantile(values, [0.1, 0.5, 0.9])
    reach = _FARTHEST * (high - low) / 2.56 or np.inf
    return np.asarray(values.clip(middle - reach, middle + reach))


def _held_out(
    blocks: Sequence[Block], known: NoisyEstimates, folds: Array, plain_variance: float
) -> tuple[Array, Array]:
    mean, variance = np.empty((2, len(folds)))
    for fold in np.unique(folds):
        fit = regress(blocks, known.subset(folds != fold), plain_variance)
        mean[folds == fold], variance[folds == fold] = fit.predict(known.rows[folds == fold])
    return mean, variance


def _log_density(known: NoisyEstimates, mean: Array, variance: Array) -> float:
    total = variance + known.errors
    return float(-np.mean(np.square(known.values - mean) / total + np.log(total)) / 2)
