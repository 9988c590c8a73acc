"""Every kind of file as batches of text cells, so that one set of rules reads them all."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
import polars as pl

from ogive.formats.platforms.outcomes import Reason
from ogive.formats.platforms.quizzes import recognise_quiz
from ogive.formats.platforms.repeats import Report
from ogive.formats.text.cells import FURTHER, SPACES, TOTALS, TOTALS_ROW, clean, join_names, on_one_line
from ogive.formats.text.delimited import Header, read_blocks, read_header, split_records
from ogive.formats.text.json_documents import read_elements
from ogive.formats.text.source import BLOCK_CHARACTERS, Source, split_lines
from ogive.schema.column_names import LIST_FIELDS, Vocabulary
from ogive.schema.events import InvalidResponseError, as_tags
from ogive.schema.mapping import Mapping, as_text

from .records import Records, Unreadable, open_records, values_at

PARQUET_BATCH_ROWS = 50_000
ROW = "row"
BY_POSITION = "column:"  # before the position of a column whose meaning is not yet known
ORDER = "order"  # an export's own number for each answer

_NO_MAPPING = Mapping()
_MAY_PAD = set(SPACES) - set("\r\n") | {'"'}  # only a quoted cell holds a line's end
_QUOTED = r'^"([^"]|"")*"$'


@dataclass(frozen=True)
class Batch:
    """`cells` has the line number, `row`, and a text column for each field found. Empty cells are null."""

    header: Header
    cells: pl.DataFrame
    progress: float
    unreadable: dict[int, Unreadable] = field(default_factory=dict)  # by line; not among the cells
    skipped: Counter[Reason] = field(default_factory=Counter)
    voided: Set[str] = frozenset()  # ids, of rows anywhere in the file
    is_unordered: bool = False
    reports: dict[int, Report] = field(default_factory=dict)  # of xAPI statements, by row
    notes: Sequence[str] = ()  # what was left out, or read in one of several ways
    items_named_by_place: frozenset[str] = frozenset()  # other quizzes have items of these names too


# Picks the columns to keep: their positions in the header, under the names that they get.
Choice = Callable[[Header], dict[str, int]]


def read_batches(
    source: Source, vocabulary: Vocabulary, choose: Choice, mapping: Mapping = _NO_MAPPING
) -> Iterator[Batch]:
    """`mapping` has the nested paths to take out of JSON and Parquet, and the filter of JSON."""
    if source.kind == "delimited":
        return _delimited_batches(source, vocabulary, choose)
    return (_parquet_batches if source.kind == "parquet" else _json_batches)(source, choose, mapping)


def part_of(name: str, number: int) -> str:
    """The column for one of the paths from which a field is made."""
    return f"{name}@{number}"


def compacted(frame: pl.DataFrame) -> pl.DataFrame:
    """A copy, which lets the other cells of its batch go."""
    return frame[pl.int_range(len(frame), eager=True)]


def map_distinct(texts: pl.Series, convert: Callable[[str], Any], dtype: Any) -> pl.Series:
    """Calls a Python function once for each distinct text. Nulls stay null."""
    distinct = texts.drop_nulls().unique()
    if distinct.is_empty():
        return pl.repeat(None, len(texts), dtype=dtype, eager=True).alias(texts.name)
    values = pl.Series([convert(text) for text in distinct], dtype=dtype)
    positions = texts.replace_strict(distinct, pl.int_range(len(distinct), eager=True), default=None)
    return values.gather(positions).alias(texts.name)


def _delimited_batches(source: Source, vocabulary: Vocabulary, choose: Choice) -> Iterator[Batch]:
    header, blocks = read_header(source, vocabulary, recognise_quiz)
    chosen = choose(header)
    for first, block in blocks:
        rows, widths, cells = _split_block(source, header, first, block)
        starts = np.cumsum(widths) - widths
        cleaned = _clean(cells, block)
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
    if '"' in block and not (source.is_lenient and header.separator == "\t"):
        rows, widths, cells = [], [], []
        for row, record in split_records(source, header, first, block):
            rows.append(row)
            widths.append(len(record))
            cells += record
        return np.array(rows), np.array(widths), pl.Series(cells, dtype=pl.String)
    # Without quotes each line is a record, and Polars splits them several times faster.
    if "\r" in block:
        block = block.replace("\r\n", "\n").replace("\r", "\n")
    texts = pl.Series([block.replace("\n", header.separator)]).str.split(header.separator)[0]
    if '"' in block and len(quoted := texts.str.contains(_QUOTED).arg_true()):  # a spreadsheet has saved it
        texts.scatter(quoted, texts.gather(quoted).str.slice(1).str.head(-1).str.replace_all('""', '"'))
    widths = _widths(block, header.separator)
    return first + np.arange(len(widths)), widths, texts


def _widths(block: str, separator: str) -> Any:
    """The count of cells on each line."""
    data = np.frombuffer(f"{block}\n".encode(), np.uint8)
    ends_line = data.compress((data == ord(separator)) | (data == ord("\n"))) == ord("\n")
    return np.diff(np.flatnonzero(ends_line), prepend=-1)


def _clean(cells: pl.Series, block: str) -> pl.Series:
    """A search of their block is quick, and often shows that no cell can have a space at its edge."""
    trimmed = cells.str.strip_chars(SPACES) if any(mark in block for mark in _MAY_PAD) else cells
    if "'" in block and len(marked := trimmed.str.starts_with("'").arg_true()):
        trimmed.scatter(marked, map_distinct(cells.gather(marked), clean, pl.String))
    return _without_empty(trimmed)


def _without_empty(cells: pl.Series) -> pl.Series:
    return pl.select(pl.when(cells != "").then(cells)).to_series()


def _json_batches(source: Source, choose: Choice, mapping: Mapping) -> Iterator[Batch]:
    is_lines, first = source.kind == "json", 1
    for texts in (split_lines(block) for _, block in read_blocks(source)) if is_lines else _elements(source):
        records = open_records(texts, first, mapping)
        first = records.end
        yield json_batch(records, choose, mapping, source.progress)


def _elements(source: Source) -> Iterator[list[str]]:
    texts, size = [], 0
    for text in read_elements(source):
        texts.append(text)
        if (size := size + len(text)) > BLOCK_CHARACTERS:
            yield texts
            texts, size = [], 0
    yield texts


def json_batch(records: Records, choose: Choice, mapping: Mapping, progress: float) -> Batch:
    rows, originals = list(records.originals), list(records.originals.values())
    unreadable = dict(records.unreadable)

    def refuse(at: int, problem: str) -> None:
        unreadable.setdefault(rows[at], Unreadable(msgspec.json.encode(originals[at]), problem))

    flat = list((records.originals | records.translated).values()) if records.translated else originals
    found = _usual_values(flat, records.shape, choose, refuse)
    for name, rule in mapping.rules.items():
        found |= {part_of(name, number): values_at(originals, path) for number, path in enumerate(rule.paths)}
    columns = [pl.Series(ROW, rows, pl.Int64)]
    for column, values in found.items():
        name, kinds = column.partition("@")[0], set(map(type, values))
        if kinds & {dict, list}:
            for at, value in enumerate(values):
                if isinstance(value, dict | list) and not _may_nest(name, value):
                    values[at] = None
                    if not mapping or name in mapping.rules:  # a platform's `session` may be anything
                        refuse(
                            at, f"`{name}` is not valid: it holds a nested value; `mapping` can reach into it"
                        )
        if kinds and kinds <= {int, float, bool}:
            values = _scalar_texts(values)
        elif not kinds <= {str, type(None)}:
            values = [_json_text(name, value) for value in values]
        texts = pl.Series(column, values, pl.String)
        columns.append(_without_empty(texts).alias(column) if "" in values else texts)
    cells = pl.DataFrame(columns)
    if unreadable:
        cells = cells.filter(~pl.col(ROW).is_in(list(unreadable)))
    return Batch(
        Header(list(found)),
        cells,
        progress,
        unreadable,
        records.skipped,
        records.voided,
        records.has_events,
        records.reports,
    )


def _usual_values(
    records: list[dict[str, Any]],
    shared: tuple[str, ...] | None,
    choose: Choice,
    refuse: Callable[[int, str], None],
) -> dict[str, list[Any]]:
    """Each record is read by its own keys, so that none depends on those that share its batch."""

    @cache
    def keys_in(shape: tuple[str, ...]) -> dict[str, str] | str:
        try:
            return {name: shape[at] for name, at in choose(Header(list(shape))).items()}
        except InvalidResponseError as clash:
            return str(clash)

    if shared and records and isinstance(only := keys_in(shared), dict):
        return {name: list(map(itemgetter(key), records)) for name, key in only.items()}
    chosen = list(map(keys_in, map(tuple, records)))
    distinct = list({id(keys): keys for keys in chosen}.values())
    usable = [{} if isinstance(keys, str) else keys for keys in chosen]
    for at, problem in enumerate(chosen):
        if isinstance(problem, str):
            refuse(at, problem)
    return {
        name: [
            record[keys[name]] if name in keys else None for record, keys in zip(records, usable, strict=True)
        ]
        for name in dict.fromkeys(name for keys in distinct if isinstance(keys, dict) for name in keys)
    }


def _may_nest(name: str, value: Any) -> bool:
    flat = isinstance(value, list) and all(type(part) in (str, int) for part in value)
    is_tags = name == "tags" and isinstance(value, dict)
    return _holds_any_json(name) or is_tags or (flat and name in LIST_FIELDS)


def _holds_any_json(name: str) -> bool:
    return name == "error" or name.startswith((FURTHER, BY_POSITION))


def _json_text(name: str, value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, dict) and name == "tags":
        return join_names(as_tags(value))
    if isinstance(value, list) and name in LIST_FIELDS:
        return join_names([str(part) for part in value if part not in (None, "")])
    return as_text(value)


def _scalar_texts(values: list[Any]) -> list[str]:
    """`as_text` of each, in one call."""
    return f"{as_text(values)[1:-1]},".replace(".0,", ",").split(",")[:-1]


def _parquet_batches(source: Source, choose: Choice, mapping: Mapping) -> Iterator[Batch]:
    with ExitStack() as stack:
        file: Any = source.bytes
        if source.is_compressed:  # Parquet is read from its end
            file = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(source.bytes, file)
        try:
            file.seek(0)
            scan = pl.scan_parquet(file)
            nested = {
                path: member
                for name, dtype in scan.collect_schema().items()
                for path, member in _members(name, dtype)
                if path in mapping.paths
            }
            scan = scan.with_columns(**nested)
            header = Header([on_one_line(name).strip() for name in scan.collect_schema().names()])
            wanted = scan.select(pl.nth(position).alias(name) for name, position in choose(header).items())
            total, done = scan.select(pl.len()).collect().item(), 0
            for frame in wanted.collect_batches(chunk_size=PARQUET_BATCH_ROWS):
                cells = pl.DataFrame([_parquet_text(source, column) for column in frame])
                rows = pl.int_range(done + 1, done + len(frame) + 1, eager=True).alias(ROW)
                done += len(frame)
                yield Batch(header, cells.insert_column(0, rows), done / max(total, 1))
        except pl.exceptions.PolarsError as error:
            raise source.error(None, f"cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _members(path: str, dtype: Any, column: pl.Expr | None = None) -> Iterator[tuple[str, pl.Expr]]:
    """Everything inside a column of structs, by its path."""
    for inner in dtype.fields if dtype == pl.Struct else ():
        member = (pl.col(path) if column is None else column).struct.field(inner.name)
        yield f"{path}.{inner.name}", member
        yield from _members(f"{path}.{inner.name}", inner.dtype, member)


def _parquet_text(source: Source, column: pl.Series) -> pl.Series:
    heading, dtype = column.name, column.dtype
    name = heading.partition("@")[0]
    if dtype.is_nested():
        is_list = name in LIST_FIELDS and (dtype != pl.Struct or name == "tags")
        if not _holds_any_json(name) and not is_list:
            raise source.error(None, f"the column `{name}` holds nested values")
        column = pl.Series([_json_text(name, value) for value in column.to_list()], dtype=pl.String)
    elif dtype in (pl.Datetime, pl.Date):
        column = (column.dt.epoch("us") / 1e6).round(6)
    elif dtype == pl.Duration:
        column = column.dt.total_microseconds() / 1e6
    elif dtype.is_float():  # pandas keeps whole numbers with gaps as floats, and the gaps as NaN
        column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return _without_empty(column.cast(pl.String)).alias(heading)
