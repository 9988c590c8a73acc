"""The header and the records of CSV and its relatives, each with its line number."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from ogive.schema.column_names import Vocabulary, find_columns
from ogive.schema.events import InvalidResponseError

from .cells import clean
from .source import MAX_LINE_CHARACTERS, Source, split_lines

SEPARATORS = ",\t;|"
MAX_TITLE_LINES = 30

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


@dataclass(frozen=True)
class Header:
    names: list[str]
    line: int | None = None
    separator: str = ""

    @property
    def decimal_comma(self) -> bool:
        """Spreadsheets separate with semicolons where the comma is the decimal mark."""
        return self.separator == ";"

    def fields(self, vocabulary: Vocabulary) -> dict[str, int]:
        found = find_columns(self.names, vocabulary)
        for field, positions in found.items():
            if len(positions) > 1:
                first, second = (self.names[position] for position in positions[:2])
                problem = f"the columns {first!r} and {second!r} are both `{field}`"
                raise InvalidResponseError("invalid_field", None, problem)
        return {field: positions[0] for field, positions in found.items()}

    def columns(self, source: Source, vocabulary: Vocabulary) -> dict[str, int]:
        """As `fields`, with a clash told as a fault of the file."""
        try:
            return self.fields(vocabulary)
        except InvalidResponseError as error:
            raise source.error(self.line, str(error)) from None

    def ragged(self, cells: list[str]) -> str | None:
        """Why a row does not fit under this header, if it does not. Empty cells at its end are harmless."""
        width = len(self.names)
        if len(cells) < width or any(map(clean, cells[width:])):
            return f"the row has {len(cells)} cell{'s' * (len(cells) > 1)} where the header has {width}"
        return None


def read_header(source: Source, vocabulary: Vocabulary) -> tuple[Header, Iterator[tuple[int, str]]]:
    """The first line that names the most fields, and the blocks below it with their first line numbers."""
    top = [source.read_line() for _ in range(MAX_TITLE_LINES + 1)]
    candidates = [
        Header(names, number, separator)
        for number, line in enumerate(top, 1)
        for separator in SEPARATORS
        if (names := _names(line, separator))
    ]
    if not candidates:
        raise source.error(None, "is empty")

    def merit(header: Header) -> tuple[int, bool, int, int]:
        tabular = len(header.names) > 1 and not header.names[0].startswith("#")
        return (
            len(find_columns(list(set(header.names)), vocabulary)),
            tabular,
            -(header.line or 0),
            len(header.names),
        )

    header = max(candidates, key=merit)

    def blocks() -> Iterator[tuple[int, str]]:
        yield (header.line or 0) + 1, "".join(top[header.line :]) + source.read_block()
        yield from read_blocks(source)

    return header, blocks()


def _names(line: str, separator: str) -> list[str]:
    names = [clean(name) for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    while names and not names[-1]:
        names.pop()
    return names


def read_blocks(source: Source) -> Iterator[tuple[int, str]]:
    while True:
        first = source.line + 1
        if not (block := source.read_block()):
            return
        yield first, block


def split_records(source: Source, header: Header, first: int, block: str) -> Iterator[tuple[int, list[str]]]:
    """The records that start in a block. A quoted cell may run on into the lines that follow it."""
    lines = split_lines(block)
    rest = iter(source.read_line, "")
    reader = csv.reader(chain(lines, rest), delimiter=header.separator, skipinitialspace=True, strict=True)
    while (done := reader.line_num) < len(lines):
        try:
            yield first + done, next(reader) or [""]
        except csv.Error as error:
            raise source.error(
                first + done, f"a quote opens here and does not close at a cell's end ({error})"
            ) from None
