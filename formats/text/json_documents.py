"""JSON as eval tools write it: larger than memory, and with the NaN that strict parsers refuse."""

import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import msgspec
from xxhash import xxh3_64

from .compressed import gunzipped
from .source import BLOCK_CHARACTERS, FileError, Source, explaining

T = TypeVar("T")

# Where a document's long arrays are. A function takes each element of the array at its place, and the
# element is then dropped. A mapping leads into an object's members, and a list of one into an array's.
Plan = Callable[[Any], object] | Mapping[str, "Plan"] | list["Plan"] | None

_SPACE = re.compile(r"\s*")
_LONGEST_TOKEN = 64  # of those that are not strings
_decode_prefix = json.JSONDecoder().raw_decode


@contextmanager
def open_log(path: Path) -> Iterator[IO[bytes]]:
    """Whatever goes wrong while it is open is told with the file's name."""
    with (
        explaining(str(path)),
        path.open("rb", 1 << 20) as raw,
        gunzipped(str(path), raw) if path.suffix.lower() == ".gz" else raw as file,
    ):
        try:
            yield cast(IO[bytes], file)
        except FileError:
            raise
        except (ValueError, RecursionError) as error:
            raise FileError(str(path), None, _problem(error)) from None


def read_document(file: IO[bytes], shape: type[T], plan: Plan = None) -> T:
    """Reads one JSON value, and closes the file. The arrays that `plan` streams are left empty in it."""
    with io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
        return msgspec.convert(_Scanner(text.read).read(plan), shape)


def read_elements(source: Source) -> Iterator[str]:
    """The text of each value in a file, and in place of an array that of each of its elements."""
    done = 0
    try:
        for text in _Scanner(source.read_text).elements():
            done += 1
            yield text
    except (json.JSONDecodeError, RecursionError) as error:
        cause = _problem(error) if isinstance(error, ValueError) else "the JSON is nested too deeply"
        raise source.error(None, f"{cause} in record {done + 1:,}") from None


def read_lines(path: Path, take: Callable[[bytes], object]) -> None:
    with open_log(path) as file:
        for number, line in enumerate(file, 1):
            try:
                if not line.isspace():
                    take(line)
            except (ValueError, RecursionError) as error:
                raise FileError(str(path), number, _problem(error)) from None


def content_digest(path: Path) -> str:
    """Names a run whose log has no name for it."""
    state = xxh3_64()
    with open_log(path) as file:
        while block := file.read(1 << 20):
            state.update(block)
    return state.hexdigest()


def unix_time(iso: str) -> float:
    moment = datetime.fromisoformat(iso)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _problem(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"the JSON is damaged or cut short ({error.msg.removesuffix(' starting at')})"
    return f"is not a log as its tool writes it: {error}"


class _Scanner:
    """Steps through the containers on a plan, and leaves all else to the standard parser."""

    def __init__(self, read_text: Callable[[int], str]) -> None:
        self._read_text = read_text
        self._text, self._at, self._value_start = "", 0, 0

    def elements(self) -> Iterator[str]:
        while mark := self._peek():
            for _ in self._parts("]") if mark == "[" else [None]:
                self._value()
                yield self._text[self._value_start : self._at]

    def read(self, plan: Plan) -> Any:
        if isinstance(plan, Mapping) and self._peek() == "{":
            members = {}
            for _ in self._parts("}"):
                key = str(self._value())
                self._expect(":")
                members[key] = self.read(plan.get(key))
            return members
        if isinstance(plan, list) and self._peek() == "[":
            return [self.read(plan[0]) for _ in self._parts("]")]
        if callable(plan) and self._peek() == "[":
            for _ in self._parts("]"):
                plan(self._value())
            return []
        return self._value()

    def _parts(self, closing: str) -> Iterator[None]:
        self._at += 1
        if self._peek() != closing:
            yield
            while self._peek() == ",":
                self._at += 1
                yield
        self._expect(closing)

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = _decode_prefix(self._text, self._at)
            except json.JSONDecodeError as error:
                at_edge = error.msg.startswith("Unterminated") or self._is_near_end(error.pos)
                if not (at_edge and self._extend()):
                    raise
            else:
                if not (self._is_near_end(end) and self._extend()):  # a number may go on
                    self._value_start, self._at = self._at, end
                    return value

    def _is_near_end(self, position: int) -> bool:
        return position > len(self._text) - _LONGEST_TOKEN

    def _expect(self, mark: str) -> None:
        if self._peek() != mark:
            raise json.JSONDecodeError(f"Expecting {mark!r}", self._text, self._at)
        self._at += 1

    def _peek(self) -> str:
        while True:
            self._at = cast(re.Match[str], _SPACE.match(self._text, self._at)).end()
            if self._at < len(self._text) or not self._extend():
                return self._text[self._at : self._at + 1]

    def _extend(self) -> bool:
        """At least doubles what is unread, so that a long value is parsed only a few times."""
        if more := self._read_text(max(BLOCK_CHARACTERS, len(self._text) - self._at)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
