"""Compares a run with earlier runs of the same items, item by item.

With d the new score less the item's mean over k earlier runs, z = Σ d / √V. V is the variance of Σ d if the
runs of each item were exchangeable. For one earlier run of right and wrong answers this is McNemar's test,
and each further run makes it more sensitive. Repeated samples of an item in one run enter as their mean.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ogive.models.item_curve import logistic, success_given, success_slope

Vector = NDArray[Any]


class Earlier(NamedTuple):
    """For each item, its scores in earlier runs, as shares from 0 to 1."""

    mean: Vector
    runs: Vector
    squares: Vector  # the sum of squared deviations from `mean`

    @classmethod
    def of_one_run(cls, scores: Vector) -> "Earlier":
        return cls(scores, np.ones(len(scores)), np.zeros(len(scores)))

    def of_items(self, which: Vector) -> "Earlier":
        return Earlier(self.mean[which], self.runs[which], self.squares[which])


class PairedChange(NamedTuple):
    items: int
    before: float  # the mean score
    change: float
    se: float
    z: float
    p_value: float  # one-sided, in the direction of the change


def paired_change(earlier: Earlier, scores: Vector) -> PairedChange:
    """Takes at least one item.

    >>> old, new = np.repeat([1.0, 0.0, 1.0], [12, 4, 84]), np.repeat([0.0, 1.0, 1.0], [12, 4, 84])
    >>> paired_change(Earlier.of_one_run(old), new).z  # (4 - 12) / √(4 + 12)
    -2.0
    """
    moves = scores - earlier.mean
    runs = earlier.runs
    items = len(scores)
    total = float(moves.sum())
    exchangeable = float((earlier.squares * (runs + 1) / runs**2 + moves**2 / runs).sum())
    # A new model may flip far more answers than reruns of the old did. The flips against the trend show it.
    against = 2 * float((moves[moves * total < 0] ** 2).sum())
    variance = max(exchangeable, against)
    # As in Agresti and Min's interval, one more flip keeps a few flips from looking certain.
    spread = float(((moves - total / items) ** 2).sum() + np.abs(moves).max() ** 2) or 1.0
    z = total / math.sqrt(variance) if variance else 0.0
    # The normal tail is too thin for a handful of moves, which all go one way this often by chance.
    least = min(float(np.prod(1 / (runs[moves != 0] + 1))), 0.5)
    p_value = max(math.erfc(abs(z) / math.sqrt(2)) / 2, least)
    return PairedChange(
        items, float(earlier.mean.mean()), total / items, math.sqrt(spread) / items, z, p_value
    )


def run_levels(
    run: Vector, scores: Vector, a: Vector, b: Vector, guess: Vector, slip: Vector
) -> tuple[Vector, Vector]:
    """For each run, the ability at which its expected total is its real one, and the information there.

    All arguments have one entry per result, and `run` numbers the runs from 0. The order does not matter.

    >>> run_levels(np.zeros(4, int), np.array([1, 1, 1, 0]), np.ones(4), *np.zeros((3, 4)))[0].round(1)
    array([1.1])
    """
    levels = np.zeros(run.max() + 1)
    for _ in range(30):
        known = logistic(a * (levels[run] - b))
        right = success_given(known, guess, slip)
        rise = a * success_slope(known, guess, slip)
        # A slight pull to zero keeps a perfect run finite.
        move = (np.bincount(run, a * (scores - right)) - 0.03 * levels) / (np.bincount(run, a * rise) + 0.03)
        levels += np.clip(move, -1, 1)
        if np.abs(move).max() < 1e-4:
            break
    return levels, np.bincount(run, rise**2 / (right * (1 - right) + 1e-12)) + 0.03
