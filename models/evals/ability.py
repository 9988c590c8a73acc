"""One run's ability on a bank's scale, by quadrature. It needs no compiled kernel, so it starts at once."""

from typing import NamedTuple

import numpy as np

from ogive.models.bank import Bank
from ogive.models.dynamics.reruns import Vector
from ogive.models.item_curve import logistic, success_given

_REACH = 30.0
_NODES = 61
_TAIL_DEGREES = 4  # of the Student prior: a new model is often far from all that set the scale
_NEGLIGIBLE = 10.0  # in log density, below the peak
_NEARLY_CERTAIN = 1e-9


class Curves(NamedTuple):
    """Each item's expected score as a share: the mean over its cuts of P(right) at a (θ - cut).

    Slopes are known only for abilities in `known_range`. Beyond it every logit goes on at `outer_slope`.
    """

    a: Vector
    cuts: Vector  # (items, most cuts), padded with NaN
    guess: Vector
    slip: Vector
    known_range: tuple[float, float] = (-np.inf, np.inf)
    outer_slope: float = 0.0

    @classmethod
    def of(cls, bank: Bank) -> "Curves":
        cuts = bank.thresholds.copy() if bank.thresholds.size else np.full((len(bank), 1), np.nan)
        cuts[:, 0] = np.where(np.isnan(cuts[:, 0]), bank.b, cuts[:, 0])
        return cls(bank.a, cuts, np.nan_to_num(bank.guess), np.nan_to_num(bank.slip))

    def of_items(self, which: Vector) -> "Curves":
        return self._replace(
            a=self.a[which], cuts=self.cuts[which], guess=self.guess[which], slip=self.slip[which]
        )

    def at(self, thetas: Vector) -> Vector:
        """(thetas, items)"""
        thetas = thetas[:, None, None]
        within = thetas.clip(*self.known_range)
        passes = logistic(self.a[:, None] * (within - self.cuts) + self.outer_slope * (thetas - within))
        known = passes[..., 0] if self.cuts.shape[1] == 1 else np.nanmean(passes, axis=2)
        expected: Vector = success_given(known, self.guess, self.slip)
        return expected.clip(_NEARLY_CERTAIN, 1 - _NEARLY_CERTAIN)


class Ability(NamedTuple):
    theta: float
    se: float


def ability(curves: Curves, scores: Vector) -> Ability:
    """The posterior mean and sd, where a share s counts as s right and 1 - s wrong answers.

    >>> curves = Curves.of(Bank.of(["q"] * 400, b=1.0))
    >>> [round(value, 2) for value in ability(curves, np.full(400, 0.5))]
    [0.99, 0.1]
    """
    low, high = -_REACH, _REACH
    for _ in range(3):  # each pass spreads the nodes over what the last one left
        nodes, step = np.linspace(low, high, _NODES, retstep=True)
        expected = curves.at(nodes)
        log_density = np.log(expected) @ scores + np.log1p(-expected) @ (1 - scores)
        log_density -= (_TAIL_DEGREES + 1) / 2 * np.log1p(nodes**2 / _TAIL_DEGREES)
        likely = nodes[log_density > log_density.max() - _NEGLIGIBLE]
        if len(likely) > _NODES // 4:
            break
        low, high = likely[0] - step, likely[-1] + step
    weights = np.exp(log_density - log_density.max())
    theta = float(np.average(nodes, weights=weights))
    return Ability(theta, float(np.sqrt(np.average((nodes - theta) ** 2, weights=weights))))
