"""Whole files of responses as one table."""

import os
from collections.abc import Iterable, Iterator

import polars as pl

from ogive.formats.text.cells import FURTHER
from ogive.formats.text.source import FileError, StrPath
from ogive.schema.column_names import Overrides
from ogive.schema.events import InvalidResponseError, OwnOpponentError

from .batches import ROW, compacted
from .chunks import Chunk
from .eval_rows import OnRun
from .responses import Further, ResponseReader
from .screening import screen

_DEFAULTS = {
    "subject": pl.lit(None, pl.String),
    "item": pl.lit(None, pl.String),
    "score": pl.lit(None, pl.Float64),
    "min_score": pl.lit(0.0, pl.Float64),
    "max_score": pl.lit(1.0, pl.Float64),
    "scale": pl.lit("default"),
}


def read_table(
    paths: StrPath | Iterable[StrPath],
    overrides: Overrides | None = None,
    on_run: OnRun | None = None,
    *,
    further: Further = (),
) -> pl.DataFrame:
    """One row per response, in file order. The first bad row raises a ValueError with its file and line.

    `subject`, `item`, `score`, `min_score`, `max_score` and `scale` are always there, with their
    defaults filled in; another field is there if some file has it. `time` is in Unix seconds, and
    `skill`, `tags` and `candidates` are lists. A row with an `error` may have no score.
    A wide table is turned into long form. `overrides` and `on_run` are as in `read_responses`.
    `further` names other columns to keep, as text; "few" keeps all those of a long table that has few.
    """
    frames = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        found = list(_frames(str(path), overrides or {}, on_run, further))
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
    table = table.select(*standard, pl.exclude(ROW, *_DEFAULTS))
    return table.rename(lambda name: name.removeprefix(FURTHER))


def _frames(
    path: str, overrides: Overrides, on_run: OnRun | None, further: Further
) -> Iterator[pl.DataFrame]:
    reader = ResponseReader(path, overrides, further=further)
    for batch in reader.batches(on_run, may_be_wide=True):
        typed, bad = reader.convert(batch)
        _check(path, screen(batch, typed.select(pl.exclude(f"^{FURTHER}.*$")), bad)[1])
        if "skill" in typed and typed["skill"].dtype == pl.String:
            typed = typed.with_columns(pl.col("skill").str.split(";"))
        yield compacted(typed)


def _check(path: str, doubtful: Chunk) -> None:
    for index, row in enumerate(doubtful.rows):
        try:
            doubtful.parse(index)
        except OwnOpponentError:
            continue
        except InvalidResponseError as error:
            raise FileError(path, row, str(error)) from None
