"""The subjects that a worker holds in memory."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ogive.models.adaptive.selection import ClosedRanges
from ogive.models.compiled import Array, kernel
from ogive.state.format import key_of
from ogive.state.ragged_table import PAGE_ROWS, RaggedTable, grown, reindex, row_with_key, touch_from

from .head import Head
from .packing import ROW_TYPES, SITES, RawRaggedTable, StoredSubject, pack, page_field, unpack


class Records(NamedTuple):
    """What the kernels see. A subject is the same slot in each."""

    heads: Array
    closed: Array  # a cache for selection; never stored
    items: RaggedTable
    skills: RaggedTable
    ids: RaggedTable
    sites: RaggedTable
    detectors: RaggedTable
    versions: RaggedTable
    results: RaggedTable
    outputs: RaggedTable
    forecasts: RaggedTable

    @property
    def ragged_tables(self) -> tuple[RaggedTable, ...]:
        return self[2:]


def subject_field(scale: str, subject: str) -> bytes:
    """Names cannot run together, because no byte of UTF-8 is 0xFF."""
    return scale.encode() + b"\xff" + subject.encode()


def names_of(field: bytes) -> tuple[str, str]:
    scale, subject = field.split(b"\xff")
    return scale.decode(), subject.decode()


class Changes(NamedTuple):
    heads: dict[bytes, bytes]
    pages: dict[bytes, bytes]
    dropped_pages: list[bytes]


class Subjects:
    def __init__(self) -> None:
        self.slots: dict[str, dict[str, int]] = {}
        self.fields: list[bytes] = []
        self._hold(
            Records(
                Head.zeros(4),
                ClosedRanges.zeros(4),
                *(RaggedTable.empty(row, PAGE_ROWS, 4) for row in ROW_TYPES),
            )
        )

    def _hold(self, records: Records) -> None:
        self.records = records
        self._raw = records.heads.view(np.uint8), tuple(map(RawRaggedTable.of, records.ragged_tables))
        self._lists = [
            (ragged_table.rows, ragged_table.spans["start"], ragged_table.spans["size"])
            for ragged_table in records.ragged_tables
        ]
        per_subject = Head.dtype.itemsize + ClosedRanges.dtype.itemsize + 200  # 200 for its name and slot
        self.bytes_used = len(records.heads) * per_subject + sum(
            ragged_table.nbytes for ragged_table in records.ragged_tables
        )

    def slot_of(self, scale: str, subject: str) -> int | None:
        return self.slots.get(scale, {}).get(subject)

    def add(self, scale: str, subject: str) -> int:
        """Makes a slot for a subject that has no responses yet."""
        slot = self.slots.setdefault(scale, {})[subject] = len(self.fields)
        self.fields.append(subject_field(scale, subject))
        if slot == len(self.records.heads):
            self.make_room([0] * len(ROW_TYPES))
        self.records.heads["key"][slot] = key_of(subject)
        return slot

    def make_room(self, rows: Sequence[int]) -> None:
        """Grows each shelf until it has so many free rows."""
        records, subjects = self.records, len(self.fields)
        ragged_tables = (
            ragged_table.with_room(free, subjects)
            for ragged_table, free in zip(records.ragged_tables, rows, strict=True)
        )
        self._hold(Records(grown(records.heads, subjects), grown(records.closed, subjects), *ragged_tables))

    def enlarge(self, list_number: int) -> None:
        """Makes room on a shelf that is full."""
        ragged_tables = list(self.records.ragged_tables)
        ragged_tables[list_number] = ragged_tables[list_number].repacked()
        self._hold(Records(self.records.heads, self.records.closed, *ragged_tables))

    def restore(self, stored: Sequence[StoredSubject], pages: Mapping[bytes, bytes]) -> list[int]:
        slots = [self.add(*names_of(subject.field)) for subject in stored]
        if slots:
            places, sizes = np.array(slots), np.array([subject.sizes for subject in stored], np.int64)
            self.make_room(np.where(sizes, 2 * sizes + PAGE_ROWS, 0).sum(axis=0).tolist())
            parts = [
                part for each in stored for part in (each.value, *map(pages.__getitem__, each.page_fields))
            ]
            unpack(*self._raw, places, sizes, np.frombuffer(b"".join(parts), np.uint8))
            for number, ragged_table in enumerate(self.records.ragged_tables):
                if number != SITES:
                    _index(ragged_table, places)
        return slots

    def rows(self, slot: int, list_number: int) -> Array:
        rows, starts, sizes = self._lists[list_number]
        start = starts.item(slot)
        return rows[start : start + sizes.item(slot)]

    def edit(self, slot: int, list_number: int) -> Array:
        """The rows of one of a subject's short lists, all of which the next commit will write."""
        touch_from(self.records.ragged_tables[list_number], slot, 0)
        return self.rows(slot, list_number)

    def row(self, slot: int, list_number: int, key: int) -> Any:
        """The row that has this key, to be changed. It is added if it is not there."""
        while (row := row_with_key(self.records.ragged_tables[list_number], slot, key)) < 0:
            self.enlarge(list_number)
        return self.rows(slot, list_number)[row]

    def forget(self, slot: int) -> Iterator[bytes]:
        """Drops a subject, and yields the fields of its stored pages."""
        field = self.fields[slot]
        scale, subject = names_of(field)
        del self.slots[scale][subject]
        for number, ragged_table in enumerate(self.records.ragged_tables):
            yield from (
                page_field(field, number, page) for page in range(ragged_table.spans["stored_pages"][slot])
            )

    def drain_changes(self, slots: Sequence[int]) -> Changes:
        """What a commit must write for these subjects. They then count as stored."""
        packed, ends, pages = pack(*self._raw, np.array(slots, np.int64))
        values, fields, bounds = packed.tobytes(), self.fields, ends.tolist()
        heads = {fields[slot]: values[a:b] for slot, a, b in zip(slots, bounds, bounds[1:], strict=False)}
        changes, ragged_tables = Changes(heads, {}, []), self._raw[1]
        for slot, number, page, start, end in pages.tolist():
            field = page_field(fields[slot], number, page)
            if end > start:
                changes.pages[field] = ragged_tables[number].data[start:end].tobytes()
            else:
                changes.dropped_pages.append(field)
        return changes


@kernel
def _index(ragged_table: RaggedTable, slots: Array) -> None:
    for slot in slots:
        reindex(ragged_table, slot)
