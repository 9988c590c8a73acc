"""One subject's history: a summary of what is no longer kept, sealed blocks, and a tail of new entries.

The tail is stored behind the subject's record, in the same value. Each block is written once, to a field of
its own. So a commit's cost does not follow the length of the history.
"""

import math
import struct
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from ogive.state.subject.head import Head

from .blocks import (
    MAX_BLOCK_ENTRIES,
    Entry,
    block_of,
    entries_in_block,
    entries_in_lines,
    entry_count,
    first_position,
)

TAIL_ENTRIES = 24  # a longer tail makes each commit larger, and a shorter one makes blocks compress worse

_HEADER = struct.Struct("<IIIIqId")
_SUMMARY = b"summary"


@dataclass(slots=True)
class SubjectHistory:
    subject_field: bytes
    first_block: int = 0  # the blocks before it have been folded into the summary, or rewritten
    block_count: int = 0
    sealed_size: int = 0  # the entries in those blocks
    sequence_offset: int = 0  # responses that have had a decision and no longer count
    recomputed_at: int = 0  # the position up to which the subject's record was last computed anew
    summarised: int = 0  # responses of which only the summary is kept
    summarised_until: float = -math.inf  # the time of the latest of those
    tail: bytearray = field(default_factory=bytearray)
    tail_size: int = 0
    is_format_1: bool = False  # then it has no entries, and the subject's record is its summary

    # These are filled in by `fill`, or as entries come.
    blocks: list[bytes] = field(default_factory=list)
    summary: bytes = b""  # the subject's record as it stood before the first entry

    # Fields of the history's table that the next commit must write, or with None drop.
    unstored: dict[bytes, bytes | None] = field(default_factory=dict)

    @classmethod
    def from_trailer(cls, subject_field: bytes, trailer: bytes) -> "SubjectHistory":
        tail = bytearray(trailer[_HEADER.size :])
        history = cls(subject_field, *_HEADER.unpack_from(trailer))
        history.tail = tail
        history.tail_size = tail.count(b"\n")
        return history

    def trailer(self) -> tuple[bytes, bytearray]:
        """In two parts, which saves a copy."""
        header = _HEADER.pack(
            self.first_block,
            self.block_count,
            self.sealed_size,
            self.sequence_offset,
            self.recomputed_at,
            self.summarised,
            self.summarised_until,
        )
        return header, self.tail

    @property
    def size(self) -> int:
        return self.sealed_size + self.tail_size

    def is_longer_than(self, limit: int) -> bool:
        """Whole blocks are folded, and the last one stays."""
        return self.size > limit and self.block_count > 1

    @property
    def stored_fields(self) -> list[bytes]:
        """What it has in the history's table."""
        if self.summarised and not self.is_format_1:
            return [*self._block_fields(), self._field(_SUMMARY)]
        return self._block_fields()

    def fill(self, values: Mapping[bytes, bytes]) -> None:
        """Takes the values of `stored_fields`."""
        self.blocks = [values[name] for name in self._block_fields()]
        if self.summarised and not self.is_format_1:
            self.summary = values[self._field(_SUMMARY)]

    def set_summary(self, record: Sequence[bytes]) -> None:
        """`record` is as `Subjects.record_of` gives it."""
        self.count_as_summarised(record[0])
        self.is_format_1 = False
        self.summary = msgspec.msgpack.encode(record)
        self.unstored[self._field(_SUMMARY)] = self.summary if self.summarised else None

    def summary_record(self) -> list[bytes] | None:
        return msgspec.msgpack.decode(self.summary, type=list[bytes]) if self.summary else None

    def count_as_summarised(self, head: bytes) -> None:
        sequence, time = np.frombuffer(head, Head.dtype)[["sequence", "time"]].item(0)
        self.summarised = sequence
        self.summarised_until = -math.inf if math.isnan(time) else time

    def seal(self) -> None:
        """Turns the tail into blocks."""
        entries = entries_in_lines(self.tail)
        self.tail = bytearray()
        self.tail_size = 0
        self._add_blocks(entries)

    def entries_around(self, position: int) -> list[Entry]:
        """Those of the block, or of the tail, in which this position lies."""
        if self.tail and position >= self._first_position_of_tail():
            return entries_in_lines(self.tail)
        return entries_in_block(self.blocks[bisect_right(self.blocks, position, key=first_position) - 1])

    def entries_after(self, position: int) -> list[Entry]:
        first = max(bisect_right(self.blocks, position, key=first_position) - 1, 0)
        entries = [entry for block in self.blocks[first:] for entry in entries_in_block(block)]
        entries += entries_in_lines(self.tail)
        return [entry for entry in entries if entry["position"] > position]

    def begins_after(self, position: int) -> bool:
        """Whether it held nothing at that position."""
        if self.summarised or self.recomputed_at:
            return False
        if self.blocks:
            return first_position(self.blocks[0]) > position
        return not self.tail or self._first_position_of_tail() > position

    def rewrite(self, entries: Iterable[Entry]) -> None:
        """Replaces all entries, in blocks under new numbers."""
        self._drop_blocks(self.block_count)
        self.tail = bytearray(msgspec.json.Encoder().encode_lines(entries))
        self.seal()

    def drop_before(self, position: int) -> None:
        """Drops the blocks that start before this position."""
        self._drop_blocks(bisect_right(self.blocks, position - 1, key=first_position))

    def _add_blocks(self, entries: list[Entry]) -> None:
        for start in range(0, len(entries), MAX_BLOCK_ENTRIES):
            block = block_of(entries[start : start + MAX_BLOCK_ENTRIES])
            self.unstored[self._field(b"%d" % (self.first_block + self.block_count))] = block
            self.blocks.append(block)
            self.block_count += 1
        self.sealed_size += len(entries)

    def _drop_blocks(self, count: int) -> None:
        self.unstored.update(dict.fromkeys(self._block_fields()[:count]))
        self.sealed_size -= sum(map(entry_count, self.blocks[:count]))
        self.first_block += count
        self.block_count -= count
        del self.blocks[:count]

    def _first_position_of_tail(self) -> int:
        position: int = entries_in_lines(self.tail[: self.tail.index(b"\n")])[0]["position"]
        return position

    def _block_fields(self) -> list[bytes]:
        numbers = range(self.first_block, self.first_block + self.block_count)
        return [self._field(b"%d" % number) for number in numbers]

    def _field(self, part: bytes) -> bytes:
        return b"%b\xff%b" % (self.subject_field, part)
