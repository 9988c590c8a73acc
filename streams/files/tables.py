"""Whole files of responses as one table."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from ..events import InvalidResponseError, OwnOpponentError
from .batches import ROW, Batch, compacted
from .columns import Overrides
from .logs import OnRun
from .responses import ResponseReader, to_chunk
from .source import FileError, StrPath

_DEFAULTS = {
    "subject": pl.lit(None, pl.String),
    "item": pl.lit(None, pl.String),
    "score": pl.lit(None, pl.Float64),
    "min_score": pl.lit(0.0, pl.Float64),
    "max_score": pl.lit(1.0, pl.Float64),
    "scale": pl.lit("default"),
}


def read_table(
    paths: StrPath | Iterable[StrPath], overrides: Overrides | None = None, on_run: OnRun | None = None
) -> pl.DataFrame:
    """One row per response, in file order. The first bad row raises a ValueError with its file and line.

    `subject`, `item`, `score`, `min_score`, `max_score` and `scale` are always there, with their
    defaults filled in; another field is there if some file has it. `time` is in Unix seconds, and
    `skill`, `tags` and `candidates` are lists. A row with an `error` may have no score.
    A wide table is turned into long form. `overrides` and `on_run` are as in `read_responses`.
    """
    frames = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        found = list(_frames(str(path), overrides or {}, on_run))
        if not any(map(len, found)):
            raise FileError(str(path), None, "has no responses")
        frames += found
    if not frames:
        raise ValueError("no file was given")
    table = pl.concat(frames, how="diagonal")
    standard = [
        (pl.col(name).fill_null(default) if name in table else default).alias(name)
        for name, default in _DEFAULTS.items()
    ]
    return table.select(*standard, pl.exclude(ROW, *_DEFAULTS)).drop(ROW, strict=False)


def _frames(path: str, overrides: Overrides, on_run: OnRun | None) -> Iterator[pl.DataFrame]:
    reader = ResponseReader(path, overrides)
    for batch in reader.batches(on_run, may_be_wide=True):
        typed, bad = reader.convert(batch)
        _check(path, batch, typed, bad)
        if "skill" in typed and typed["skill"].dtype == pl.String:
            typed = typed.with_columns(pl.col("skill").str.split(";"))
        yield compacted(typed)


def _check(path: str, batch: Batch, typed: pl.DataFrame, bad: pl.DataFrame) -> None:
    """Every rule that a table must keep is a bound, so if the most extreme rows pass, all rows do."""
    if not batch.unreadable and typed.is_empty():
        return
    if not batch.unreadable and not any(column.count() for column in bad) and "score" in typed:
        extremes = typed[_extreme_rows(typed)]
        if _first_fault(path, replace(batch, cells=extremes), extremes, pl.DataFrame()) is None:
            return
    if fault := _first_fault(path, batch, typed, bad):
        raise fault


def _extreme_rows(typed: pl.DataFrame) -> pl.Series:
    def filled(name: str) -> pl.Expr:
        return pl.col(name).fill_null(_DEFAULTS[name]) if name in typed else _DEFAULTS[name]

    scored = pl.col("error").is_null() if "error" in typed else pl.col(ROW).is_not_null()
    score, low, high = pl.col("score"), filled("min_score"), filled("max_score")
    margins = (score - low, high - score, high - low, score.is_not_null().cast(pl.Int8))
    picks = [pl.when(scored).then(margin).arg_min() for margin in margins]
    for name, dtype in typed.drop(ROW).schema.items():
        column = pl.col(name)
        if name == "score_type":
            picks.append(column.arg_unique())
        elif dtype == pl.String:
            picks += [column.str.len_chars().arg_max(), column.is_null().arg_max()]
        elif dtype == pl.List:
            longest = column.list.eval(pl.element().str.len_chars()).list.max()
            picks += [column.list.len().arg_max(), longest.arg_max()]
        else:
            picks += [column.arg_min(), column.arg_max()]
    return typed.select(pl.concat(picks).drop_nulls().unique()).to_series()


def _first_fault(path: str, batch: Batch, typed: pl.DataFrame, bad: pl.DataFrame) -> FileError | None:
    chunk = to_chunk(batch, typed, bad)
    for index, row in enumerate(chunk.rows):
        try:
            chunk.parse(index)
        except OwnOpponentError:
            continue
        except InvalidResponseError as error:
            return FileError(path, row, str(error))
    return None
