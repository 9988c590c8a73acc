"""Passes a file's plainly sound rows by the column, and leaves every other row to `parse_response`.

The screen accepts nothing that `parse_response` would refuse, and refuses nothing itself.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from msgspec import inspect
from numpy.typing import NDArray

from ogive.formats.text.source import StrPath
from ogive.schema.column_names import Overrides
from ogive.schema.dict_column import DictColumn
from ogive.schema.events import (
    EARLIEST_TIME,
    LATEST_TIME,
    MAX_NAME_LENGTH,
    InvalidResponseError,
    Name,
    Rejection,
    Response,
)
from ogive.schema.response_columns import DEFAULTS, ResponseColumns

from .batches import ROW, Batch
from .chunks import Chunk, to_chunk
from .eval_rows import OnRun
from .responses import ResponseReader
from .wide.moodle_quizzes import MoodleQuizzes

# With so few names in each list, and no text longer than a name, a row is below the limit of bytes.
_FEW_NAMES = 64
_TRUTH = {"true": True, "false": False}


class Screened(NamedTuple):
    """Consecutive rows of a file."""

    responses: ResponseColumns
    rejections: list[Rejection]
    progress: float


def read_screened(
    path: StrPath,
    overrides: Overrides | None = None,
    on_run: OnRun | None = None,
    quizzes: MoodleQuizzes | None = None,
) -> Iterator[Screened]:
    """What parsing each line of `read_responses` would give."""
    reader = ResponseReader(path, overrides or {}, quizzes=quizzes)
    for batch, typed, bad in reader.typed_batches(on_run):
        sound, doubtful = screen(batch, typed, bad)
        columns = as_response_columns(sound)
        rows = []  # of the accepted responses; those of one quiz attempt share a row
        accepted = []
        rejections = []
        for index, row in enumerate(doubtful.rows):
            try:
                accepted.append(doubtful.parse(index))
                rows.append(row)
            except InvalidResponseError as fault:
                rejections.append(fault.rejection(f"{path}:{row}", doubtful.lines[index]))
        if accepted:
            columns = ResponseColumns.joined([columns, ResponseColumns.of(accepted)])
            rows = sound[ROW].to_list() + rows
            # The rows of an export come in order of time, and not of their numbers.
            order = sorted(rows) if batch.unreadable else batch.cells[ROW].to_list()
            places = {row: place for place, row in enumerate(order)}
            columns = columns[np.argsort([places[row] for row in rows], kind="stable")]
        yield Screened(columns, rejections, batch.progress)


def screen(batch: Batch, typed: pl.DataFrame, bad: pl.DataFrame) -> tuple[pl.DataFrame, Chunk]:
    """The rows that are surely sound, and all the others."""
    is_sound = typed.with_columns(sound=_soundness(tuple(typed.schema.items())))["sound"]
    for column in bad:
        is_sound &= column.is_null()
    if is_sound.all() and not batch.unreadable:
        return typed, Chunk([], [], batch.progress)
    doubtful = (frame.filter(~is_sound) if frame.width else frame for frame in (typed, bad))
    return typed.filter(is_sound), to_chunk(batch, *doubtful)


@lru_cache(64)
def _soundness(schema: tuple[tuple[str, Any], ...]) -> pl.Expr:
    dtypes = dict(schema)

    def field(name: str) -> pl.Expr:
        default = pl.lit(DEFAULTS[name], pl.String if name in ("error", "opponent") else pl.Float64)
        return pl.col(name).fill_null(default) if name in dtypes else default

    if "subject" not in dtypes:
        return pl.lit(False)
    declared: Any = inspect.type_info(Response)
    kinds = {each.name: each.type for each in declared.fields}
    kinds["lower_is_better"] = inspect.LiteralType(tuple(_TRUTH))  # it is still text here
    carried = inspect.type_info(Name | tuple[Name, ...])  # for `split`, which is no part of a response
    low, high = field("min_score"), field("max_score")
    return pl.all_horizontal(
        *(
            pl.col(name).is_null() | _fits(pl.col(name), dtype, kinds.get(name, carried))
            for name, dtype in schema
            if name != ROW
        ),
        field("error").is_not_null() | (field("score").is_between(low, high) & (low < high)),
        field("time").is_between(EARLIEST_TIME, LATEST_TIME).fill_null(True),
        pl.col("subject").is_not_null() & pl.col("subject").ne_missing(field("opponent")),
    ).fill_null(False)


def _fits(cells: pl.Expr, dtype: Any, kind: inspect.Type) -> pl.Expr:
    """Whether cells are surely within what their field's annotation allows."""
    match kind:
        case inspect.UnionType():
            return pl.any_horizontal(_fits(cells, dtype, each) for each in kind.types)
        case inspect.FloatType() if dtype == pl.Float64:
            return cells.is_between(-math.inf if kind.ge is None else kind.ge, kind.le or math.inf)
        case inspect.IntType() if dtype == pl.Float64:
            return cells.is_between(kind.ge, kind.le) & (cells == cells.floor())
        case inspect.StrType() if dtype == pl.String:
            return cells.str.len_bytes().is_between(1, kind.max_length or MAX_NAME_LENGTH)
        case inspect.LiteralType() if dtype == pl.String:
            return cells.is_in(kind.values)
        case inspect.VarTupleType() if dtype == pl.List:
            are_few = cells.list.len() <= min(kind.max_length or _FEW_NAMES, _FEW_NAMES)
            return are_few & cells.list.eval(_fits(pl.element(), pl.String, kind.item_type)).list.all()
    return pl.lit(False)


def as_response_columns(sound: pl.DataFrame) -> ResponseColumns:
    used = [cells for cells in sound if cells.name in DEFAULTS and cells.count()]
    return ResponseColumns({cells.name: _column(cells) for cells in used}) if used else ResponseColumns.of([])


def _column(cells: pl.Series) -> NDArray[Any] | DictColumn:
    default = DEFAULTS[cells.name]
    if cells.dtype == pl.Float64:
        return (cells.fill_null(default) if isinstance(default, int | float) else cells).to_numpy()
    if cells.dtype == pl.Boolean:
        return DictColumn.of([False, True, default])[cells.cast(pl.Int8).fill_null(2).to_numpy()]
    if cells.name == "id":  # these seldom repeat
        return DictColumn.of(cells.to_list())
    if cells.dtype == pl.List:
        firsts = cells.to_frame().with_row_index().select(pl.col("index").first().over(cells.name))
        rows, codes = np.unique(firsts.to_series().to_numpy(), return_inverse=True)
        return DictColumn.of([names and tuple(names) for names in cells.gather(rows).to_list()])[codes]
    categories = pl.Categories.random()
    numbered = cells.cast(pl.Categorical(categories))
    distinct = categories.to_series().to_list() + [default] * cells.has_nulls()
    if cells.name in ("feedback", "lower_is_better"):
        distinct = [_TRUTH.get(text, text) for text in distinct]
    return DictColumn.of(distinct)[numbered.to_physical().fill_null(len(distinct) - 1).to_numpy()]
