"""Asks the processor for the records that the next responses will need.

A response's subject is seldom in the cache, and each of its lists takes up to three reads, one after the
other: the span, the bucket and the row. Each is asked for one response before the next can be.
"""

from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ogive.models.adaptive.catalog import Shared
from ogive.models.compiled import Array, subkernel
from ogive.state.ragged_table import RaggedTable
from ogive.state.subject.head import WHOLE, Head
from ogive.state.subject.subjects import Records

from .records import Observation

_LINE = 64  # bytes
_HEAD_BYTES = Head.dtype.itemsize


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, array: Any, row: Any, byte: Any) -> Any:
    """A hint, which does nothing if the place is outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        found, word = context.make_array(signature.args[0])(context, builder, arguments[0]), ir.IntType(32)
        offset = builder.add(builder.mul(arguments[1], found.itemsize), arguments[2])
        address = cgutils.pointer_add(builder, found.data, offset, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, word(0), word(3), word(1)])  # to read, to keep, and as data

    return types.void(array, types.intp, types.intp), generate


@subkernel
def _spans(records: Records, slot: int) -> None:
    for byte in range(0, _HEAD_BYTES + _LINE, _LINE):
        _prefetch(records.heads, slot, byte)
    _prefetch(records.items.spans, slot, 0)
    _prefetch(records.skills.spans, slot, 0)
    _prefetch(records.ids.spans, slot, 0)
    _prefetch(records.sites.spans, slot, 0)
    _prefetch(records.detectors.spans, slot, 0)


@subkernel
def _bucket_of(ragged_table: RaggedTable, slot: int, key: int) -> int:
    span = ragged_table.spans[slot]
    return int(2 * span.start + (key & (2 * span.capacity - 1)))


@subkernel
def _end(ragged_table: RaggedTable, slot: int) -> None:
    """The last row, and the one that may be added."""
    span = ragged_table.spans[slot]
    for byte in range(-ragged_table.rows.itemsize, ragged_table.rows.itemsize, _LINE // 2):
        _prefetch(ragged_table.rows, span.start + span.size, byte)


@subkernel
def _bucket(ragged_table: RaggedTable, slot: int, key: int) -> None:
    if key != 0 and ragged_table.spans[slot].capacity > 0:
        _prefetch(ragged_table.buckets, _bucket_of(ragged_table, slot, key), 0)


@subkernel
def _rows(ragged_table: RaggedTable, slot: int, key: int) -> None:
    """The rows that the search for a key will meet first."""
    span = ragged_table.spans[slot]
    for probe in range(4 if key != 0 and span.capacity > 0 else 0):
        row = ragged_table.buckets[_bucket_of(ragged_table, slot, key + probe)] - 1
        if row < 0:
            break
        for byte in range(0, ragged_table.rows.itemsize + _LINE - 1, _LINE):
            _prefetch(ragged_table.rows, span.start + row, min(byte, ragged_table.rows.itemsize - 1))


@subkernel
def _first_skill(observation: Observation, shared: Shared) -> int:
    skills = shared.skill_sets[observation.skill_set or shared.items[observation.item].skill_set]
    return shared.skill_keys[skills.rows[0]] if skills.size else 0


@subkernel
def look_ahead(upcoming: Array, records: Records, shared: Shared) -> None:
    """`upcoming` are the observations after the present one."""
    if len(upcoming) < 3:
        return
    far: Observation = upcoming[2]
    _spans(records, far.slot)
    _prefetch(shared.items, far.item, 0)
    _prefetch(shared.item_terms, far.item, 0)

    near: Observation = upcoming[1]
    _bucket(records.items, near.slot, shared.items[near.item].key)
    _bucket(records.skills, near.slot, _first_skill(near, shared))
    _bucket(records.ids, near.slot, near.id)
    _bucket(records.detectors, near.slot, WHOLE)
    _end(records.items, near.slot)
    _end(records.ids, near.slot)
    _end(records.sites, near.slot)

    first: Observation = upcoming[0]
    _rows(records.items, first.slot, shared.items[first.item].key)
    _rows(records.skills, first.slot, _first_skill(first, shared))
    _rows(records.ids, first.slot, first.id)
    _rows(records.detectors, first.slot, WHOLE)
    _rows(records.detectors, first.slot, _first_skill(first, shared))
