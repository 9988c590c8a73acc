"""The normal equations of cells, with one unknown for each party in each bin."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ..compiled import Array
from .cells import CROWD, SEVERAL
from .verdicts import JUDGE, SUBJECT, TUTOR, UNNAMED


@dataclass(frozen=True)
class Cast:
    """What is known of parties beyond their readings, by key."""

    references: Collection[int]  # judges whose severity is zero
    anchors: Collection[int]  # subjects that do not change
    pair_judges: Collection[int]
    predecessors: Mapping[int, int]  # of a judge's later versions


@dataclass(frozen=True)
class Design:
    roles: Array  # (parties,)
    keys: Array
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
    meetings: tuple[Array, Array]  # parties that share a cell; the last number stands for fixed items

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.keys), len(self.starts)

    @property
    def weights(self) -> Array:
        return np.asarray(self.gram.diagonal().reshape(self.shape))


def _number(cells: Array) -> tuple[Array, Array, dict[str, Array]]:
    """Every party's role and key, and for each field of a cell the party's number, or -1."""
    roles, keys, numbers, count = [], [], {}, 0
    for role, fields in ((SUBJECT, ("subject", "opponent")), (JUDGE, ("judge", "link")), (TUTOR, ("tutor",))):
        own = np.unique(np.concatenate([cells[field] for field in fields]))
        own = own[own > (0 if role == SUBJECT else SEVERAL)]
        for field in fields:
            is_there = cells[field] > (0 if role == SUBJECT else SEVERAL)
            numbers[field] = np.where(is_there, count + np.searchsorted(own, cells[field]), -1)
        roles.append(np.where((own == CROWD) & (role == SUBJECT), UNNAMED, role))
        keys.append(own)
        count += len(own)
    return np.concatenate(roles), np.concatenate(keys), numbers


def design_of(cells: Array) -> Design:
    roles, keys, numbers = _number(cells)
    starts, bins = np.unique(np.concatenate([cells["start"], cells["link_start"]]), return_inverse=True)
    now, then = np.split(bins, 2)
    shape, carry = (len(keys), len(starts)), cells["carry"] / cells["weight"]
    signs = {"subject": 1 - carry, "opponent": carry - 1, "judge": -1.0, "tutor": 1.0, "link": carry}
    rows, columns, values = [], [], []
    for field, sign in signs.items():
        there = np.flatnonzero(numbers[field] >= 0)
        rows.append(there)
        columns.append(
            numbers[field][there] * len(starts) + (now if field in ("judge", "tutor") else then)[there]
        )
        values.append(np.broadcast_to(sign, len(cells))[there])
    places = np.concatenate(rows), np.concatenate(columns)
    incidence = sparse.csr_array((np.concatenate(values), places), (len(cells), shape[0] * shape[1]))

    def by_party(amounts: Array, opponents: Array) -> Array:
        total = np.zeros(shape)
        for field in ("subject", "judge", "tutor", "opponent"):
            there = numbers[field] >= 0
            own = opponents if field == "opponent" else amounts
            np.add.at(
                total,
                (numbers[field][there], (now if field in ("judge", "tutor") else then)[there]),
                own[there],
            )
        return total

    products, links = np.zeros((2, len(keys)))
    for field in ("judge", "link"):
        there = (numbers[field] >= 0) & (cells["link"] != 0)
        np.add.at(products, numbers[field][there], cells["agreement"][there])
        np.add.at(links, numbers[field][there], cells["responses"][there])
    counts = np.bincount(now, cells["responses"], len(starts))
    return Design(
        roles=roles,
        keys=keys,
        starts=starts,
        times=np.where(
            counts > 0, np.bincount(now, cells["positions"], len(starts)) / np.maximum(counts, 1), starts
        ),
        counts=counts,
        gram=(incidence.T @ incidence.multiply(cells["weight"][:, None])).tocsr(),
        moments=incidence.T @ cells["moment"],
        squares=float((cells["moment"] ** 2 / cells["weight"]).sum()),
        rows=len(cells),
        responses=by_party(cells["responses"], cells["responses"]),
        points=by_party(cells["points"], cells["responses"] - cells["points"]),
        agreement=np.where(links >= 30, products / np.maximum(links, 1), np.nan),
        meetings=(numbers["subject"], np.where(numbers["opponent"] >= 0, numbers["opponent"], len(keys))),
    )
