"""Named rows of shared terms, and the evidence by which workers pool what they learn of them."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ogive.models.compiled import Array, Record, kernel
from ogive.models.coupled.terms import ContenderTerms
from ogive.state.format import key_of
from ogive.state.ragged_table import grown

_LEAST_PRECISION = 0.05
_USUAL_INFORMATION = 0.2  # of one response


class TermEvidence(Struct, array_like=True):
    """For each name, the gain in each term's natural parameters, then the count of responses."""

    names: list[str]
    gains: bytes
    starts: bytes = b""  # for terms that move: the numbers that the gains were made from


class ParameterTable:
    """Rows whose record is Gaussian beliefs followed by a count, all in doubles."""

    def __init__(self, record: type[Record], prior: Record) -> None:
        self.names: list[str] = []
        self.rows: dict[str | None, int] = {}
        self.names_by_key: dict[int, str] = {}
        self._prior = np.frombuffer(np.asarray(prior).tobytes())
        self._hold(np.zeros(1, np.int64), record.zeros(1))
        self._moves = record is ContenderTerms

    def __len__(self) -> int:
        return len(self.names)

    def _hold(self, keys: Array, terms: Array) -> None:
        self.keys = keys
        self.terms = terms
        self.numbers = np.ndarray((len(terms), len(self._prior)), np.float64, terms)  # the same, as a matrix

    def rows_of(self, keys: Array) -> Array:
        """The row of each key, or row 0 for one that is not here."""
        own = self.keys[: len(self)]
        order = np.argsort(own)
        rows = order[np.minimum(np.searchsorted(own[order], keys), len(own) - 1)]
        return np.where(own[rows] == keys, rows, 0)

    def extend(self, names: Sequence[str], keys: Sequence[int] | None = None) -> None:
        """Adds new names, at the prior."""
        if not names:
            return
        first = len(self.names)
        end = len(self.names) + len(names)
        keys = [key_of(name) for name in names] if keys is None else keys
        self.names += names
        self.rows.update(zip(names, range(first, end), strict=True))
        self.names_by_key.update(zip(keys, names, strict=True))
        if end > len(self.keys):
            self._hold(grown(self.keys, end), grown(self.terms, end))
        self.keys[first:end] = keys
        self.numbers[first:end] = self._prior

    def evidence_since(self, rows: Array, before: Array) -> TermEvidence:
        """What these rows have learned since their numbers were `before`, which is overwritten."""
        starts = before.tobytes() if self._moves else b""
        _turn_into_gains(before, self.numbers, rows)
        names = self.names
        return TermEvidence([names[row] for row in rows.tolist()], before.tobytes(), starts)

    def absorb(self, evidence: TermEvidence) -> None:
        """Adds evidence to the rows that it names. Names that the table lacks are passed over."""
        if not evidence.names:
            return
        rows = np.array([self.rows.get(name, -1) for name in evidence.names], np.int64)
        gains = np.frombuffer(evidence.gains).reshape(len(rows), -1)
        if evidence.starts:
            starts = np.frombuffer(evidence.starts).reshape(gains.shape)
            known = rows >= 0
            _add_moves(self.numbers, rows[known], starts[known], gains[known])
        else:
            _add_gains(self.numbers, rows, gains)


def _add_moves(numbers: Array, rows: Array, starts: Array, gains: Array) -> None:
    """For a term that time blurs. Its gains can be negative, and would explode on a vaguer belief.

    So the worker's move is taken as a Kalman step that closed a share of the gap to its data, and that step
    is made again from the present belief. Where blurring hid the share, the count of responses suggests it.
    """
    mean, variance, _ = starts.T
    shift, precision, count = gains.T
    now = numbers[rows, 1]
    after = 1 / (1 / variance + precision)
    move = (mean / variance + shift) * after - mean
    share = 1 - np.minimum(after / variance, np.exp(-_USUAL_INFORMATION * count * after))
    openness = np.minimum(now / variance, 1)
    gap = move - share * (numbers[rows, 0] - mean)
    numbers[rows, 0] += gap * openness / (1 - share + share * openness)
    numbers[rows, 1] = 1 / (1 / now + np.maximum(precision, 0)) + np.maximum(after - variance, 0)
    numbers[rows, 2] += count


@kernel
def _turn_into_gains(before: Array, numbers: Array, rows: Array) -> None:
    for place, row in enumerate(rows):
        old = before[place]
        new = numbers[row]
        for mean in range(0, len(old) - 1, 2):
            variance = mean + 1
            is_fixed = old[variance] == 0.0
            old[mean] = 0.0 if is_fixed else new[mean] / new[variance] - old[mean] / old[variance]
            old[variance] = 0.0 if is_fixed else 1.0 / new[variance] - 1.0 / old[variance]
        old[-1] = new[-1] - old[-1]


@kernel
def _add_gains(numbers: Array, rows: Array, gains: Array) -> None:
    for place, row in enumerate(rows):
        if row < 0:
            continue
        term = numbers[row]
        gain = gains[place]
        for mean in range(0, len(term) - 1, 2):
            variance = mean + 1
            if term[variance] > 0.0:
                precision = max(1.0 / term[variance] + gain[variance], _LEAST_PRECISION)
                term[mean] = (term[mean] / term[variance] + gain[mean]) / precision
                term[variance] = 1.0 / precision
        term[-1] += gain[-1]
