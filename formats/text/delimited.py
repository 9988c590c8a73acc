"""The header and the records of CSV and its relatives, each with its line number."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from statistics import median_low

from ogive.schema.column_names import Vocabulary, find_columns
from ogive.schema.events import InvalidResponseError

from .cells import PLAIN_NUMBER, clean, on_one_line
from .source import MAX_LINE_CHARACTERS, Source, split_lines

SEPARATORS = ",\t;|"
MAX_TITLE_LINES = 30
MAX_HEADER_LINES = 10_000  # a quiz's headings are its questions, with their line breaks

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


def read_header(
    source: Source, vocabulary: Vocabulary, is_known: Callable[[list[str]], object] | None = None
) -> tuple[Header, Iterator[tuple[int, str]]]:
    """The header, and the blocks below it with their first line numbers.

    The header is the record near the top that `is_known` as some tool's, or else the first that names the
    most fields.
    """
    top = [source.read_line() for _ in range(MAX_TITLE_LINES + 1)]
    candidates = []
    for separator in SEPARATORS:
        records = list(_top_records(source, top, separator))
        widths = [len(header.names) for header, _ in records]
        for number, (header, last_line) in enumerate(records):
            merit = (
                bool(is_known and is_known(header.names)),
                _count_of_fields(header.names, vocabulary),
                _spans_the_table(header.names, widths[number + 1 :]),
                -(header.line or 0),
                len(header.names),
            )
            candidates.append((merit, header, last_line))
    if not candidates:
        raise source.error(None, "is empty")
    _, header, last_line = max(candidates, key=itemgetter(0))

    def blocks() -> Iterator[tuple[int, str]]:
        yield last_line + 1, "".join(top[last_line:]) + source.read_block()
        yield from read_blocks(source)

    return header, blocks()


def _top_records(source: Source, top: list[str], separator: str) -> Iterator[tuple[Header, int]]:
    """The records that may be the header, each with its last line. Adds to `top` where one runs on."""

    def lines_from(start: int) -> Iterator[str]:
        for at in range(start, MAX_HEADER_LINES):
            if at == len(top):
                top.append(source.read_line())
            if not top[at]:
                return
            yield top[at]

    start = 0
    while start <= MAX_TITLE_LINES:
        reader = csv.reader(lines_from(start), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells = next(reader, [])
            end = start + max(reader.line_num, 1)
        except csv.Error:  # a stray quote in a title, or the wrong separator
            cells = next(csv.reader([top[start]], delimiter=separator, skipinitialspace=True), [])
            end = start + 1
        names = [on_one_line(clean(cell)) for cell in cells]
        while names and not names[-1]:
            names.pop()
        if names:
            yield Header(names, start + 1, separator), end
        start = end


def _count_of_fields(names: list[str], vocabulary: Vocabulary) -> int:
    """One word such as `Student` among numbers is a row of data."""
    count = len(find_columns(list(set(names)), vocabulary))
    if count == 1 and any(re.fullmatch(PLAIN_NUMBER, name) for name in names):
        return 0
    return count


def _spans_the_table(names: list[str], widths_below: list[int]) -> bool:
    """A title is narrower than the table. R leaves out the heading of the row names."""
    is_comment = names[0].startswith("#") and names[0] != "#"  # alone, it heads the numbers of the rows
    if len(names) < 2 or is_comment:
        return False
    return len(names) + 1 >= median_low(widths_below or [0])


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
