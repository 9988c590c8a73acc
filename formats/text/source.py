"""An open file: what kind it is, and its text in blocks of whole lines."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from .compressed import gunzipped
from .errors import FileError as FileError

StrPath = str | os.PathLike[str]

BLOCK_CHARACTERS = 2 * 1024 * 1024
MAX_LINE_CHARACTERS = 16 * 1024 * 1024
MAX_VALUE_CHARACTERS = 256 * 1024 * 1024

_GZIP = b"\x1f\x8b"
_PACKED = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # zip, which .xlsx and .ods are too, and .xls
_DOCUMENT = re.compile(rb"\[\s*[{\]]|\{[ \t]*[\r\n]")
_OPEN_LINE = re.compile(rb"\{[^\r\n]*[,\[{][ \t]*[\r\n]")


class Source:
    """Bytes under a name: plain, gzipped, zipped or a workbook. `line` counts the lines handed out so far."""

    def __init__(self, name: str, raw: io.BufferedReader, size: int) -> None:
        self.name = name
        self.is_compressed = raw.peek(4).startswith((_GZIP, *_PACKED))
        if raw.peek(4).startswith(_PACKED):
            from .workbooks import unpacked  # most commands never need its library

            data = unpacked(name, raw.read())
            raw = io.BufferedReader(io.BytesIO(data))
            size = len(data)
        self._raw = raw
        self._size = size
        self.bytes = gunzipped(name, raw) if raw.peek(2).startswith(_GZIP) else raw
        self.line = 0
        self.kind = self._kind()
        # A platform's export leaves quotes between tabs unescaped, and typed answers in any encoding.
        self.is_lenient = False
        # Undecodable bytes are let through here so that `_checked` can name their line.
        self._text = io.TextIOWrapper(self.bytes, "utf-8-sig", "surrogateescape", newline="")

    @property
    def progress(self) -> float:
        return min(self._raw.tell() / self._size, 1.0) if self._size else 0.0

    def read_block(self) -> str:
        """The next whole lines, or "" at the end."""
        return self._checked(self._to_line_end(self._text.read(BLOCK_CHARACTERS)))

    def read_line(self) -> str:
        return self._checked(self._to_line_end(""))

    def read_text(self, characters: int) -> str:
        """A parser asks for as much again as it holds of one value, so this also bounds that value."""
        if characters >= MAX_VALUE_CHARACTERS:
            problem = f"one JSON value may have {MAX_VALUE_CHARACTERS:,} characters; write one record a line"
            raise self.error(None, problem)
        return self._checked(self._text.read(characters), ends_line=False)

    def error(self, line: int | None, problem: str) -> FileError:
        return FileError(self.name, line, problem)

    def _to_line_end(self, text: str) -> str:
        ending = self._text.readline(MAX_LINE_CHARACTERS)
        text += ending
        if len(ending) == MAX_LINE_CHARACTERS:
            raise self.error(self.line + _line_ends(text) + 1, f"a line may have {len(ending):,} characters")
        return text

    def _checked(self, text: str, ends_line: bool = True) -> str:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            if self.is_lenient:
                return self._checked(text.encode(errors="backslashreplace").decode())
            line = self.line + _line_ends(text[: error.start]) + 1
            raise self.error(line, "is not UTF-8 text; save the file as UTF-8") from None
        self.line += _line_ends(text) + (ends_line and text[-1:] not in "\r\n")
        return text

    def _kind(self) -> Literal["parquet", "json", "document", "delimited"]:
        """`json` has one value a line, and a `document` is laid out in any way."""
        if not self.bytes.peek(1):
            raise self.error(None, "is empty")
        start = self.bytes.peek(64).removeprefix(b"\xef\xbb\xbf").lstrip()
        if start.startswith(_PACKED):
            raise self.error(None, "is a workbook or an archive inside another; unpack it first")
        if start.startswith(b"PAR1\x15"):
            return "parquet"
        is_lines = ".jsonl" in Path(self.name.lower()).suffixes
        if _DOCUMENT.match(start) or (_OPEN_LINE.match(start) and not is_lines):
            return "document"
        return "json" if start.startswith(b"{") or is_lines else "delimited"


def _line_ends(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, breaks at CR and LF alone."""
    return io.StringIO(text, newline="").readlines()


@contextmanager
def open_source(path: StrPath) -> Iterator[Source]:
    with explaining(str(path)), Path(path).open("rb") as raw:
        yield Source(str(path), raw, os.fstat(raw.fileno()).st_size)


@contextmanager
def open_bytes(name: str, data: bytes) -> Iterator[Source]:
    """Refuses compressed bytes, whose size would no longer bound the work."""
    if data.startswith((_GZIP, *_PACKED)):
        raise FileError(name, None, "is gzipped, zipped or a workbook; send it as uncompressed CSV")
    with explaining(name):
        yield Source(name, io.BufferedReader(io.BytesIO(data)), len(data))


@contextmanager
def explaining(name: str) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FileError(name, None, f"the gzip data is damaged or cut short ({error})") from None
    except OSError as error:
        raise FileError(name, None, f"cannot be read: {error.strerror or error}") from None
