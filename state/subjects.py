"""The subjects that a worker holds in memory, and their stored form.

A subject is stored under its name as one value: four list sizes, its `Head`, and the unfilled last page of
each list (items, skills, ids, sites). Each full page has a field of its own.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..models.adaptive.selection import ClosedRuns
from ..models.compiled import Array, allocating_kernel, kernel, subkernel
from ..models.dynamics.sites import Site
from ..models.filter import OwnItem, OwnSkill
from .format import key_of
from .head import Head, SeenId
from .shelf import PAGE_ROWS, Shelf, grown, mark_stored, move, reindex, rows_wanted

ROW_TYPES = (OwnItem, OwnSkill, SeenId, Site)
ITEMS, SKILLS, IDS, SITES = ALL_LISTS = range(len(ROW_TYPES))
_SIZES = struct.Struct("<4I")
_TAILS_AT = _SIZES.size + Head.dtype.itemsize


class Records(NamedTuple):
    """What the kernels see. A subject is the same slot in each."""

    heads: Array
    closed: Array  # a cache for selection; never stored
    items: Shelf
    skills: Shelf
    ids: Shelf
    sites: Shelf

    @property
    def shelves(self) -> tuple[Shelf, ...]:
        return self[2:]


def subject_field(scale: str, subject: str) -> bytes:
    """Names cannot run together, because no byte of UTF-8 is 0xFF."""
    return scale.encode() + b"\xff" + subject.encode()


def names_of(field: bytes) -> tuple[str, str]:
    scale, subject = field.split(b"\xff")
    return scale.decode(), subject.decode()


def _page_field(field: bytes, list_number: int, page: int) -> bytes:
    return b"%b\xff%d.%d" % (field, list_number, page)


class StoredSubject(NamedTuple):
    """A subject's value as read from the store, and the way to its pages."""

    field: bytes
    value: bytes

    def page_fields(self, lists: Iterable[int], most_rows: int | None) -> list[bytes]:
        sizes = [min(size, most_rows or size) for size in _SIZES.unpack_from(self.value)]
        return [_page_field(self.field, n, page) for n in lists for page in range(sizes[n] // PAGE_ROWS)]

    def rows(self, list_number: int, pages: dict[bytes, bytes], most_rows: int | None) -> Array:
        """The rows of a list. `most_rows` is a whole number of pages."""
        sizes = _SIZES.unpack_from(self.value)
        tails = [size % PAGE_ROWS * row.dtype.itemsize for size, row in zip(sizes, ROW_TYPES, strict=True)]
        start = _TAILS_AT + sum(tails[:list_number])
        parts = [pages[field] for field in self.page_fields([list_number], most_rows)]
        parts.append(self.value[start : start + tails[list_number]])
        return np.frombuffer(b"".join(parts), ROW_TYPES[list_number].dtype)[:most_rows]


class Changes(NamedTuple):
    heads: dict[bytes, bytes]
    pages: dict[bytes, bytes]
    dropped_pages: list[bytes]


class Subjects:
    def __init__(self) -> None:
        shelves = (Shelf.empty(row, 4 * PAGE_ROWS, 4) for row in ROW_TYPES)
        self.records = Records(Head.zeros(4), ClosedRuns.zeros(4), *shelves)
        self.slots: dict[str, dict[str, int]] = {}
        self.fields: list[bytes] = []

    @property
    def bytes_used(self) -> int:
        per_subject = Head.dtype.itemsize + ClosedRuns.dtype.itemsize + 200  # 200 for its name and slot
        return len(self.fields) * per_subject + sum(shelf.bytes_used for shelf in self.records.shelves)

    def slot_of(self, scale: str, subject: str) -> int | None:
        return self.slots.get(scale, {}).get(subject)

    def add(self, scale: str, subject: str) -> int:
        """Makes a slot for a subject that has no responses yet."""
        slot = self.slots.setdefault(scale, {})[subject] = len(self.fields)
        self.fields.append(subject_field(scale, subject))
        if slot == len(self.records.heads):
            self.make_room(0)
        self.records.heads["key"][slot] = key_of(subject)
        return slot

    def make_room(self, rows: int, only: int | None = None) -> None:
        records, subjects = self.records, len(self.fields)
        shelves = (
            s.with_room(rows if only in (None, n) else 0, subjects) for n, s in enumerate(records.shelves)
        )
        self.records = Records(grown(records.heads, subjects), grown(records.closed, subjects), *shelves)

    def restore(
        self, stored: StoredSubject, pages: dict[bytes, bytes], lists: Iterable[int], most_rows: int | None
    ) -> int:
        slot = self.add(*names_of(stored.field))
        self.records.heads[slot : slot + 1].view(np.uint8).data[:] = stored.value[_SIZES.size : _TAILS_AT]
        for number in lists:
            rows = stored.rows(number, pages, most_rows)
            while not _fill(self.records.shelves[number], slot, rows):
                self.make_room(2 * len(rows) + PAGE_ROWS, only=number)
            if number != SITES and len(rows):
                reindex(self.records.shelves[number], slot)
        return slot

    def rows(self, slot: int, list_number: int) -> Array:
        shelf = self.records.shelves[list_number]
        start, size = shelf.spans[slot].item()[:2]
        return shelf.rows[start : start + size]

    def forget(self, slot: int) -> Iterator[bytes]:
        """Drops a subject, and yields the fields of its stored pages."""
        field = self.fields[slot]
        scale, subject = names_of(field)
        del self.slots[scale][subject]
        for number, shelf in enumerate(self.records.shelves):
            yield from (_page_field(field, number, page) for page in range(shelf.spans["stored_pages"][slot]))

    def take_changes(self, slots: Sequence[int]) -> Changes:
        """What a commit must write for these subjects. They then count as stored."""
        lists = tuple(
            _Bytes(s.rows.view(np.uint8), s.rows.itemsize, s.dirty, s.spans) for s in self.records.shelves
        )
        packed, ends, pages = _pack(self.records.heads.view(np.uint8), lists, np.array(slots, np.int64))
        values, fields, bounds = packed.tobytes(), self.fields, ends.tolist()
        heads = {fields[slot]: values[a:b] for slot, a, b in zip(slots, bounds, bounds[1:], strict=False)}
        changes = Changes(heads, {}, [])
        for slot, number, page, start, end in pages.tolist():
            field = _page_field(fields[slot], number, page)
            if end > start:
                changes.pages[field] = lists[number].data[start:end].tobytes()
            else:
                changes.dropped_pages.append(field)
        return changes


class _Bytes(NamedTuple):
    """A shelf without its row type, so that one kernel can loop over all of them."""

    data: Array
    row_bytes: int
    dirty: Array
    spans: Array


@kernel
def _fill(shelf: Shelf, slot: int, rows: Array) -> bool:
    if not move(shelf, slot, rows_wanted(shelf, slot, len(rows))):
        return False
    span = shelf.spans[slot]
    span.size = len(rows)
    for row in range(len(rows)):
        shelf.rows[span.start + row] = rows[row]
    mark_stored(span)
    return True


@subkernel
def _copy(target: Array, at: int, source: Array) -> int:
    part = target[at : at + len(source)]
    for byte in range(len(source)):
        part[byte] = source[byte]
    return at + len(source)


@allocating_kernel
def _tail(rows: _Bytes, slot: int) -> Array:
    span = rows.spans[slot]
    end = span.start + span.size
    return rows.data[(end - span.size % PAGE_ROWS) * rows.row_bytes : end * rows.row_bytes]


_HEAD_BYTES = Head.dtype.itemsize


@allocating_kernel
def _pack(heads: Array, lists: tuple[_Bytes, ...], slots: Array) -> tuple[Array, Array, Array]:
    """The subjects' values end to end with their bounds, and a row for each page to write or drop."""
    ends = np.zeros(len(slots) + 1, np.int64)
    for place, slot in enumerate(slots):
        ends[place + 1] = ends[place] + _TAILS_AT
        for rows in lists:
            ends[place + 1] += len(_tail(rows, slot))
    packed, sizes = np.empty(ends[-1], np.uint8), np.empty(len(lists), np.uint32)
    pages = [(0, 0, 0, 0, 0)]  # tells Numba the type, and is left out below
    for place, slot in enumerate(slots):
        for number in range(len(lists)):
            sizes[number] = lists[number].spans[slot].size
        at = _copy(packed, ends[place], sizes.view(np.uint8))
        at = _copy(packed, at, heads[slot * _HEAD_BYTES : (slot + 1) * _HEAD_BYTES])
        for number in range(len(lists)):
            at = _copy(packed, at, _tail(lists[number], slot))
            _list_changed_pages(lists[number], slot, number, pages)
    return packed, ends, np.array(pages, np.int64)[1:]


@allocating_kernel
def _list_changed_pages(
    rows: _Bytes, slot: int, number: int, pages: list[tuple[int, int, int, int, int]]
) -> None:
    """Lists (slot, list, page, first byte, end byte). A page that the list has shrunk from is empty."""
    span, page_bytes = rows.spans[slot], PAGE_ROWS * rows.row_bytes
    first, full = span.start // PAGE_ROWS, span.size // PAGE_ROWS
    for page in range(span.first_dirty_page, full):
        if rows.dirty[first + page]:
            rows.dirty[first + page] = False
            pages.append((slot, number, page, (first + page) * page_bytes, (first + page + 1) * page_bytes))
    for page in range(full, span.stored_pages):
        pages.append((slot, number, page, 0, 0))
    mark_stored(span)
