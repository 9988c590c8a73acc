"""The backup file.

    ogive-backup VERSION\\n  |  one Zstandard frame  |  SHA-256 of all that precedes it

The frame holds MessagePack values, each after its length in four bytes: a `Manifest`, then `TablePart`s.
"""

import hashlib
import os
import re
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from ogive.state.compression import zstd
from ogive.state.format import FORMAT_VERSION
from ogive.state.stores import Table
from ogive.state.stores.base import check_format

BACKUP_VERSION = 1
_MAX_CHUNK_BYTES = 1 << 30
_LENGTH = struct.Struct("<I")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class Position(Struct):
    """Where a partition of the responses topic had been read to."""

    offset: int
    origin: int | None


class Manifest(Struct):
    store_format: int
    source: str
    topic_id: str | None  # Kafka's own, which a topic made anew under the same name does not share
    positions: list[Position]  # none for the embedded store
    is_complete: bool  # the topic held no record that the store had not counted
    last_position: int = 0  # of any entry in a history


class TablePart(Struct, array_like=True):
    table: Table
    partition: int
    entries: dict[bytes, bytes]


@contextmanager
def writing(file: Path, manifest: Manifest) -> Iterator[Callable[[TablePart], None]]:
    """The file appears only once it is whole and on the disk, and only its owner may read it."""
    with _appearing_whole(file) as output:
        output.write(b"ogive-backup %d\n" % BACKUP_VERSION)
        with zstd.ZstdFile(output, "w") as frame:

            def add(value: Manifest | TablePart) -> None:
                data = msgspec.msgpack.encode(value)
                frame.write(_LENGTH.pack(len(data)))
                frame.write(data)

            add(manifest)
            yield add
            frame.write(_LENGTH.pack(0))
        output.write(_checksum(output, output.tell()))
        output.flush()
        os.fsync(output.fileno())


@contextmanager
def _appearing_whole(file: Path) -> Iterator[IO[bytes]]:
    """Writes to a file with no name, of which a kill leaves nothing, and names it at the end.

    Outside Linux, and on some file systems, it must have a name. That is then one in plain sight.
    """
    try:
        handle = os.open(file.parent, os.O_TMPFILE | os.O_RDWR, 0o600)
    except (AttributeError, OSError):
        handle, name = tempfile.mkstemp(".partial", f"{file.name}.", file.parent)
        try:
            with os.fdopen(handle, "w+b") as output:
                yield output
            Path(name).rename(file)
        finally:
            Path(name).unlink(missing_ok=True)
    else:
        with os.fdopen(handle, "w+b") as output:
            yield output
            # The path is absolute. `src_dir_fd` only makes Python call `linkat`, which can follow the link.
            os.link(f"/proc/self/fd/{handle}", file, src_dir_fd=handle)


class Archive:
    """A backup whose versions and checksum have been checked."""

    def __init__(self, file: Path, content: IO[bytes]) -> None:
        self._file, self._content = file, content
        if not (heading := re.fullmatch(rb"ogive-backup (\d{1,9})\n", content.readline(32))):
            raise ValueError(f"{file} is not a backup of Ogive")
        check_format(str(file), int(heading[1]), BACKUP_VERSION)
        self.checksum = _checksum(content, content.seek(0, os.SEEK_END) - _CHECKSUM_BYTES)
        if content.read() != self.checksum:
            raise ValueError(f"{file} is damaged or cut short: its checksum does not match")
        content.seek(heading.end())
        self._frame = zstd.ZstdFile(content)
        self.manifest = msgspec.msgpack.decode(self._next(), type=Manifest)
        check_format(f"the store in {file}", self.manifest.store_format, FORMAT_VERSION)

    def chunks(self) -> Iterator[TablePart]:
        return map(msgspec.msgpack.Decoder(TablePart).decode, iter(self._next, b""))

    @property
    def share_read(self) -> float:
        return self._content.tell() / os.fstat(self._content.fileno()).st_size

    def _next(self) -> bytes:
        try:
            (length,) = _LENGTH.unpack(self._frame.read(_LENGTH.size))
            if length > _MAX_CHUNK_BYTES:
                raise ValueError(f"{self._file} holds a part of more than {_MAX_CHUNK_BYTES:,} bytes")
            return self._frame.read(length)
        except (zstd.ZstdError, EOFError, struct.error) as error:
            raise ValueError(f"{self._file} is damaged: {error}") from None


def _checksum(content: IO[bytes], length: int) -> bytes:
    """Of the first `length` bytes, after which it leaves the file."""
    digest = hashlib.sha256()
    content.seek(0)
    for start in range(0, length, 1 << 20):
        digest.update(content.read(min(length - start, 1 << 20)))
    return digest.digest()
