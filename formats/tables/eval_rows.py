"""The runs of eval tools as batches of cells, so that the rules for every other file apply to them."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import polars as pl
from xxhash import xxh3_128_hexdigest

from ogive.formats.eval_logs import Run, RunInfo, read_runs
from ogive.formats.text.cells import FURTHER, join_names
from ogive.formats.text.delimited import Header
from ogive.formats.text.source import FileError, StrPath
from ogive.schema.column_names import OPTIONS, RESPONSE_COLUMNS

from .batches import ROW, Batch, map_distinct

BATCH_ROWS = 10_000
_ROUNDING = 1e-6  # a probability summed in single precision may pass 1 by this much
_MEASURES = {"cost": "cost", "latency": "seconds"}

OnRun = Callable[[RunInfo], object]


def log_batches(
    path: StrPath, overrides: Mapping[str, Any], on_run: OnRun | None, further: Collection[str] = ()
) -> Iterator[Batch]:
    """Rows are numbered from 1 through all the runs. Every run is checked before the first row is given.

    `further` may name `cost` and `latency`, which logs have and which are no fields of a response.
    """
    runs = [_in_range(run, overrides) for run in read_runs(path, overrides)]
    total = sum(len(run.items) for run in runs)
    done = 0
    for run in runs:
        if on_run:
            on_run(run.info)
        for cells in _cells(run, _ids(run, overrides), further).iter_slices(BATCH_ROWS):
            rows = pl.int_range(done + 1, done + len(cells) + 1, eager=True).alias(ROW)
            done += len(cells)
            yield Batch(Header(cells.columns), cells.insert_column(0, rows), done / total)


def _in_range(run: Run, overrides: Mapping[str, Any]) -> Run:
    """The range is the user's or the metric's. One taken from a run's own scores would hide a change."""
    low = float(overrides.get("min_score", run.meaning.low))
    high = float(overrides.get("max_score", run.meaning.high))
    scores = [score for score in run.scores if not math.isnan(score)]
    if scores and not low - _ROUNDING <= min(scores) <= max(scores) <= high + _ROUNDING:
        problem = (
            f"{run.info.metric} runs from {min(scores):g} to {max(scores):g}, outside {low:g} to {high:g}"
        )
        advice = "give its range with --min-score and --max-score, or choose another --metric"
        raise FileError(run.info.path, None, f"{problem}; {advice}")
    return replace(run, meaning=replace(run.meaning, low=low, high=high))


def _ids(run: Run, overrides: Mapping[str, Any]) -> list[str]:
    """A sample keeps its id when its log grows or moves, and when its score is corrected."""
    chosen = sorted((name, value) for name, value in overrides.items() if name not in OPTIONS)
    prefix = repr((run.key, run.info.metric, chosen))
    repeats: Counter[str] = Counter()
    ids = []
    for item in run.items:
        repeats[item] += 1
        ids.append(xxh3_128_hexdigest(f"{prefix} {item} {repeats[item]}".encode())[:24])
    return ids


def _cells(run: Run, ids: list[str], further: Collection[str]) -> pl.DataFrame:
    info, meaning = run.info, run.meaning
    columns = {"item": run.items, "id": ids, "skill": run.skills}
    cells = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))

    details = {name: by_row for name, by_row in run.details.items() if name in RESPONSE_COLUMNS}
    details |= {FURTHER + name: run.details.get(_MEASURES[name], {}) for name in further if name in _MEASURES}
    shared: dict[str, object] = {
        "subject": info.subject,
        "version": info.version,
        "time": info.time,
        "step": info.step,
        "lower_is_better": meaning.lower_is_better,
    }
    if (meaning.low, meaning.high) != (0, 1):
        shared |= {"min_score": meaning.low, "max_score": meaning.high}
    scores = pl.Series("score", run.scores, pl.Float64).fill_nan(None).clip(meaning.low, meaning.high)
    return cells.with_columns(
        scores.cast(pl.String),
        map_distinct(cells["skill"], lambda skill: join_names([skill]), pl.String),
        *(_column(name, by_row, len(ids)) for name, by_row in details.items() if by_row),
        *(pl.lit(str(value)).alias(name) for name, value in shared.items() if value is not None),
    )


def _column(name: str, by_row: Mapping[int, str | float], rows: int) -> pl.Series:
    texts = [str(by_row[row]) if row in by_row else None for row in range(rows)]
    return pl.Series(name, texts, pl.String)
