"""Rows of a file as the JSON that the service takes."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import polars as pl

from ogive.formats.text.source import StrPath
from ogive.schema.column_names import Overrides
from ogive.schema.events import InvalidResponseError, Response, parse_response

from .batches import ROW, Batch
from .eval_rows import OnRun
from .frames import Table
from .responses import ResponseReader


@dataclass(frozen=True)
class Chunk:
    """Consecutive responses of a file, as `read_responses` yields them.

    Args:
        lines: The JSON of each. The service accepts that of a good row, and rejects any other.
        rows: Their line numbers, or in Parquet and JSON documents the numbers of records from 1. The
            responses of one attempt at a quiz share a line.
        progress: The share of the file that has been read.
        faults: By row, what is wrong with its cells.

    >>> Chunk([b'{"subject": "ada", "score": 1}'], [2], 1.0).parse(0).subject
    'ada'
    """

    lines: list[bytes]
    rows: list[int]
    progress: float
    faults: dict[int, InvalidResponseError] = field(default_factory=dict)

    def parse(self, index: int) -> Response:
        """Reads one of the lines.

        Args:
            index: Its place in `lines`.

        Returns:
            The response.

        Raises:
            ValueError: The row is bad. The message names the cell in the file's own terms.
        """
        try:
            return parse_response(self.lines[index])
        except InvalidResponseError as error:
            raise self.faults.get(self.rows[index], error) from None


def read_responses(
    path: StrPath | Table, overrides: Overrides | None = None, on_run: OnRun | None = None
) -> Iterator[Chunk]:
    """Streams responses in chunks, so that a file of any size takes little memory.

    Records that hold no item's score are counted in a warning of the logger `Ogive`.

    Args:
        path: A file of responses, an eval tool's log, a folder of logs, or a pandas, Polars or Arrow table.
        overrides: Fields to replace in every row. Its `metric` chooses among a log's metrics, and its
            `mapping` stands in for the one in the environment's settings.
        on_run: Is told of each run in a log.

    Returns:
        The chunks. A bad row stays in its chunk, and raises when it is parsed.

    Raises:
        ValueError: While iterating, if the file as a whole cannot be read.

    >>> (chunk,) = read_responses(pl.DataFrame({"user_id": [7], "correct": [True]}))
    >>> chunk.lines
    [b'{"subject":"7","score":1.0}']
    """
    for batch, typed, bad in ResponseReader(path, overrides or {}).typed_batches(on_run):
        if (chunk := to_chunk(batch, typed, bad)).lines:
            yield chunk


def to_chunk(batch: Batch, typed: pl.DataFrame, bad: pl.DataFrame) -> Chunk:
    rows, lines = typed[ROW].to_list(), _json_lines(typed)
    faults = {}
    for column in bad:
        expected = "a time like 2026-01-31T09:30:00Z" if column.name == "time" else "a number like 1234.5"
        for at in column.is_not_null().arg_true():
            text = column[at]
            doubt = " (thousands or decimals?)" if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) else ""
            fields: dict[str, Any] = msgspec.json.decode(lines[at])
            lines[at] = msgspec.json.encode(fields | {column.name: text})
            faults[rows[at]] = InvalidResponseError(
                "invalid_field", column.name, f"is {text[:40]!r}{doubt}, not {expected}"
            )
    if not batch.unreadable:
        return Chunk(lines, rows, batch.progress, faults)
    by_row = dict(zip(rows, lines, strict=True))
    for row, (original, problem) in batch.unreadable.items():
        by_row[row] = original
        if problem:  # as a JSON string, which no reader can take for a response
            faults[row] = InvalidResponseError("invalid_field", None, problem)
            by_row[row] = msgspec.json.encode(f"{problem}: {original.decode()}")
    rows = sorted(by_row)
    return Chunk([by_row[row] for row in rows], rows, batch.progress, faults)


def _json_lines(typed: pl.DataFrame) -> list[bytes]:
    subject = pl.col("subject") if "subject" in typed else pl.lit(None, pl.String).alias("subject")
    fields = typed.select(ROW, subject, pl.exclude(ROW, "subject")).drop(ROW)
    fields.write_ndjson(buffer := io.BytesIO())
    data = buffer.getvalue()
    # Quotes inside a JSON string are escaped, so these replacements cannot touch a user's text.
    for column in fields:
        if column.has_nulls():
            data = data.replace(f',"{column.name}":null'.encode(), b"")
    if "feedback" in fields:
        data = data.replace(b',"feedback":"true"', b"").replace(b',"feedback":"false"', b',"feedback":false')
    if "lower_is_better" in fields:
        for word in b"true", b"false":
            data = data.replace(b',"lower_is_better":"%b"' % word, b',"lower_is_better":%b' % word)
    return data.splitlines()
