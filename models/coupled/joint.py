"""The joint posterior of all parties, given a set of changes, and the evidence for one change more.

Each party is a level plus the changes that it takes part in. A change is a size times a shape over the bins,
a step or a ramp from 0 to 1. All of it is linear and Gaussian, so the posterior keeps every covariance.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from ..compiled import Array
from .design import Cast, Design
from .verdicts import JUDGE, SUBJECT, UNNAMED

_LEVEL_VARIANCES = np.array([2.0, 0.5, 1.0, 0.06])  # by role; the last holds in each bin
_CHANGE_VARIANCE = 0.5
_PINNED = 1e6
_RAMPS = (0.0, 0.05, 0.1, 0.2, 0.4, 0.8)  # as shares of all responses so far
_RAMP_PRIOR = (0.6, 0.08, 0.08, 0.08, 0.08, 0.08)
_SETTLING_RESPONSES = 4000.0
_FIRST_RESPONSES = 200.0  # no change begins while the items and the judges' habits are still unknown


class Change(NamedTuple):
    members: Array  # the parties that move together
    log_odds: float
    shape: Array  # (bins,): the posterior mean over shapes
    doubt: Array  # and the variance
    size: float
    variance: float


@dataclass(frozen=True)
class Frame:
    """What stays the same while changes are tried."""

    design: Design
    cast: Cast

    @cached_property
    def is_fixed(self) -> Array:
        roles, keys = self.design.roles, self.design.keys
        is_anchor = (roles == SUBJECT) & np.isin(keys, list(self.cast.anchors))
        return np.asarray(is_anchor | self.is_reference | (roles == UNNAMED))

    @cached_property
    def is_reference(self) -> Array:
        return np.asarray(
            (self.design.roles == JUDGE) & np.isin(self.design.keys, list(self.cast.references))
        )

    @cached_property
    def grades(self) -> Array:
        """Which parties are judges of single outputs, whose severity adds to every subject alike."""
        return np.asarray(
            (self.design.roles == JUDGE) & ~np.isin(self.design.keys, list(self.cast.pair_judges))
        )

    @cached_property
    def levels(self) -> sparse.csr_array:
        """A column for each party. The crowd, whose filters may lag, has a further one for each bin."""
        parties, bins = self.design.shape
        columns = np.repeat(np.arange(parties), bins)
        is_crowd = self.design.roles[columns] == UNNAMED
        columns[is_crowd] = parties + np.arange(is_crowd.sum())
        places = np.arange(parties * bins), columns
        return sparse.csr_array((np.ones(parties * bins), places), (parties * bins, parties + is_crowd.sum()))

    @cached_property
    def level_precision(self) -> Array:
        """The prior, and the scale's zero: a reference, the first judges' mean, or the mean contender."""
        design, parties = self.design, self.design.shape[0]
        roles = np.pad(design.roles, (0, self.levels.shape[1] - parties), constant_values=UNNAMED)
        precision = np.diag(1 / _LEVEL_VARIANCES[roles])
        precision[:parties, :parties] += np.diag(_PINNED * self.is_reference)
        is_early = np.cumsum(design.counts) - design.counts <= _FIRST_RESPONSES
        zero = self.grades & design.responses[:, is_early].any(axis=1)
        zero &= ~np.isin(design.keys, list(self.cast.predecessors))
        if (design.meetings[1] < parties).all():
            zero = design.roles == SUBJECT
        elif self.is_reference.any() or not np.isclose(
            design.responses[self.grades].sum(), design.counts.sum(), 0.02
        ):
            zero[:] = False  # scores that need no judge are a reference too
        precision[:parties, :parties] += _PINNED * np.outer(zero, zero) / max(zero.sum(), 1) ** 2
        return np.asarray(precision)

    @cached_property
    def shapes(self) -> tuple[Array, Array]:
        """All shapes as (bins, shapes), with log prior masses that sum to one for each tenfold growth."""
        counts = self.design.counts
        ends = np.cumsum(counts)
        begins, middles = ends - counts, ends - counts / 2
        onsets = np.flatnonzero((begins >= _FIRST_RESPONSES) & (counts > 0))
        hazards = counts[onsets] / (np.maximum(middles[onsets], _SETTLING_RESPONSES) * np.log(10))
        lengths = np.maximum(np.array(_RAMPS) * ends[-1], 1e-9)
        shapes = np.clip((middles[:, None, None] - begins[onsets, None]) / lengths, 0, 1).reshape(
            len(counts), -1
        )
        return shapes, np.log(np.outer(hazards, _RAMP_PRIOR)).ravel()

    def selector(self, members: Array) -> sparse.csr_array:
        """Sums the members' unknowns in each bin: (bins, parties × bins)."""
        parties, bins = self.design.shape
        columns = (members * bins + np.arange(bins)[:, None]).ravel()
        pointers = np.arange(bins + 1) * len(members)
        return sparse.csr_array((np.ones(len(columns)), columns, pointers), (bins, parties * bins))

    @cached_property
    def _blocks(self) -> dict[bytes, tuple[sparse.csr_array, Array, Array]]:
        return {}

    def block(self, members: Array) -> tuple[sparse.csr_array, Array, Array]:
        """The members' rows of the normal equations: against all unknowns, themselves, and the levels."""
        if (key := members.tobytes()) not in self._blocks:
            rows = (selector := self.selector(members)) @ self.design.gram
            self._blocks[key] = rows, (rows @ selector.T).toarray(), (rows @ self.levels).toarray()
        return self._blocks[key]

    @cached_property
    def level_gram(self) -> Array:
        return np.asarray((self.levels.T @ self.design.gram @ self.levels).toarray())


class Fit:
    """The posterior of the levels and of the changes' sizes."""

    def __init__(self, frame: Frame, changes: list[Change]) -> None:
        self.frame, self.changes = frame, changes
        design, first = frame.design, frame.levels.shape[1]
        self.columns = np.zeros((len(changes), *design.shape))
        for column, change in zip(self.columns, changes, strict=True):
            column[change.members] = change.shape
        self._flat = self.columns.reshape(len(changes), len(design.moments)).T
        pressed = design.gram @ self._flat
        cross = frame.levels.T @ pressed
        gram = np.block([[frame.level_gram, cross], [cross.T, self._flat.T @ pressed]])
        moments = np.concatenate([frame.levels.T @ design.moments, self._flat.T @ design.moments])
        prior = linalg.block_diag(frame.level_precision, np.eye(len(changes)) / _CHANGE_VARIANCE)

        factor = linalg.cho_factor(gram + prior, check_finite=False)
        self.means = linalg.cho_solve(factor, moments, check_finite=False)
        misfit = design.squares - 2 * self.means @ moments + self.means @ gram @ self.means
        # Real cells scatter more than their weights say, and all evidence is discounted by as much.
        self.dispersion = max(float((misfit + 20) / (max(design.rows - len(moments), 0) + 20)), 1.0)
        self._inverse = linalg.cho_solve(factor, np.eye(len(moments)), check_finite=False)
        self.covariance = self._inverse * self.dispersion
        fitted = frame.levels @ self.means[:first] + self._flat @ self.means[first:]
        self.curves = fitted.reshape(design.shape)
        self.residuals = (design.moments - design.gram @ fitted).reshape(design.shape)
        self.sizes, self.size_variances = self.means[first:], np.diag(self.covariance)[first:]

    def evidence(self, members: Array, shapes: Array) -> tuple[Array, Array]:
        """The score and the information for a change of each shape, with all else free to adjust."""
        rows, own, with_levels = self.frame.block(members)
        cross = np.hstack([with_levels, rows @ self._flat])
        used = np.flatnonzero(cross.any(axis=0))
        left = own - cross[:, used] @ self._inverse[np.ix_(used, used)] @ cross[:, used].T
        information = np.maximum(((left @ shapes) * shapes).sum(axis=0), 0)
        return self.residuals[members].sum(axis=0) @ shapes / self.dispersion, information / self.dispersion

    def try_change(self, members: Array, log_prior: float) -> Change:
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
        doubt = np.maximum(units**2 @ weights - shape**2, 0)
        return Change(
            members, total, shape, doubt, float(weights @ sizes), float(weights @ (variances * reached**2))
        )

    def variances(self) -> Array:
        """(parties, bins)"""
        parties, first = self.frame.design.shape[0], self.frame.levels.shape[1]
        covariance, columns = self.covariance, self.columns
        total = np.diag(covariance)[:parties, None] + 2 * np.einsum(
            "pk,kpt->pt", covariance[:parties, first:], columns
        )
        total += (np.tensordot(covariance[first:, first:], columns, 1) * columns).sum(axis=0)
        for change, size in zip(self.changes, self.sizes, strict=True):
            total[change.members] += size**2 * change.doubt
        return np.asarray(total)

    def covariance_at(self, parties: Array, bins: Array) -> Array:
        """Between some parties, each in a bin of its own."""
        loadings = np.zeros((len(parties), len(self.means)))
        loadings[np.arange(len(parties)), parties] = 1
        loadings[:, self.frame.levels.shape[1] :] = self.columns[:, parties, bins].T
        return np.asarray(loadings @ self.covariance @ loadings.T)
