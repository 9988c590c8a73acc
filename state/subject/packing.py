"""A subject's stored form.

It is stored under its name as one value: the sizes of its lists, its `Head`, and the unfilled last page of
each list. The trailer of its history follows. Each full page has a field of its own.
"""

import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ogive.models.compiled import Array, allocating_kernel, subkernel
from ogive.models.dynamics.detector import ChangeDetector
from ogive.models.dynamics.sites import Site
from ogive.models.dynamics.versions import Version
from ogive.models.filter import OwnItem, OwnSkill
from ogive.state.ragged_table import PAGE_ROWS, RaggedTable, mark_stored, rows_for

from .head import Head, Output, Result, SeenId, StoredForecast

ROW_TYPES = (OwnItem, OwnSkill, SeenId, Site, ChangeDetector, Version, Result, Output, StoredForecast)
ITEMS, SKILLS, IDS, SITES, DETECTORS, VERSIONS, RESULTS, OUTPUTS, FORECASTS = ALL_LISTS = range(
    len(ROW_TYPES)
)

_SIZES = struct.Struct(f"<{len(ROW_TYPES)}I")
_SIZES_BYTES, _HEAD_BYTES = _SIZES.size, Head.dtype.itemsize
_ROW_BYTES = [row.dtype.itemsize for row in ROW_TYPES]


def page_field(field: bytes, list_number: int, page: int) -> bytes:
    return b"%b\xff%d.%d" % (field, list_number, page)


def split_value(value: bytes) -> tuple[bytes, bytes]:
    """A stored value as the subject's record and its history's trailer. Format 1 has no trailer."""
    sizes = _SIZES.unpack_from(value)
    length = _SIZES_BYTES + _HEAD_BYTES
    length += sum([size % PAGE_ROWS * row for size, row in zip(sizes, _ROW_BYTES, strict=True)])
    return value[:length], value[length:]


def head_in(value: bytes) -> bytes:
    return value[_SIZES_BYTES : _SIZES_BYTES + _HEAD_BYTES]


def packed_record(record: Sequence[bytes]) -> tuple[list[int], bytes]:
    """From a head and the rows of each list, the lists' sizes and the bytes that `unpack` reads."""
    head, *lists = record
    sizes = [len(rows) // row for rows, row in zip(lists, _ROW_BYTES, strict=True)]
    tails = []
    pages = []
    for rows, size, row in zip(lists, sizes, _ROW_BYTES, strict=True):
        end_of_pages = (size - size % PAGE_ROWS) * row
        pages.append(rows[:end_of_pages])
        tails.append(rows[end_of_pages:])
    return sizes, b"".join([_SIZES.pack(*sizes), head, *tails, *pages])


class StoredSubject(NamedTuple):
    """A subject's value as read from the store, with the rows wanted of each list and the pages they take."""

    field: bytes
    record: bytes
    trailer: bytes
    sizes: list[int]
    page_fields: list[bytes]

    @classmethod
    def of(cls, field: bytes, value: bytes, lists: Iterable[int], most_rows: int | None) -> "StoredSubject":
        """`most_rows` is a whole number of pages."""
        stored = _SIZES.unpack_from(value)
        sizes = [0] * len(ROW_TYPES)
        pages = []
        for number in sorted(lists):
            sizes[number] = min(stored[number], most_rows or stored[number])
            if sizes[number] >= PAGE_ROWS:
                pages += [page_field(field, number, page) for page in range(sizes[number] // PAGE_ROWS)]
        return cls(field, *split_value(value), sizes, pages)


class RawRaggedTable(NamedTuple):
    """A ragged table without its row type, so that one kernel can loop over all of them."""

    data: Array
    row_bytes: int
    dirty: Array
    spans: Array
    used: Array

    @classmethod
    def of(cls, ragged_table: RaggedTable) -> "RawRaggedTable":
        return cls(
            ragged_table.rows.view(np.uint8),
            ragged_table.rows.itemsize,
            ragged_table.dirty,
            ragged_table.spans,
            ragged_table.used,
        )


@subkernel
def _copy(target: Array, at: int, source: Array, start: int, count: int) -> int:
    into, out_of = target[at : at + count], source[start : start + count]
    for byte in range(count):
        into[byte] = out_of[byte]
    return count


@subkernel
def _tail(ragged_table: RawRaggedTable, slot: int) -> tuple[int, int]:
    """Where the unfilled last page starts, and its length, in bytes."""
    span = ragged_table.spans[slot]
    rows = span.size % PAGE_ROWS
    return (span.start + span.size - rows) * ragged_table.row_bytes, rows * ragged_table.row_bytes


@allocating_kernel
def pack(heads: Array, ragged_tables: tuple[RawRaggedTable, ...], slots: Array) -> tuple[Array, Array, Array]:
    """The subjects' values end to end with their bounds, and the pages to write or drop.

    A page is (slot, list, page, first byte, end byte), and is empty if its list has shrunk away from it.
    """
    ends = np.zeros(len(slots) + 1, np.int64)
    for place, slot in enumerate(slots):
        ends[place + 1] = ends[place] + _SIZES_BYTES + _HEAD_BYTES
        for number in range(len(ragged_tables)):
            ends[place + 1] += _tail(ragged_tables[number], slot)[1]
    packed = np.empty(ends[-1], np.uint8)
    pages = [(0, 0, 0, 0, 0)]  # tells Numba the type, and is left out below
    for place, slot in enumerate(slots):
        sizes, at = (
            packed[ends[place] : ends[place] + _SIZES_BYTES].view(np.uint32),
            ends[place] + _SIZES_BYTES,
        )
        at += _copy(packed, at, heads, slot * _HEAD_BYTES, _HEAD_BYTES)
        for number in range(len(ragged_tables)):
            ragged_table = ragged_tables[number]
            span, (start, count) = ragged_table.spans[slot], _tail(ragged_table, slot)
            sizes[number] = span.size
            at += _copy(packed, at, ragged_table.data, start, count)
            first, full, length = (
                span.start // PAGE_ROWS,
                span.size // PAGE_ROWS,
                PAGE_ROWS * ragged_table.row_bytes,
            )
            for page in range(span.first_dirty_page, full):
                if ragged_table.dirty[first + page]:
                    ragged_table.dirty[first + page] = False
                    pages.append((slot, number, page, (first + page) * length, (first + page + 1) * length))
            for page in range(full, span.stored_pages):
                pages.append((slot, number, page, 0, 0))
            mark_stored(span)
    return packed, ends, np.array(pages, np.int64)[1:]


@allocating_kernel
def unpack(
    heads: Array, ragged_tables: tuple[RawRaggedTable, ...], slots: Array, sizes: Array, packed: Array
) -> None:
    """Fills new slots from `packed`: each subject's value, followed by its wanted pages in order."""
    at = 0
    for place, slot in enumerate(slots):
        stored = packed[at : at + _SIZES_BYTES].view(np.uint32)
        at += _SIZES_BYTES + _copy(heads, slot * _HEAD_BYTES, packed, at + _SIZES_BYTES, _HEAD_BYTES)
        for number in range(len(ragged_tables)):
            ragged_table = ragged_tables[number]
            span = ragged_table.spans[slot]
            span.start, span.size, span.capacity = (
                ragged_table.used[0],
                sizes[place, number],
                rows_for(sizes[place, number]),
            )
            ragged_table.used[0] += span.capacity
            mark_stored(span)
            start, count = _tail(ragged_table, slot)
            _copy(ragged_table.data, start, packed, at, count)
            at += stored[number] % PAGE_ROWS * ragged_table.row_bytes
        for number in range(len(ragged_tables)):
            ragged_table = ragged_tables[number]
            span = ragged_table.spans[slot]
            at += _copy(
                ragged_table.data,
                span.start * ragged_table.row_bytes,
                packed,
                at,
                span.stored_pages * PAGE_ROWS * ragged_table.row_bytes,
            )
