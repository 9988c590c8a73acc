"""Finds the entry that a subject's id belongs to. It is not stored, but made again from the entries."""

from collections.abc import Sequence

import msgspec
import numpy as np

from ogive.models.compiled import I64, Array, Record, kernel
from ogive.models.hash_index import find
from ogive.state.format import key_of
from ogive.state.ragged_table import PAGE_ROWS, RaggedTable, append, index_of, reserve

from .blocks import read_columns
from .subject_history import SubjectHistory


class IndexedId(Record):
    key: I64
    position: I64  # of the first entry with this id


class IdIndex:
    def __init__(self) -> None:
        self._table = RaggedTable.empty(IndexedId, PAGE_ROWS, 1)
        # The positions of an id's later entries, by the subject's slot and the position of its first.
        self.replacements: dict[tuple[int, int], list[int]] = {}

    @property
    def nbytes(self) -> int:
        return self._table.nbytes

    def find_or_add(self, slots: Array, keys: Array, positions: Array) -> Array:
        """For each key, the position under which it was known, or else 0. A key of 0 stands for no id."""
        known = np.zeros(len(keys), np.int64)
        if not keys.any():
            return known
        if (subjects := int(slots.max()) + 1) > len(self._table.spans):
            self._table = self._table.with_room(0, subjects)
        done = 0
        while (done := _find_or_add(self._table, slots, keys, positions, known, done)) < len(keys):
            self._table = self._table.repacked()
        return known

    def index(self, slots: Sequence[int], histories: Sequence[SubjectHistory]) -> None:
        """Indexes whole histories, in place of what it knew of these slots."""
        self._forget(slots)
        blocks = [history.blocks for history in histories]
        columns = read_columns(blocks, [history.tail for history in histories], ("id", "replaces"))
        if "id" not in columns.arrays:
            return
        owners = np.array(slots, np.int64)[columns.owners]
        keys = keys_of(msgspec.json.decode(columns.arrays["id"]))
        for row, first in enumerate(msgspec.json.decode(columns.arrays.get("replaces", b"[]"))):
            if first is not None:
                keys[row] = 0
                self.replacements.setdefault((int(owners[row]), first), []).append(
                    int(columns.positions[row])
                )
        self.find_or_add(owners, keys, columns.positions)

    def _forget(self, slots: Sequence[int]) -> None:
        spans = self._table.spans
        indexed = {slot for slot in slots if slot < len(spans) and spans["size"][slot]}
        if indexed:
            spans[list(indexed)] = 0
            self.replacements = {at: later for at, later in self.replacements.items() if at[0] not in indexed}


def keys_of(ids: Sequence[str | None]) -> Array:
    return np.array([0 if name is None else key_of(name) for name in ids], np.int64)


@kernel
def find_all(table: RaggedTable, slots: Array, keys: Array, found: Array) -> None:
    """Fills in whether each slot has a row with its key."""
    for row in range(len(keys)):
        found[row] = keys[row] != 0 and find(index_of(table, slots[row]), keys[row]) >= 0


@kernel
def _find_or_add(
    table: RaggedTable, slots: Array, keys: Array, positions: Array, known: Array, start: int
) -> int:
    """Returns the row at which the table was full, or the count of rows."""
    for row in range(start, len(keys)):
        slot = slots[row]
        if keys[row] == 0:
            continue
        found = find(index_of(table, slot), keys[row])
        if found >= 0:
            known[row] = index_of(table, slot).rows[found].position
        elif reserve(table, slot, 1):
            added = append(table, slot, keys[row])
            index_of(table, slot).rows[added].position = positions[row]
        else:
            return row
    return len(keys)
