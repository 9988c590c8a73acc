"""Exports of learning platforms repeat answers, void them, and list them in any order."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from ogive.formats.platforms.repeats import Report, find_repeats
from ogive.formats.text.cells import fitted, join_names, split_names
from ogive.models.bank import MAX_SKILLS

from .batches import ORDER, ROW, Batch, compacted, map_distinct
from .times import TimeReader

BATCH_ROWS = 20_000
_SEPARATOR = "\x1f"


def in_order(batches: Iterator[Batch], times: TimeReader) -> Iterator[Batch]:
    """From the first unordered batch on, holds the cells to the file's end. Bad rows pass at once."""
    held: list[pl.DataFrame] = []
    voided: set[str] = set()
    reports: dict[int, Report] = {}
    for batch in batches:
        if held or batch.is_unordered:
            held.append(compacted(batch.cells))
            voided |= batch.voided
            reports |= batch.reports
            header = batch.header
            yield replace(batch, cells=batch.cells.clear(), progress=0.0, voided=set())
        else:
            yield batch
    if not held:
        return
    yield Batch(header, held[0].clear(), 0.0, voided=voided)  # also for statements that were sent before
    cells = pl.concat(held, how="diagonal")
    held.clear()
    if "id" in cells:
        is_voided = cells["id"].is_in(voided).fill_null(False)
        yield Batch(header, cells.clear(), 0.0, skipped=Counter({"voided": int(is_voided.sum())}))
        cells = cells.filter(~is_voided)
    if repeats := find_repeats({row: report for row, report in reports.items() if report.id not in voided}):
        yield Batch(header, cells.clear(), 0.0, skipped=Counter(repeats.values()))
        cells = cells.filter(~pl.col(ROW).is_in(list(repeats)))
    reports.clear()
    cells = _once_each(cells)
    if ORDER in cells:
        rank, cells = cells[ORDER].cast(pl.Float64, strict=False), cells.drop(ORDER)
    elif "time" in cells:
        rank = times.seconds(cells["time"], header.decimal_comma)
        cells = cells.with_columns(time=pl.coalesce(rank.cast(pl.String), "time"))  # parsed only once
    else:
        rank = pl.zeros(len(cells), eager=True)
    # A row that has no rank stays behind the row above it.
    order = (
        rank.forward_fill().to_frame("rank").select(pl.arg_sort_by("rank", maintain_order=True)).to_series()
    )
    for start in range(0, len(cells), BATCH_ROWS):
        yield Batch(
            header, cells[order.slice(start, BATCH_ROWS)], min((start + BATCH_ROWS) / len(cells), 1.0)
        )


def _once_each(cells: pl.DataFrame) -> pl.DataFrame:
    """The first row of each answer, with the skills of all its rows."""
    if "id" in cells:
        answer = pl.struct(name for name in ("id", "subject", "item", "scale") if name in cells)
        is_repeated = pl.col("id").is_not_null() & answer.is_duplicated()
        if "skill" in cells and len(repeats := cells.select(pl.arg_where(is_repeated)).to_series()):
            skills = cells[repeats].select(pl.col("skill").str.join(_SEPARATOR).over(answer)).to_series()
            cells = cells.with_columns(cells["skill"].scatter(repeats, skills))
        cells = cells.filter(pl.col("id").is_null() | answer.is_first_distinct())
    return cells.with_columns(map_distinct(cells["skill"], _skills, pl.String)) if "skill" in cells else cells


def _skills(joined: str) -> str | None:
    names = dict.fromkeys(fitted(name) for cell in joined.split(_SEPARATOR) for name in split_names(cell))
    return join_names(list(names)[:MAX_SKILLS]) or None
