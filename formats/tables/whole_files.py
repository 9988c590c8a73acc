"""Whole files of responses as one table."""

import os
from collections.abc import Iterable, Iterator, Mapping

import polars as pl

from ogive.formats.text.cells import FURTHER
from ogive.formats.text.source import FileError, StrPath
from ogive.schema.column_names import Overrides
from ogive.schema.events import InvalidResponseError, OwnOpponentError

from .batches import ROW, compacted
from .chunks import Chunk
from .eval_rows import OnRun
from .frames import NAME, Table, is_table
from .responses import Further, ResponseReader
from .screening import screen
from .similar_names import SimilarNames
from .wide.moodle_quizzes import MoodleQuizzes

Origin = StrPath | Table
Origins = Origin | Iterable[Origin]

_DEFAULTS = {
    "subject": pl.lit(None, pl.String),
    "item": pl.lit(None, pl.String),
    "score": pl.lit(None, pl.Float64),
    "min_score": pl.lit(0.0, pl.Float64),
    "max_score": pl.lit(1.0, pl.Float64),
    "scale": pl.lit("default"),
}


def origins_in(paths: Origins) -> list[Origin]:
    if isinstance(paths, str | os.PathLike) or is_table(paths):
        return [paths]
    if isinstance(paths, Mapping) or not isinstance(paths, Iterable):
        raise ValueError(f"expected paths, or a pandas, Polars or Arrow table, not a {type(paths).__name__}")
    origins = list(paths)
    for origin in origins:
        if not isinstance(origin, str | os.PathLike) and not is_table(origin):
            raise ValueError(
                f"expected a path, or a pandas, Polars or Arrow table, not a {type(origin).__name__}"
            )
    return origins


def name_of(paths: Origins) -> str:
    """How messages refer to these files or tables."""
    return ", ".join(NAME if is_table(origin) else str(origin) for origin in origins_in(paths))


def read_table(
    paths: Origins,
    overrides: Overrides | None = None,
    on_run: OnRun | None = None,
    *,
    further: Further = (),
) -> pl.DataFrame:
    """Reads whole files of responses into one table. A wide table is turned into long form.

    Args:
        paths: One or several of what `read_responses` takes: files, or pandas, Polars or Arrow tables.
        overrides: As in `read_responses`.
        on_run: As in `read_responses`.
        further: Other columns to keep, as text. "few" keeps all those of a long table that has few.

    Returns:
        One row for each response. `subject`, `item`, `score`, `min_score`, `max_score` and `scale` are always
        there, with their defaults filled in; another field is there if some file has it. `time` is in Unix
        seconds, and `skill`, `tags` and `candidates` are lists. A row with an `error` may have no score.

    Raises:
        ValueError: A file cannot be read, or has a bad row. The message names the file and the line.

    >>> wide = pl.DataFrame({"name": ["Ana", "Bo"], "q1": [1, 0], "q2": [1, None]})
    >>> read_table(wide).select("subject", "item", "score").rows()
    [('Ana', 'q1', 1.0), ('Ana', 'q2', 1.0), ('Bo', 'q1', 0.0)]
    """
    origins = origins_in(paths)
    if not origins:
        raise ValueError("no file was given")
    names = SimilarNames()
    frames = []
    quizzes = MoodleQuizzes()
    for origin in origins:
        reader = ResponseReader(origin, overrides or {}, further=further, quizzes=quizzes)
        found = list(_frames(reader, on_run, names))
        if not any(map(len, found)):
            raise FileError(reader.name, None, "has no responses")
        frames += found
    names.report(name_of(origins))
    table = pl.concat(frames, how="diagonal")
    standard = [
        (pl.col(name).fill_null(default) if name in table else default).alias(name)
        for name, default in _DEFAULTS.items()
    ]
    table = table.select(*standard, pl.exclude(ROW, *_DEFAULTS))
    return table.rename(lambda name: name.removeprefix(FURTHER))


def _frames(reader: ResponseReader, on_run: OnRun | None, names: SimilarNames) -> Iterator[pl.DataFrame]:
    for batch, typed, bad in reader.typed_batches(on_run, may_be_wide=True, names=names):
        _check(reader.name, screen(batch, typed.select(pl.exclude(f"^{FURTHER}.*$")), bad)[1])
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
