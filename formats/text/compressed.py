"""Gzip files and zip archives, with a limit on how far they may expand."""

import gzip
import io
import zipfile
from typing import IO, Any

from .errors import FileError

# The most repetitive real logs shrink to about a hundredth. Deflate itself reaches a thousandth.
MAX_EXPANSION = 256
# The limit holds for each stretch of this many expanded bytes, so a small file is never refused.
STRETCH_BYTES = 8 * 1024 * 1024
MAX_ZIP_BYTES = 1024 * 1024 * 1024

_READ_BYTES = 4096
_EXPANDS_TOO_FAR = f"expands to over {MAX_EXPANSION} times its size; if that is intended, unpack it first"


class _CountedReader(io.RawIOBase):
    """Hands out a few bytes at a time, so that `count` is close to what the decompressor has used."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.count = 0

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(min(size, _READ_BYTES))
        self.count += len(data)
        return data


class _GzipReader(io.RawIOBase):
    """Expands a whole stretch before any of it is parsed, which makes a refusal quick."""

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self._name = name
        self._compressed = _CountedReader(file)
        self._gzip = gzip.GzipFile(fileobj=self._compressed, mode="rb")
        self._stretch = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._stretch.readinto(buffer):
            return count
        start = self._compressed.count
        data = self._gzip.read(STRETCH_BYTES)
        if len(data) == STRETCH_BYTES and len(data) > MAX_EXPANSION * (self._compressed.count - start):
            raise FileError(self._name, None, _EXPANDS_TOO_FAR)
        self._stretch = io.BytesIO(data)
        return self._stretch.readinto(buffer)


def gunzipped(name: str, file: IO[bytes]) -> io.BufferedReader:
    """The expanded bytes of an open gzip file. Reading raises `FileError` where they expand too far."""
    return io.BufferedReader(_GzipReader(name, file))


def zip_members(name: str, archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """The files in an archive, without those that macOS adds. Refuses one that expands too far."""
    members = archive.infolist()
    expanded = sum(member.file_size for member in members)
    if expanded > max(STRETCH_BYTES, MAX_EXPANSION * sum(member.compress_size for member in members)):
        raise FileError(name, None, _EXPANDS_TOO_FAR)
    if expanded > MAX_ZIP_BYTES:
        problem = f"a workbook or a zip archive may hold {MAX_ZIP_BYTES:,} bytes; give the table as CSV"
        raise FileError(name, None, problem)
    return [each for each in members if not each.is_dir() and not each.filename.startswith("__MACOSX/")]
