"""The two stored forms of a history's entries: lines of JSON, and blocks of compressed columns.

An entry is the fields of one response, without its subject and scale, and three of its own:

    position   when it was committed, in microseconds; it rises strictly within a partition
    lag        the microseconds by which its arrival came before that
    replaces   the position of the first entry with the same id, if this is a later one

A block is a header, the ids as 16 bytes each if all of them are UUIDs, and one Zstandard frame. The frame
holds a JSON object with an array for each field.
"""

import re
import struct
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, chain
from operator import sub
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ogive.models.compiled import Array
from ogive.state.compression import zstd

Entry = dict[str, Any]

_HEADER = struct.Struct("<qH?")  # the first position, the count of entries, and whether UUIDs follow
MAX_BLOCK_ENTRIES = 1024

_UUID_BYTES = 16
_UUID_LENGTH = 36
_UUIDS = re.compile(r"(?:[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12},)+")
_UUID_IN_JSON = np.frombuffer(b'"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx",', np.uint8)
_UUID_DIGITS = np.flatnonzero(ord("x") == _UUID_IN_JSON)

_compressor = zstd.ZstdCompressor(level=1)  # higher levels gain nothing on so few bytes
_encode = msgspec.json.Encoder().encode
_decode_lines = msgspec.json.Decoder(Entry).decode_lines
_decode_columns = msgspec.json.Decoder(dict[str, list[Any]]).decode
_split_columns = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def entries_in_lines(lines: bytes | bytearray) -> list[Entry]:
    return _decode_lines(lines)


def block_of(entries: Sequence[Entry]) -> bytes:
    """
    >>> entries = [{"position": 5, "score": 1.0}, {"position": 9, "error": "timeout"}]
    >>> entries_in_block(block_of(entries)) == entries
    True
    """
    columns = _columns_of(entries)
    positions = columns["position"]
    columns["position"] = [0, *map(sub, positions[1:], positions)]  # gaps have fewer digits
    uuids = _packed_uuids(columns.get("id", ()))
    if uuids:
        del columns["id"]
    header = _HEADER.pack(positions[0], len(entries), bool(uuids))
    return header + uuids + _compressor.compress(_encode(columns), zstd.ZstdCompressor.FLUSH_FRAME)


def first_position(block: bytes) -> int:
    position: int = _HEADER.unpack_from(block)[0]
    return position


def entry_count(block: bytes) -> int:
    count: int = _HEADER.unpack_from(block)[1]
    return count


def entries_in_block(block: bytes) -> list[Entry]:
    first, _, uuids, body = _opened(block)
    columns = _decode_columns(body)
    columns["position"] = [first + offset for offset in accumulate(columns["position"])]
    if uuids:
        columns["id"] = msgspec.json.decode(b"[%b]" % _uuids_as_json(uuids))
    return [
        {name: value for name, value in zip(columns, row, strict=True) if value is not None}
        for row in zip(*columns.values(), strict=True)
    ]


class Columns(NamedTuple):
    """The entries of several histories. Those of one history are in order of position."""

    owners: Array  # for each entry, the place of its history among those that were read
    positions: Array
    arrays: dict[str, bytes]  # each field that any entry has, as one JSON array


def read_columns(
    blocks: Sequence[Sequence[bytes]],
    tails: Sequence[bytes | bytearray],
    fields: Collection[str] | None = None,
) -> Columns:
    """Joins the blocks, and then the lines, of several histories, with no object for any sealed entry."""
    sealed = [_opened(block) for block in chain.from_iterable(blocks)]
    parts: list[dict[str, Any]] = []
    for _, _, uuids, body in sealed:
        part: dict[str, Any] = {name: memoryview(raw)[1:-1] for name, raw in _split_columns(body).items()}
        if uuids:
            part["id"] = _uuids_as_json(uuids)
        parts.append(part)
    counts = [count for _, count, _, _ in sealed]
    positions = _positions(parts, [first for first, _, _, _ in sealed], counts)
    owners = np.repeat(np.repeat(np.arange(len(blocks)), list(map(len, blocks))), np.array(counts, int))

    if unsealed := entries_in_lines(b"".join(tails)):
        columns = _columns_of(unsealed)
        parts.append({name: _encode(values)[1:-1] for name, values in columns.items()})
        counts.append(len(unsealed))
        positions = np.append(positions, columns["position"])
        owners = np.append(owners, np.repeat(np.arange(len(tails)), [tail.count(b"\n") for tail in tails]))

    names = {name for part in parts for name in part} - {"position"}
    wanted = names if fields is None else names.intersection(fields)
    return Columns(owners, positions, {name: _joined(name, parts, counts) for name in wanted})


def _columns_of(entries: Sequence[Entry]) -> dict[str, list[Any]]:
    names = dict.fromkeys(chain.from_iterable(entries))
    return {name: [entry.get(name) for entry in entries] for name in names}


def _opened(block: bytes) -> tuple[int, int, bytes, bytes]:
    """Its first position, its count of entries, its packed UUIDs if any, and its JSON."""
    first, count, has_uuids = _HEADER.unpack_from(block)
    frame_start = _HEADER.size + (count * _UUID_BYTES if has_uuids else 0)
    body = zstd.ZstdDecompressor().decompress(block[frame_start:])
    return first, count, block[_HEADER.size : frame_start], body


def _packed_uuids(ids: Collection[str | None]) -> bytes:
    """Empty unless every id is a UUID in lower case. As text, one compresses to half as much again."""
    if not ids or None in ids:
        return b""
    text = ",".join(ids) + ","  # type: ignore[arg-type]
    if len(text) != (_UUID_LENGTH + 1) * len(ids) or not _UUIDS.fullmatch(text):
        return b""
    return bytes.fromhex(text.replace("-", "").replace(",", ""))


def _uuids_as_json(uuids: bytes) -> bytes:
    """Quoted, and separated by commas."""
    digits = np.frombuffer(uuids.hex().encode(), np.uint8).reshape(-1, len(_UUID_DIGITS))
    texts = np.empty((len(digits), len(_UUID_IN_JSON)), np.uint8)
    texts[:] = _UUID_IN_JSON
    texts[:, _UUID_DIGITS] = digits
    return texts.tobytes()[:-1]


def _positions(parts: Iterable[dict[str, Any]], firsts: Sequence[int], counts: Sequence[int]) -> Array:
    gaps = msgspec.json.decode(b"[%b]" % b",".join(part["position"] for part in parts))
    totals = np.cumsum(np.array(gaps, np.int64))
    sizes = np.array(counts, np.int64)
    block_starts = np.cumsum(sizes) - sizes
    return np.asarray(totals + np.repeat(np.array(firsts, np.int64) - totals[block_starts], sizes))


def _joined(name: str, parts: Sequence[dict[str, Any]], counts: Sequence[int]) -> bytes:
    values = (
        part[name] if name in part else b"null" + b",null" * (count - 1)
        for part, count in zip(parts, counts, strict=True)
    )
    return b"[%b]" % b",".join(values)
