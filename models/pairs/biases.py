"""Which of the judges' biases a table can reveal, and their terms in the logit.

A bias is a mean over judges, plus a deviation for each judge. The deviations sum to zero and are shrunk by a
spread that is learned, so that an annotator with seven grades gets no wild estimate.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import solve
from scipy.sparse import csr_array, hstack

from ogive.models.compiled import Array

from .games import GameDesign, Games

Kind = Literal["position", "leniency", "length"]
Obstacle = Literal["sorted_by_outcome", "fixed_sides", "fixed_lengths"]

MEAN_SD = 1.0  # the prior of a mean bias, in logits
USUAL_SPREAD = 0.5  # between judges; it counts as one judge
_PINNED = 1e6  # the precision that holds a sum at zero
_LEAST_SHARE = 0.01  # of a covariate, that must be free of who played whom
_MOST_DOUBLINGS = 3.0  # so that an empty answer has no great leverage


class Bias(NamedTuple):
    """In logits. `judge` is None for the mean over judges."""

    kind: Kind
    judge: int | None
    value: float
    se: float


@dataclass
class BiasTerm:
    """The coefficients of one kind of bias: the mean, and then a deviation for each of `judges`."""

    kind: Kind
    judges: Array
    share: Array  # of a game, that each judge's grades count for on average
    design: csr_array  # (rows, 1 + judges)
    spread: float = USUAL_SPREAD

    def precision(self, power: int = 1) -> Array:
        """A linked grade is whole evidence about its own judge, so the prior is discounted like the grades.

        The variance of the prior's gradient then has that discount to the power of 2.
        """
        precision = np.diag([MEAN_SD**-2, *self.share**power / self.spread**2])
        precision[1:, 1:] += _PINNED / max(len(self.judges), 1)
        return precision

    def learn_spread(self, values: Array, variances: Array) -> float:
        """MacKay's update, spread^2 = sum of squares / well-determined deviations. Returns the change."""
        determined = max(len(self.judges) - 1 - variances[1:] @ self.share / self.spread**2, 0)
        before = self.spread
        self.spread = float(np.sqrt((values[1:] @ values[1:] + USUAL_SPREAD**2) / (determined + 1)))
        return abs(self.spread - before)

    def biases(self, values: Array, covariance: Array) -> list[Bias]:
        mean = Bias(self.kind, None, float(values[0]), float(np.sqrt(covariance[0, 0])))
        variances = np.diag(covariance)[1:]
        if self.kind == "leniency":
            values = values[1:]
            found = []
        else:
            values = values[1:] + mean.value
            found = [mean]
            variances = variances + covariance[0, 0] + 2 * covariance[0, 1:]
        each = zip(self.judges.tolist(), values.tolist(), np.sqrt(variances).tolist(), strict=True)
        return found + [Bias(self.kind, *judge) for judge in each]


def bias_terms(games: Games) -> tuple[list[BiasTerm], list[Obstacle]]:
    """The terms that these games identify, and what stands in the way of the others."""
    terms: list[BiasTerm] = []
    obstacles: list[Obstacle] = []
    if games.judge is not None and (is_judged := games.judge >= 0).any():
        listed_first = is_judged.astype(float)
        scores = games.score[is_judged]
        if scores.min() >= 0.5 or scores.max() <= 0.5:
            obstacles.append("sorted_by_outcome")
        elif _sides_change(games, is_judged) and _is_free(games, listed_first):
            terms.append(_term("position", games, listed_first))
        else:
            # The mean is lost in the abilities, but how the judges differ from it is not.
            obstacles.append("fixed_sides")
            if len((term := _term("leniency", games, listed_first)).judges):
                terms.append(term)
    if games.doublings is not None:
        longer = np.clip(games.doublings, -_MOST_DOUBLINGS, _MOST_DOUBLINGS)
        if _is_free(games, longer):
            terms.append(_term("length", games, longer))
        else:
            obstacles.append("fixed_lengths")
    return terms, obstacles


def _term(kind: Kind, games: Games, covariate: Array) -> BiasTerm:
    judge = np.full(len(covariate), -1) if games.judge is None else games.judge
    rows = np.flatnonzero((judge >= 0) & (covariate != 0))
    judges, column = np.unique(judge[rows], return_inverse=True)
    mean = csr_array(covariate[:, None] * (kind != "leniency"))
    if len(judges) < 2:
        return BiasTerm(kind, judges[:0], np.ones(0), mean)
    deviations = csr_array((covariate[rows], (rows, column)), (len(covariate), len(judges)))
    share = np.bincount(column, games.share[rows]) / np.bincount(column)
    return BiasTerm(kind, judges, share, hstack([mean, deviations], "csr"))


def _sides_change(games: Games, rows: Array) -> bool:
    """False for runs against baselines, even where a game between two baselines closes a triangle."""
    first = games.first[rows]
    second = games.second[rows]
    as_first, as_second = (np.bincount(side, minlength=games.parties) for side in (first, second))
    rarer_side = np.minimum(as_first, as_second) / np.maximum(as_first + as_second, 1)
    return bool(np.minimum(rarer_side[first], rarer_side[second]).mean() >= _LEAST_SHARE)


def _is_free(games: Games, covariate: Array) -> bool:
    """Whether enough of a covariate is left when differences between parties have explained all they can."""
    design = GameDesign(games)
    explained = design.totals(covariate)
    meetings = design.gram((covariate != 0).astype(float)) + 1e-6 * np.eye(games.parties)
    total = covariate @ covariate
    return bool(total - explained @ solve(meetings, explained, assume_a="pos") > _LEAST_SHARE * total)
