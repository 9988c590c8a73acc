"""The runs of eval tools as batches of cells, so that the rules for every other file apply to them."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import polars as pl
from xxhash import xxh3_128_hexdigest

from ogive.formats.eval_logs import Run, RunInfo, read_runs
from ogive.formats.text.cells import join_names
from ogive.formats.text.delimited import Header
from ogive.formats.text.source import FileError, StrPath
from ogive.schema.column_names import OPTIONS

from .batches import ROW, Batch, map_distinct

BATCH_ROWS = 10_000
_ROUNDING = 1e-6  # a probability summed in single precision may pass 1 by this much

OnRun = Callable[[RunInfo], object]


def log_batches(path: StrPath, overrides: Mapping[str, Any], on_run: OnRun | None) -> Iterator[Batch]:
    """Rows are numbered from 1 through all the runs. Every run is checked before the first row is given."""
    runs = read_runs(path, overrides)
    low, high = float(overrides.get("min_score", 0)), float(overrides.get("max_score", 1))
    for run in runs:
        _check_range(run, low, high)
    total, done = sum(len(run.items) for run in runs), 0
    for run in runs:
        if on_run:
            on_run(run.info)
        for cells in _cells(run, _ids(run, overrides), low, high).iter_slices(BATCH_ROWS):
            rows = pl.int_range(done + 1, done + len(cells) + 1, eager=True).alias(ROW)
            done += len(cells)
            yield Batch(Header(cells.columns), cells.insert_column(0, rows), done / total)


def _check_range(run: Run, low: float, high: float) -> None:
    """A range is never inferred: one taken from each run's own scores would hide a change between runs."""
    scores = [score for score in run.scores if not math.isnan(score)]
    if scores and not low - _ROUNDING <= min(scores) <= max(scores) <= high + _ROUNDING:
        problem = (
            f"{run.info.metric} runs from {min(scores):g} to {max(scores):g}, outside {low:g} to {high:g}"
        )
        advice = "give its range with --min-score and --max-score, or choose another --metric"
        raise FileError(run.info.path, None, f"{problem}; {advice}")


def _ids(run: Run, overrides: Mapping[str, Any]) -> list[str]:
    """A sample keeps its id when its log grows, moves or is read as part of a folder."""
    chosen = sorted((name, value) for name, value in overrides.items() if name not in OPTIONS)
    prefix = repr((run.key, run.info.subject, run.info.metric, chosen))
    repeats: Counter[str] = Counter()
    ids = []
    for item, score in zip(run.items, run.scores, strict=True):
        sample = f"{item} {score}"
        repeats[sample] += 1
        ids.append(xxh3_128_hexdigest(f"{prefix} {sample} {repeats[sample]}".encode())[:24])
    return ids


def _cells(run: Run, ids: list[str], low: float, high: float) -> pl.DataFrame:
    info = run.info
    columns = {"item": run.items, "id": ids, "skill": run.skills}
    cells = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    if run.errors:
        cells = cells.with_columns(error=pl.Series(map(run.errors.get, range(len(ids))), dtype=pl.String))
    shared = {"subject": info.subject, "version": info.version, "time": info.time, "step": info.step}
    return cells.with_columns(
        pl.Series("score", run.scores, pl.Float64).fill_nan(None).clip(low, high).cast(pl.String),
        map_distinct(cells["skill"], lambda skill: join_names([skill]), pl.String),
        *(pl.lit(str(value)).alias(name) for name, value in shared.items() if value is not None),
    )
