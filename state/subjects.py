"""The subjects that a worker holds in memory."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ogive.models.adaptive.selection import ClosedRanges
from ogive.models.compiled import Array, kernel

from .format import key_of
from .history.id_index import IdIndex
from .history.subject_history import TAIL_ENTRIES, SubjectHistory
from .history.tombstone import Tombstone
from .ragged_table import PAGE_ROWS, RaggedTable, grown, reindex, row_with_key, touch_from
from .subject.head import Head
from .subject.packing import (
    ALL_LISTS,
    ROW_TYPES,
    SITES,
    RawRaggedTable,
    StoredSubject,
    head_in,
    pack,
    packed_record,
    page_field,
    split_value,
    unpack,
)

# Estimates of memory, in bytes: a subject's name, slot and history with a tail that is half full; and an
# entry in a block.
_SUBJECT_BYTES = 600 + 100 * TAIL_ENTRIES
_ENTRY_BYTES = 60


class SubjectArrays(NamedTuple):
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


def history_in(field: bytes, value: bytes) -> SubjectHistory:
    """The history of a stored subject, without its blocks and summary."""
    return _history_from(field, *split_value(value))


def _history_from(field: bytes, record: bytes, trailer: bytes) -> SubjectHistory:
    if trailer:
        return SubjectHistory.from_trailer(field, trailer)
    history = SubjectHistory(field, is_format_1=True)
    history.count_as_summarised(head_in(record))
    return history


class Changes(NamedTuple):
    heads: dict[bytes, bytes]
    pages: dict[bytes, bytes]
    dropped_pages: list[bytes]
    history: dict[bytes, bytes | None]  # None for a field to drop


class Subjects:
    def __init__(self) -> None:
        self.slots: dict[str, dict[str, int]] = {}
        self.fields: list[bytes] = []
        self.histories: list[SubjectHistory] = []
        self.id_index = IdIndex()
        self.tombstones: dict[bytes, Tombstone] = {}  # of erased subjects, by field
        self.entries_held = 0
        self.has_sequence_offsets = False
        tables = (RaggedTable.empty(row, PAGE_ROWS, 4) for row in ROW_TYPES)
        self._hold(SubjectArrays(Head.zeros(4), ClosedRanges.zeros(4), *tables))

    def _hold(self, records: SubjectArrays) -> None:
        self.records = records
        tables = records.ragged_tables
        self._raw = records.heads.view(np.uint8), tuple(map(RawRaggedTable.of, tables))
        self._lists = [(table.rows, table.spans["start"], table.spans["size"]) for table in tables]
        self._array_bytes = records.heads.nbytes + records.closed.nbytes + sum(each.nbytes for each in tables)

    @property
    def bytes_used(self) -> int:
        of_histories = len(self.fields) * _SUBJECT_BYTES + self.entries_held * _ENTRY_BYTES
        return self._array_bytes + self.id_index.nbytes + of_histories

    def slot_of(self, scale: str, subject: str) -> int | None:
        return self.slots.get(scale, {}).get(subject)

    def slots_for(self, scale: str, names: Sequence[str]) -> list[int]:
        """The slot of each name. Those that are new get one."""
        slots = self.slots.setdefault(scale, {})
        return [slots[name] if name in slots else self.add(scale, name) for name in names]

    def add(self, scale: str, subject: str) -> int:
        """Makes a slot for a subject that has no responses yet."""
        slot = self.slots.setdefault(scale, {})[subject] = len(self.fields)
        self.fields.append(subject_field(scale, subject))
        self.histories.append(SubjectHistory(self.fields[slot]))
        if slot == len(self.records.heads):
            self.make_room([0] * len(ROW_TYPES))
        self.records.heads["key"][slot] = key_of(subject)
        return slot

    def make_room(self, rows: Sequence[int]) -> None:
        """Grows each table until it has so many free rows."""
        records = self.records
        subjects = len(self.fields)
        tables = (
            table.with_room(free, subjects) for table, free in zip(records.ragged_tables, rows, strict=True)
        )
        self._hold(SubjectArrays(grown(records.heads, subjects), grown(records.closed, subjects), *tables))

    def enlarge(self, list_number: int) -> None:
        """Makes room in a table that is full."""
        tables = list(self.records.ragged_tables)
        tables[list_number] = tables[list_number].repacked()
        self._hold(SubjectArrays(self.records.heads, self.records.closed, *tables))

    def restore(self, stored: Sequence[StoredSubject], pages: Mapping[bytes, bytes]) -> list[int]:
        """Adds subjects as they were read from a store. Their histories lack their blocks and summaries."""
        slots = [self.add(*names_of(subject.field)) for subject in stored]
        parts: list[bytes] = []
        for slot, subject in zip(slots, stored, strict=True):
            history = self.histories[slot] = _history_from(subject.field, subject.record, subject.trailer)
            self.has_sequence_offsets |= history.sequence_offset > 0
            parts += subject.record, *map(pages.__getitem__, subject.page_fields)
        self._unpack(slots, [subject.sizes for subject in stored], parts)
        return slots

    def fill_histories(self, slots: Sequence[int], values: Mapping[bytes, bytes]) -> None:
        """Makes whole subjects ready to take responses. `values` are those of their `stored_fields`."""
        histories = [self.histories[slot] for slot in slots]
        for slot, history in zip(slots, histories, strict=True):
            if history.is_format_1:
                history.set_summary(self.record_of(slot))
            else:
                history.fill(values)
            self.entries_held += history.size
        self.id_index.index(slots, histories)

    def record_of(self, slot: int) -> list[bytes]:
        """A copy of the subject's head, and of the rows of each list."""
        head = self.records.heads[slot : slot + 1]
        return [head.tobytes(), *(self.rows(slot, number).tobytes() for number in ALL_LISTS)]

    def put_records(self, slots: Sequence[int], records: Sequence[Sequence[bytes]]) -> None:
        """Gives these subjects other records, all of which the next commit will write."""
        places = np.array(slots, np.int64)
        stored_pages = [table.spans["stored_pages"][places] for table in self.records.ragged_tables]
        packed = [packed_record(record) for record in records]
        self._unpack(slots, [sizes for sizes, _ in packed], [data for _, data in packed])
        self.records.closed[places] = ClosedRanges.zeros(1)
        for table, pages in zip(self.records.ragged_tables, stored_pages, strict=True):
            table.spans["stored_pages"][places] = pages
            for slot in places[table.spans["size"][places] >= PAGE_ROWS].tolist():
                touch_from(table, slot, 0)

    def _unpack(self, slots: Sequence[int], list_sizes: Sequence[list[int]], parts: Sequence[bytes]) -> None:
        if not slots:
            return
        places = np.array(slots)
        sizes = np.array(list_sizes, np.int64)
        self.make_room(np.where(sizes, 2 * sizes + PAGE_ROWS, 0).sum(axis=0).tolist())
        unpack(*self._raw, places, sizes, np.frombuffer(b"".join(parts), np.uint8))
        for number, table in enumerate(self.records.ragged_tables):
            if number != SITES:
                _index(table, places)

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

    def forget(self, slot: int) -> tuple[list[bytes], list[bytes]]:
        """Drops a subject. Returns the fields of its stored pages, and those of its history."""
        field = self.fields[slot]
        scale, subject = names_of(field)
        del self.slots[scale][subject]
        history = self.histories[slot]
        self.histories[slot] = SubjectHistory(field)
        pages = [
            page_field(field, number, page)
            for number, table in enumerate(self.records.ragged_tables)
            for page in range(table.spans["stored_pages"][slot])
        ]
        return pages, [*history.stored_fields, *history.unstored]

    def drain_changes(self, slots: Sequence[int]) -> Changes:
        """What a commit must write for these subjects. They then count as stored."""
        packed, ends, pages = pack(*self._raw, np.array(slots, np.int64))
        records = packed.data
        bounds = ends.tolist()
        changes = Changes({}, {}, [], {})
        for slot, start, end in zip(slots, bounds, bounds[1:], strict=False):
            history = self.histories[slot]
            changes.heads[history.subject_field] = b"".join((records[start:end], *history.trailer()))
            if history.unstored:
                changes.history.update(history.unstored)
                history.unstored = {}
        tables = self._raw[1]
        for slot, number, page, start, end in pages.tolist():
            field = page_field(self.fields[slot], number, page)
            if end > start:
                changes.pages[field] = tables[number].data[start:end].tobytes()
            else:
                changes.dropped_pages.append(field)
        return changes


@kernel
def _index(ragged_table: RaggedTable, slots: Array) -> None:
    for slot in slots:
        reindex(ragged_table, slot)
