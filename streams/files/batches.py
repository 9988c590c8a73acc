"""Every kind of file as batches of text cells, so that one set of rules reads them all."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from .cells import SPACES, TOTALS, TOTALS_ROW, clean, join_names
from .columns import LIST_FIELDS, Vocabulary
from .delimited import Header, read_blocks, read_header, split_records
from .source import Source, split_lines

PARQUET_BATCH_ROWS = 20_000
ROW = "row"


class Unreadable(NamedTuple):
    original: bytes
    problem: str | None  # None where `parse_response` explains the original better


@dataclass(frozen=True)
class Batch:
    """`cells` has the line number, `row`, and a text column for each field found. Empty cells are null."""

    header: Header
    cells: pl.DataFrame
    progress: float
    unreadable: dict[int, Unreadable] = field(default_factory=dict)  # by line; not among the cells


# Picks the columns to keep: their positions in the header, under the names that they get.
Choice = Callable[[Header], dict[str, int]]


def read_batches(source: Source, vocabulary: Vocabulary, choose: Choice | None = None) -> Iterator[Batch]:
    choose = choose or (lambda header: header.columns(source, vocabulary))
    if source.kind == "delimited":
        return _delimited_batches(source, vocabulary, choose)
    return _json_batches(source, choose) if source.kind == "json" else _parquet_batches(source, choose)


def map_distinct(texts: pl.Series, convert: Callable[[str], Any], dtype: Any) -> pl.Series:
    """Calls a Python function once for each distinct text. Nulls stay null."""
    distinct = texts.drop_nulls().unique()
    if distinct.is_empty():
        return pl.repeat(None, len(texts), dtype=dtype, eager=True).alias(texts.name)
    values = pl.Series([convert(text) for text in distinct], dtype=dtype)
    positions = texts.replace_strict(distinct, pl.int_range(len(distinct), eager=True), default=None)
    return values.gather(positions).alias(texts.name)


def _delimited_batches(source: Source, vocabulary: Vocabulary, choose: Choice) -> Iterator[Batch]:
    header, blocks = read_header(source, vocabulary)
    chosen = choose(header)
    for first, block in blocks:
        rows, widths, cells = _split_block(source, header, first, block)
        starts = np.cumsum(widths) - widths
        cleaned = _clean(cells, guarded="'" in block)
        filled = np.concatenate([[0], np.cumsum(cleaned.is_not_null().to_numpy())])
        total = filled[starts + widths] - filled[starts]
        within = filled[starts + np.minimum(widths, len(header.names))] - filled[starts]
        fits = (widths >= len(header.names)) & (total == within)
        kept = fits & (total > 0)
        # One gather, since a wide table may have tens of thousands of columns.
        picked = cleaned.gather(np.add.outer(np.fromiter(chosen.values(), np.int64), starts[kept]).ravel())
        height = int(kept.sum())
        columns = {name: picked.slice(at * height, height) for at, name in enumerate(chosen)}
        frame = pl.DataFrame({ROW: rows[kept], **columns})
        totals = _totals_rows(frame)
        unreadable = {}
        for at in np.flatnonzero((~fits & (total > 0)) | np.isin(rows, totals)):
            record = cells.slice(starts[at], widths[at]).to_list()
            problem = header.ragged(record) or TOTALS_ROW
            unreadable[int(rows[at])] = Unreadable(header.separator.join(record).encode(), problem)
        yield Batch(
            header, frame.filter(~pl.col(ROW).is_in(totals)) if totals else frame, source.progress, unreadable
        )


def _totals_rows(cells: pl.DataFrame) -> list[int]:
    if "subject" not in cells or "item" not in cells or not cells["item"].has_nulls():
        return []
    return cells.filter(pl.col("item").is_null(), pl.col("subject").str.to_lowercase().is_in(TOTALS))[
        ROW
    ].to_list()


def _split_block(source: Source, header: Header, first: int, block: str) -> tuple[Any, Any, pl.Series]:
    """The line number and the width of each record, and all their cells end to end."""
    if '"' in block:
        rows, widths, cells = [], [], []
        for row, record in split_records(source, header, first, block):
            rows.append(row)
            widths.append(len(record))
            cells += record
        return np.array(rows), np.array(widths), pl.Series(cells, dtype=pl.String)
    # Without quotes each line is a record, and Polars splits them several times faster.
    if "\r" in block:
        block = block.replace("\r\n", "\n").replace("\r", "\n")
    records = pl.Series([block]).str.split("\n")[0].str.split(header.separator)
    return first + np.arange(len(records)), records.list.len().to_numpy().astype(np.int64), records.explode()


def _clean(cells: pl.Series, guarded: bool) -> pl.Series:
    trimmed = cells.str.strip_chars(SPACES)
    if guarded and len(marked := trimmed.str.starts_with("'").arg_true()):
        trimmed.scatter(marked, map_distinct(cells.gather(marked), clean, pl.String))
    return _without_empty(trimmed)


def _without_empty(cells: pl.Series) -> pl.Series:
    return pl.select(pl.when(cells != "").then(cells)).to_series()


def _json_batches(source: Source, choose: Choice) -> Iterator[Batch]:
    decode = msgspec.json.Decoder(dict[str, Any]).decode
    for first, block in read_blocks(source):
        records, unreadable = {}, {}
        for row, line in enumerate(split_lines(block), first):
            try:
                records[row] = decode(line)
            except (ValueError, RecursionError):
                if line.strip():
                    unreadable[row] = Unreadable(line.strip().encode(), None)
        if first == 1 and block.split(maxsplit=1)[:1] == ["{"] and not records:
            raise source.error(1, "is JSON spread over several lines; write one object a line (JSON Lines)")
        header = Header(
            list(dict.fromkeys(key for keys in dict.fromkeys(map(tuple, records.values())) for key in keys))
        )
        columns = [pl.Series(ROW, list(records), pl.Int64)]
        for name, position in choose(header).items():
            key = header.names[position]
            values = [record.get(key) for record in records.values()]
            if not set(map(type, values)) <= {str, type(None)}:
                for row, value in zip(records, values, strict=True):
                    if isinstance(value, dict | list) and not _may_nest(name, value):
                        problem = f"`{name}` is not valid: it holds a nested value"
                        unreadable[row] = Unreadable(msgspec.json.encode(records[row]), problem)
                values = [_json_text(name, value) for value in values]
            columns.append(_without_empty(pl.Series(values, dtype=pl.String)).alias(name))
        cells = pl.DataFrame(columns).filter(~pl.col(ROW).is_in(list(unreadable)))
        yield Batch(header, cells, source.progress, unreadable)


def _may_nest(name: str, value: Any) -> bool:
    flat = isinstance(value, list) and all(type(part) in (str, int) for part in value)
    return name == "error" or (flat and name in LIST_FIELDS)


def _json_text(name: str, value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list) and name in LIST_FIELDS:
        return join_names([str(part) for part in value if part not in (None, "")])
    return msgspec.json.encode(value).decode().removesuffix(".0")


def _parquet_batches(source: Source, choose: Choice) -> Iterator[Batch]:
    with ExitStack() as stack:
        file: Any = source.bytes
        if source.gzipped:  # Parquet is read from its end
            file = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(source.bytes, file)
        try:
            file.seek(0)
            scan = pl.scan_parquet(file)
            header = Header(scan.collect_schema().names())
            wanted = scan.select(pl.nth(position).alias(name) for name, position in choose(header).items())
            total, done = scan.select(pl.len()).collect().item(), 0
            for frame in wanted.collect_batches(chunk_size=PARQUET_BATCH_ROWS):
                cells = pl.DataFrame([_parquet_text(source, column) for column in frame])
                rows = pl.int_range(done + 1, done + len(frame) + 1, eager=True).alias(ROW)
                done += len(frame)
                yield Batch(header, cells.insert_column(0, rows), done / max(total, 1))
        except pl.exceptions.PolarsError as error:
            raise source.error(None, f"cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _parquet_text(source: Source, column: pl.Series) -> pl.Series:
    name, dtype = column.name, column.dtype
    if dtype.is_nested():
        if name != "error" and (name not in LIST_FIELDS or dtype == pl.Struct):
            raise source.error(None, f"the column `{name}` holds nested values")
        column = pl.Series([_json_text(name, value) for value in column.to_list()], dtype=pl.String)
    elif dtype in (pl.Datetime, pl.Date):
        column = (column.dt.epoch("us") / 1e6).round(6)
    elif dtype.is_float():  # pandas keeps whole numbers with gaps as floats, and the gaps as NaN
        column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return _without_empty(column.cast(pl.String)).alias(name)
