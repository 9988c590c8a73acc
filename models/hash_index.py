"""One subject's rows, found by 64-bit key in constant time."""

from typing import NamedTuple

from .compiled import Array, subkernel


class HashIndex(NamedTuple):
    """`buckets` is an open-addressed table of row numbers plus one. Its length is a power of two, or zero."""

    rows: Array
    buckets: Array


@subkernel
def _probe(table: HashIndex, key: int) -> int:
    mask = len(table.buckets) - 1
    bucket = key & mask
    while table.buckets[bucket] != 0 and table.rows[table.buckets[bucket] - 1].key != key:
        bucket = (bucket + 1) & mask
    return bucket


@subkernel
def find(table: HashIndex, key: int) -> int:
    """The row that has this key, or -1."""
    return table.buckets[_probe(table, key)] - 1 if len(table.buckets) else -1


@subkernel
def enter(table: HashIndex, row: int) -> None:
    table.buckets[_probe(table, table.rows[row].key)] = row + 1


@subkernel
def scramble(first: int, second: int) -> int:
    """A hash of two integers that looks random, and is the same on every worker."""
    mixed = (first ^ (second * 0x2545F4914F6CDD1D)) * 0x5851F42D4C957F2D
    mixed = (mixed ^ (mixed >> 29)) * 0x14057B7EF767814F
    return (mixed ^ (mixed >> 32)) & 0x7FFFFFFFFFFFFFFF


@subkernel
def uniform(first: int, second: int) -> float:
    return (scramble(first, second) >> 10) / 2.0**53
