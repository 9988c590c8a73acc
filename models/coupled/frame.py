"""The priors of the joint posterior: what stays the same while changes are tried."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from ogive.models.compiled import Array

from .design import Cast, JointDesign
from .verdicts import INTERACTION, JUDGE, SUBJECT, TUTOR, UNNAMED

_LEVEL_VARIANCE_OF_ROLE = {
    SUBJECT: 2.0,  # wider than the filter's, so that the ends of a leaderboard are hardly shrunk
    JUDGE: 0.5,  # as in `terms`, as is the next
    TUTOR: 1.0,
    UNNAMED: 0.25,  # the filters of pooled subjects lag by half a logit or so
    INTERACTION: 0.05,  # only a start, since it is then learned
}
_LEVEL_VARIANCES = np.array([_LEVEL_VARIANCE_OF_ROLE[role] for role in sorted(_LEVEL_VARIANCE_OF_ROLE)])
_PINNED = 1e6
_LAG_COLUMNS = 256  # for all pools together
_LAG_SWELL = 0.1  # the variance of a smooth part of the lag
_LAG_SWELL_LENGTH = 0.3  # as a share of the history
_OPEN_JITTER = 0.06  # the lag's own variance in each bin, where anyone may turn up
_COHORT_JITTER = 0.002  # and among one tutor's students
_LEAST_INTERACTION_VARIANCE = 1e-4
_RAMPS = (0.0, 0.05, 0.1, 0.2, 0.4, 0.8)  # as shares of all responses so far
_RAMP_PRIOR = (0.6, 0.08, 0.08, 0.08, 0.08, 0.08)  # most changes are sudden
_SETTLING_RESPONSES = 4000.0
_FIRST_RESPONSES = 200.0  # no change begins while the items and the judges' habits are still unknown


@dataclass(frozen=True)
class JointSystem:
    design: JointDesign
    cast: Cast

    @cached_property
    def is_fixed(self) -> Array:
        """Which parties never change alone."""
        roles, keys = self.design.roles, self.design.keys
        is_anchor = (roles == SUBJECT) & np.isin(keys, list(self.cast.anchors))
        return np.asarray(is_anchor | self._judges_among(self.cast.references) | (roles >= UNNAMED))

    def _judges_among(self, keys: Collection[int]) -> Array:
        return np.asarray((self.design.roles == JUDGE) & np.isin(self.design.keys, list(keys)))

    @cached_property
    def _stretches(self) -> Array:
        """For each bin, the stretch in which a pool has one lag."""
        bins, pools = self.design.shape[1], max(int((self.design.roles == UNNAMED).sum()), 1)
        return np.arange(bins) * min(bins, max(_LAG_COLUMNS // pools, 2)) // bins

    @cached_property
    def levels(self) -> sparse.csr_array:
        """A column for each party, and then one for each pool's lag in each stretch."""
        parties, bins = self.design.shape
        pools, stretches = np.flatnonzero(self.design.roles == UNNAMED), self._stretches[-1] + 1
        rows = np.append(np.arange(parties * bins), pools[:, None] * bins + np.arange(bins))
        lags = parties + np.arange(len(pools))[:, None] * stretches + self._stretches
        columns = np.append(np.repeat(np.arange(parties), bins), lags)
        return sparse.csr_array(
            (np.ones(len(rows)), (rows, columns)), (parties * bins, parties + len(pools) * stretches)
        )

    @cached_property
    def level_gram(self) -> Array:
        return np.asarray((self.levels.T @ self.design.gram @ self.levels).toarray())

    @cached_property
    def _zero(self) -> Array:
        """The parties whose mean is the scale's zero: the mean contender, a reference or the first judges."""
        design, cast = self.design, self.cast
        if (design.meetings[1] < design.shape[0]).all():
            return np.asarray(design.roles == SUBJECT)
        if (references := self._judges_among(cast.references)).any():
            return references
        graders = (design.roles == JUDGE) & ~self._judges_among(cast.pair_judges)
        # Scores that need no judge are a reference too.
        is_all_judged = design.responses[graders].sum() > 0.98 * design.counts.sum()
        return np.asarray(graders & self._judges_among(cast.founders) & is_all_judged)

    def _lag_precision(self, pool: int) -> Array:
        """A Matérn curve along the pool's own responses, plus jitter."""
        counts = np.bincount(self._stretches, self.design.responses[pool])
        shares = (np.cumsum(counts) - counts / 2) / counts.sum()
        jitter = _OPEN_JITTER if self.design.keys[pool] == 0 else _COHORT_JITTER
        gaps = np.sqrt(3) * abs(shares[:, None] - shares) / _LAG_SWELL_LENGTH
        return np.asarray(linalg.inv(_LAG_SWELL * (1 + gaps) * np.exp(-gaps) + jitter * np.eye(len(counts))))

    @cached_property
    def _given_precision(self) -> Array:
        roles, zero = self.design.roles, self._zero
        own = np.diag(1 / _LEVEL_VARIANCES[roles]) + _PINNED * np.outer(zero, zero) / max(zero.sum(), 1) ** 2
        return np.asarray(
            linalg.block_diag(own, *map(self._lag_precision, np.flatnonzero(roles == UNNAMED).tolist()))
        )

    @cached_property
    def interaction_variance(self) -> float:
        """How far judges disagree about subjects, by MacKay's fixed point for the evidence."""
        interactions, variance = (
            np.flatnonzero(self.design.roles == INTERACTION),
            float(_LEVEL_VARIANCES[INTERACTION]),
        )
        if not len(interactions):
            return variance
        factor = linalg.cho_factor(self.level_gram + self._given_precision, check_finite=False)
        means = linalg.cho_solve(factor, self.levels.T @ self.design.moments)[interactions]
        covariance = linalg.cho_solve(factor, np.eye(len(self.level_gram))[:, interactions])[interactions]
        spreads, axes = linalg.eigh(covariance)
        # Along each axis, with all else integrated out, the data give a score and its information.
        scores, information = axes.T @ means / spreads, np.maximum(1 / spreads - 1 / variance, 0)
        for _ in range(20):
            precision = information + 1 / variance
            squares, measured = ((scores / precision) ** 2).sum(), (information / precision).sum()
            variance = max(float((squares + 0.002) / (measured + 1)), _LEAST_INTERACTION_VARIANCE)
        return variance

    @cached_property
    def level_precision(self) -> Array:
        precision, interactions = (
            self._given_precision.copy(),
            np.flatnonzero(self.design.roles == INTERACTION),
        )
        precision[interactions, interactions] = 1 / self.interaction_variance
        return precision

    @cached_property
    def shapes(self) -> tuple[Array, Array]:
        """All shapes as (bins, shapes), with log prior masses that sum to one for each tenfold growth."""
        counts = self.design.counts
        ends = np.cumsum(counts)
        begins, middles = ends - counts, ends - counts / 2
        onsets = np.flatnonzero((begins >= _FIRST_RESPONSES) & (counts > 0))
        hazards = counts[onsets] / (np.maximum(middles[onsets], _SETTLING_RESPONSES) * np.log(10))
        lengths = np.maximum(np.array(_RAMPS) * ends[-1], 1e-9)
        risen = np.clip((middles[:, None, None] - begins[onsets, None]) / lengths, 0, 1)
        return risen.reshape(len(counts), -1), np.log(np.outer(hazards, _RAMP_PRIOR)).ravel()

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
