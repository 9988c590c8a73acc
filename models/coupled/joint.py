"""The joint posterior of all parties, given a set of changes, and the evidence for one change more.

Each party is a level plus the changes that it takes part in. A change is a size times a shape over the bins,
a step or a ramp from 0 to 1. All of it is linear and Gaussian, so the posterior keeps every covariance.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from ogive.models.compiled import Array

from .frame import JointSystem
from .verdicts import INTERACTION, JUDGE, SUBJECT, TUTOR

_CHANGE_VARIANCE = 0.5
_LEAST_DISPERSION = 0.5  # readings of unknown items are given half their weight
_MARGIN, _TRUSTED_RESPONSES = 1.25, 4000.0
_ITEM_AFFINITY_VARIANCE = 1.0  # of how much better than usual a subject does on one item


class JointChange(NamedTuple):
    members: Array  # the parties that move together
    log_odds: float
    shape: Array  # (bins,): the posterior mean over shapes
    shape_variance: Array  # and the variance
    size: float
    variance: float


def _scatter(weights: Array, residuals: Array) -> Array:
    """How many times more than its weights allow each party's residuals vary from one bin to the next.

    Differences pass over a change that is not yet fitted. A party shares the others' figure, unless its own
    is higher by more than chance.
    """
    count, is_there = len(weights), weights > 1
    parties, weights = is_there.nonzero()[0], weights[is_there]
    squares = np.diff(residuals[is_there] / weights) ** 2 / (1 / weights[1:] + 1 / weights[:-1])
    is_own = parties[1:] == parties[:-1]
    parties, squares = parties[1:][is_own], squares[is_own]
    pooled, samples = (squares.sum() + 10) / (len(squares) + 10), np.bincount(parties, minlength=count) + 1
    own = np.bincount(parties, np.minimum(squares, 12 * pooled), count) / samples
    return np.asarray(np.maximum(pooled, own - pooled * np.sqrt(3 / samples)))


def _trusted(dispersion: float, responses: float) -> float:
    """One below 1 sharpens every test, so it counts in part, and only once erratic parties have shown."""
    spared = 1 - np.clip(_MARGIN * dispersion, _LEAST_DISPERSION, 1)
    return float(max(dispersion, 1 - spared * responses / (responses + _TRUSTED_RESPONSES)))


def _moves(frame: JointSystem, changes: list[JointChange]) -> tuple[sparse.csr_array, Array]:
    """The changes as columns, with their prior variances. A judge's interactions may change with it."""
    design = frame.design
    moves = [(change.members, change.shape, _CHANGE_VARIANCE) for change in changes]
    for change in changes:
        if design.roles[party := change.members[0]] == JUDGE:
            interactions = np.flatnonzero((design.roles == INTERACTION) & (design.keys == design.keys[party]))
            moves += [
                (interaction, change.shape, 2 * frame.interaction_variance)
                for interaction in interactions[:, None]
            ]
    bins = design.shape[1]
    rows = [(members[:, None] * bins + np.arange(bins)).ravel() for members, _, _ in moves]
    values = [np.tile(shape, len(members)) for members, shape, _ in moves]
    entries = (
        np.concatenate([[], *values]),
        np.concatenate([np.zeros(0, int), *rows]),
        np.cumsum([0, *map(len, rows)]),
    )
    return sparse.csr_array(entries, (len(moves), len(design.moments))), np.array([move[2] for move in moves])


class JointFit:
    """The posterior of the levels and of the changes' sizes."""

    def __init__(self, frame: JointSystem, changes: list[JointChange]) -> None:
        self.frame, self.changes = frame, changes
        design, first = frame.design, frame.levels.shape[1]
        moves, move_variances = _moves(frame, changes)
        pressed = moves @ design.gram
        self._moves, cross = moves.T.tocsr(), (pressed @ frame.levels).toarray()
        gram = np.block([[frame.level_gram, cross.T], [cross, (pressed @ self._moves).toarray()]])
        moments = np.concatenate([frame.levels.T @ design.moments, moves @ design.moments])
        prior = linalg.block_diag(frame.level_precision, np.diag(1 / move_variances))

        self._inverse = linalg.cho_solve(
            linalg.cho_factor(gram + prior), np.eye(len(moments)), check_finite=False
        )
        self.means = self._inverse @ moments
        fitted = frame.levels @ self.means[:first] + self._moves @ self.means[first:]
        self.curves = fitted.reshape(design.shape)
        self.residuals = (design.moments - design.gram @ fitted).reshape(design.shape)

        misfit = design.squares - 2 * self.means @ moments + self.means @ gram @ self.means
        freedom = max(design.rows - float((self._inverse * gram).sum()), 0)
        self.dispersions = self._dispersions(_trusted((misfit + 20) / (freedom + 20), design.counts.sum()))
        self._sizes = slice(first, first + len(changes))
        widths = np.sqrt(np.append(self.dispersions, [self.dispersions[each.members[0]] for each in changes]))
        reported = np.r_[: design.shape[0], self._sizes]
        # Of the parties' levels, and then of the changes' sizes.
        self.covariance = self._inverse[np.ix_(reported, reported)] * np.outer(widths, widths)
        self.sizes, self.size_variances = self.means[self._sizes], np.diag(self.covariance)[design.shape[0] :]

    def _dispersions(self, of_cells: float) -> Array:
        """Data seldom scatter as their weights say, and evidence is scaled by as much."""
        design = self.frame.design
        dispersions = np.full(design.shape[0], of_cells)
        dispersions[design.roles == SUBJECT] *= 1 + 2 * _ITEM_AFFINITY_VARIANCE * design.clumping
        for role in (SUBJECT, JUDGE, TUTOR):
            own = design.roles == role
            dispersions[own] = np.maximum(
                dispersions[own], _scatter(design.weights[own], self.residuals[own])
            )
        return dispersions

    def evidence(self, members: Array, shapes: Array) -> tuple[Array, Array]:
        """The score and the information for a change of each shape, with all else free to adjust."""
        rows, own, with_levels = self.frame.block(members)
        cross = np.hstack([with_levels, (rows @ self._moves).toarray()])
        used = np.flatnonzero(cross.any(axis=0))
        left = own - cross[:, used] @ self._inverse[np.ix_(used, used)] @ cross[:, used].T
        information = np.maximum(((left @ shapes) * shapes).sum(axis=0), 0)
        dispersion = self.dispersions[members].mean()
        # What shakes a judge's grades shakes every subject alike.
        if len(members) > 1 and (judges := self.frame.design.roles == JUDGE).any():
            dispersion = max(dispersion, self.dispersions[judges].mean())
        return self.residuals[members].sum(axis=0) @ shapes / dispersion, information / dispersion

    def try_change(self, members: Array, log_prior: float) -> JointChange:
        """One more change by these parties, averaged over its shapes."""
        shapes, log_masses = self.frame.shapes
        score, information = self.evidence(members, shapes)
        variances = 1 / (information + 1 / _CHANGE_VARIANCE)
        log_odds = log_masses + 0.5 * (np.log(variances / _CHANGE_VARIANCE) + score**2 * variances)
        weights = np.exp(log_odds - log_odds.max())
        total = float(log_prior + log_odds.max() + np.log(weights.sum()))
        weights /= weights.sum()
        # A ramp that is still rising is scaled to how far it has come.
        reached = np.maximum(shapes[-1], 1e-9)
        units, sizes = shapes / reached, score * variances * reached
        shape = units @ weights
        shape_variance = np.maximum(units**2 @ weights - shape**2, 0)
        return JointChange(
            members,
            total,
            shape,
            shape_variance,
            float(weights @ sizes),
            float(weights @ (variances * reached**2)),
        )

    @property
    def _columns(self) -> Array:
        """(changes, parties, bins)"""
        columns = np.zeros((len(self.changes), *self.frame.design.shape))
        for column, change in zip(columns, self.changes, strict=True):
            column[change.members] = change.shape
        return columns

    def variances(self) -> Array:
        """(parties, bins)"""
        parties, covariance, columns = self.frame.design.shape[0], self.covariance, self._columns
        with_changes = np.einsum("pk,kpt->pt", covariance[:parties, parties:], columns)
        total = np.diag(covariance)[:parties, None] + 2 * with_changes
        total += (np.tensordot(covariance[parties:, parties:], columns, 1) * columns).sum(axis=0)
        for change, size in zip(self.changes, self.sizes, strict=True):
            total[change.members] += size**2 * change.shape_variance
        return np.asarray(total)

    def covariance_at(self, parties: Array, bins: Array) -> Array:
        """Between some parties, each in a bin of its own."""
        loadings = np.zeros((len(parties), len(self.covariance)))
        loadings[np.arange(len(parties)), parties] = 1
        loadings[:, self.frame.design.shape[0] :] = self._columns[:, parties, bins].T
        return np.asarray(loadings @ self.covariance @ loadings.T)
