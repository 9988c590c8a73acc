"""The normal equations of cells, with one unknown for each party in each bin."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ogive.models.compiled import Array

from .cells import POOLED
from .verdicts import INTERACTION, JUDGE, SUBJECT, TUTOR, UNNAMED

MAX_INTERACTIONS = 160
_LEAST_INTERACTION_WEIGHT = 4.0
_FEWEST_LINKS = 30


@dataclass(frozen=True)
class Cast:
    """What is known of parties beyond their readings, by key."""

    references: Collection[int] = ()  # judges whose severity is zero
    founders: Collection[int] = ()  # judges whose mean severity is zero, where there is no reference
    anchors: Collection[int] = ()  # subjects that do not change
    pair_judges: Collection[int] = ()
    predecessors: Mapping[int, int] = field(default_factory=dict)  # of a judge's later versions
    slopes: Mapping[int, tuple[float, float]] = field(default_factory=dict)  # each with its pivot


@dataclass(frozen=True)
class JointDesign:
    roles: Array  # (parties,)
    keys: Array  # a pool's is its cohort's, and an interaction's is its judge's
    starts: Array  # (bins,)
    times: Array
    counts: Array  # responses
    gram: Any  # sparse, (parties × bins) square
    moments: Array  # (parties × bins,)
    squares: float
    rows: int
    responses: Array  # (parties, bins)
    points: Array
    agreement: Array  # (parties,), NaN with too few linked grades
    clumping: float  # the mean of `Cell.clumping`
    meetings: tuple[Array, Array]  # parties that share a cell; the last number stands for fixed items

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.keys), len(self.starts)

    @cached_property
    def weights(self) -> Array:
        return np.asarray(self.gram.diagonal().reshape(self.shape))


class _Term(NamedTuple):
    """One party's part in each cell."""

    parties: Array  # -1 for none
    bins: Array
    loadings: Array


class _Register:
    """Numbers parties as they are entered."""

    def __init__(self) -> None:
        self.roles, self.keys = np.zeros((2, 0), np.int64)

    def enter(self, role: int, keys: Array, is_there: Array) -> Array:
        own, numbers = np.unique(keys[is_there], return_inverse=True)
        numbered = np.full(keys.shape, -1)
        numbered[is_there] = len(self.keys) + numbers
        self.roles, self.keys = np.append(self.roles, np.full(len(own), role)), np.append(self.keys, own)
        return numbered


def _interactions(register: _Register, sides: Array, judges: Array, weights: Array, cast: Cast) -> Array:
    """Numbers the best measured meetings of a subject and a judge: (sides, judges, cells)."""
    count, roles, keys = len(register.keys), register.roles, register.keys
    has_interaction = np.append((roles == JUDGE) & ~np.isin(keys, list(cast.references)), False)
    meetings = sides[:, None] * count + judges
    is_there = (sides[:, None] >= 0) & has_interaction[judges] & ((roles == JUDGE).sum() > 1)
    own, which = np.unique(meetings[is_there], return_inverse=True)
    totals = np.bincount(which, np.broadcast_to(weights, meetings.shape)[is_there])
    is_kept = totals >= _LEAST_INTERACTION_WEIGHT
    is_kept[np.argsort(-totals, kind="stable")[MAX_INTERACTIONS:]] = False
    is_there[is_there] = is_kept[which]
    numbers = register.enter(INTERACTION, meetings, is_there)
    register.keys[count:] = keys[own[is_kept] % count]
    return numbers


def _incidence(terms: list[_Term], parties: int, bins: int) -> Any:
    """Sparse: (cells, parties × bins)."""
    numbers, places, loadings = map(np.array, zip(*terms, strict=True))
    there = numbers >= 0
    entries = loadings[there], (there.nonzero()[1], numbers[there] * bins + places[there])
    return sparse.csr_array(entries, (numbers.shape[1], parties * bins))


def design_of(cells: Array, cast: Cast) -> JointDesign:
    register, weights, is_pooled = _Register(), cells["weight"], cells["subject"] == POOLED
    both_sides = np.array([cells["subject"], cells["opponent"]])
    both_judges = np.array([cells["judge"], cells["link"]])
    sides = register.enter(SUBJECT, both_sides, both_sides > POOLED)
    judge, link = judges = register.enter(JUDGE, both_judges, both_judges != 0)
    tutor = register.enter(TUTOR, cells["tutor"], cells["tutor"] != 0)
    pool = register.enter(UNNAMED, cells["cohort"], is_pooled)
    subject, opponent = np.where(is_pooled, pool, sides[0]), sides[1]
    starts, bins = np.unique(np.concatenate([cells["start"], cells["link_start"]]), return_inverse=True)
    (now, then), carry, one = np.split(bins, 2), cells["carry"] / weights, np.ones(len(cells))

    slopes, pivots = np.array([cast.slopes.get(key, (1.0, 0.0)) for key in [*register.keys.tolist(), 0]]).T
    loading, lifts = slopes[judge] - carry * slopes[link], pivots * (1 - slopes)
    moments = cells["moment"] - weights * ~is_pooled * (lifts[judge] - carry * lifts[link])
    interactions = _interactions(register, sides, judges, np.array([weights, weights * carry**2]), cast)
    terms = [
        _Term(subject, then, loading),
        _Term(opponent, then, -loading),
        _Term(tutor, now, loading),
        _Term(judge, now, -one),
        _Term(link, then, carry),
    ]
    for (by_judge, by_link), sign in zip(interactions, (one, -one), strict=True):
        terms += [_Term(by_judge, now, sign), _Term(by_link, then, -sign * carry)]
    shape = len(register.keys), len(starts)
    incidence = _incidence(terms, *shape)

    def total(*parts: tuple[Array, Array, Array]) -> Array:
        return np.asarray(_incidence([_Term(*part) for part in parts], *shape).sum(axis=0).reshape(shape))

    def by_party(amounts: Array, opponents: Array) -> Array:
        return total(
            (subject, then, amounts),
            (opponent, then, opponents),
            (judge, now, amounts),
            (tutor, now, amounts),
        )

    products, links = (
        total((judge, now, amounts), (link, now, amounts)).sum(axis=1)
        for amounts in (cells["agreement"], cells["responses"] * (cells["link"] != 0))
    )
    counts = np.bincount(now, cells["responses"], len(starts))
    middles = np.bincount(now, cells["positions"], len(starts)) / np.maximum(counts, 1)
    return JointDesign(
        roles=register.roles,
        keys=register.keys,
        starts=starts,
        times=np.where(counts > 0, middles, starts),
        counts=counts,
        gram=(incidence.T @ incidence.multiply(weights[:, None])).tocsr(),
        moments=incidence.T @ moments,
        squares=float((moments**2 / weights).sum()),
        rows=len(cells),
        responses=by_party(cells["responses"], cells["responses"]),
        points=by_party(cells["points"], cells["responses"] - cells["points"]),
        agreement=np.where(links >= _FEWEST_LINKS, products / np.maximum(links, 1), np.nan),
        clumping=float(cells["clumping"].sum() / (weights @ (1 - carry) ** 2)),
        meetings=(subject, np.where(opponent >= 0, opponent, shape[0])),
    )
