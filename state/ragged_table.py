"""One growing list of rows per subject, all in a single array that kernels can work on.

A subject's rows lie together, in the order they were added. They are stored in pages, and a commit writes
only the pages that changed, so its cost does not follow the length of the list.
"""

from typing import NamedTuple

import numpy as np

from ogive.models.compiled import I32, I64, Array, Record, kernel, subkernel
from ogive.models.hash_index import HashIndex, enter, find

PAGE_ROWS = 16
_NONE_DIRTY = 2**31 - 1


class Extent(Record):
    start: I64
    size: I32
    capacity: I32  # zero, or a power of two from PAGE_ROWS up
    stored_pages: I32
    first_dirty_page: I32


class RaggedTable(NamedTuple):
    rows: Array
    buckets: Array  # two per row
    dirty: Array  # a flag per page
    spans: Array  # one per subject
    used: Array  # one number: the rows handed out so far

    @classmethod
    def empty(cls, row: type[Record], rows: int, subjects: int) -> "RaggedTable":
        flags = np.zeros(rows // PAGE_ROWS, bool)
        return cls(
            row.zeros(rows),
            np.zeros(2 * rows, np.int32),
            flags,
            Extent.zeros(subjects),
            np.zeros(1, np.int64),
        )

    def with_room(self, rows: int, subjects: int) -> "RaggedTable":
        """This table, with at least `rows` free rows and spans for `subjects`."""
        all_rows = grown(self.rows, int(self.used[0]) + rows)
        buckets = grown(self.buckets, 2 * len(all_rows))
        dirty = grown(self.dirty, len(all_rows) // PAGE_ROWS)
        return RaggedTable(all_rows, buckets, dirty, grown(self.spans, subjects), self.used)

    def repacked(self) -> "RaggedTable":
        """A copy without the rows that subjects have moved out of, and with room for any subject to move."""
        spans = self.spans.view(np.uint8).copy().view(Extent.dtype)
        pages = spans["capacity"].astype(np.int64) // PAGE_ROWS
        starts = np.cumsum(pages) - pages
        held = int(pages.sum())
        kept = np.repeat(spans["start"] // PAGE_ROWS - starts, pages) + np.arange(held)
        spans["start"] = starts * PAGE_ROWS
        room = max(held, 2 * int(pages.max()), 1)

        def moved(array: Array, per_page: int) -> Array:
            new = np.zeros((held + room) * per_page, array.dtype)
            width = per_page * array.itemsize
            source, target = (each.view(np.uint8).reshape(-1, width) for each in (array, new))
            source.take(kept, axis=0, out=target[:held], mode="clip")  # other modes copy twice
            return new

        rows = moved(self.rows, PAGE_ROWS)
        buckets = moved(self.buckets, 2 * PAGE_ROWS)
        return RaggedTable(rows, buckets, moved(self.dirty, 1), spans, np.array([held * PAGE_ROWS]))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)


def grown(array: Array, length: int) -> Array:
    """The array itself if it is long enough, else a copy padded with zeros to a power of two."""
    if len(array) >= length:
        return array
    larger = np.zeros(1 << (length - 1).bit_length(), array.dtype)
    larger.view(np.uint8)[: array.nbytes] = array.view(np.uint8)
    return larger


@subkernel
def index_of(table: RaggedTable, slot: int) -> HashIndex:
    """All the rows set aside for a subject, used or not, and their index."""
    start = table.spans[slot].start
    end = start + table.spans[slot].capacity
    return HashIndex(table.rows[start:end], table.buckets[2 * start : 2 * end])


@subkernel
def rows_for(size: int) -> int:
    capacity = PAGE_ROWS if size else 0
    while capacity < size:
        capacity *= 2
    return capacity


@subkernel
def rows_wanted(table: RaggedTable, slot: int, more: int) -> int:
    """The capacity that the subject must move to before it adds `more` rows; zero if they fit."""
    span = table.spans[slot]
    return 0 if span.size + more <= span.capacity else rows_for(span.size + more)


@subkernel
def move(table: RaggedTable, slot: int, capacity: int) -> bool:
    """Gives a subject `capacity` fresh rows and copies its own there. False if the table is full."""
    span = table.spans[slot]
    start = table.used[0]
    if start + capacity > len(table.rows):
        return False
    for row in range(span.size):
        table.rows[start + row] = table.rows[span.start + row]
    for page in range(span.capacity // PAGE_ROWS):
        table.dirty[start // PAGE_ROWS + page] = table.dirty[span.start // PAGE_ROWS + page]
    span.start = start
    span.capacity = capacity
    table.used[0] += capacity
    return True


@subkernel
def reindex(table: RaggedTable, slot: int) -> None:
    index = index_of(table, slot)
    for bucket in range(len(index.buckets)):
        index.buckets[bucket] = 0
    for row in range(table.spans[slot].size):
        enter(index, row)


@subkernel
def reserve(table: RaggedTable, slot: int, more: int) -> bool:
    """Makes sure that `more` keyed rows can be added. False if the table must grow first."""
    capacity = rows_wanted(table, slot, more)
    if capacity == 0:
        return True
    if not move(table, slot, capacity):
        return False
    reindex(table, slot)
    return True


@subkernel
def drop_older_half(table: RaggedTable, slot: int) -> None:
    span = table.spans[slot]
    rows = index_of(table, slot).rows
    span.size //= 2
    for row in range(span.size):
        rows[row] = rows[span.size + row]
    freed = rows[span.size :].view(np.uint8)
    for byte in range(len(freed)):
        freed[byte] = 0
    reindex(table, slot)
    touch_from(table, slot, 0)


@subkernel
def reserve_within(table: RaggedTable, slot: int, limit: int) -> bool:
    """Makes room for one row. A list that has reached `limit`, a power of two, forgets its older half."""
    if table.spans[slot].size >= limit:
        drop_older_half(table, slot)
    return reserve(table, slot, 1)


@subkernel
def touch(table: RaggedTable, slot: int, row: int) -> None:
    span = table.spans[slot]
    page = row // PAGE_ROWS
    table.dirty[span.start // PAGE_ROWS + page] = True
    span.first_dirty_page = min(span.first_dirty_page, page)


@kernel
def touch_from(table: RaggedTable, slot: int, row: int) -> None:
    for page in range(row // PAGE_ROWS, (table.spans[slot].size + PAGE_ROWS - 1) // PAGE_ROWS):
        touch(table, slot, page * PAGE_ROWS)


@subkernel
def append(table: RaggedTable, slot: int, key: int) -> int:
    """Adds a row with this key, into room that was reserved. Returns its number."""
    span = table.spans[slot]
    index = index_of(table, slot)
    row = int(span.size)
    span.size += 1
    index.rows[row].key = key
    enter(index, row)
    touch(table, slot, row)
    return row


@kernel
def row_with_key(table: RaggedTable, slot: int, key: int) -> int:
    """Finds or adds a row, and marks it as changed. Returns -1 if the table must grow first."""
    row = find(index_of(table, slot), key)
    if row >= 0:
        touch(table, slot, row)
        return row
    return append(table, slot, key) if reserve(table, slot, 1) else -1


@subkernel
def mark_stored(span: Extent) -> None:
    span.stored_pages = span.size // PAGE_ROWS
    span.first_dirty_page = _NONE_DIRTY
