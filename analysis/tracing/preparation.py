"""Turns a table into the log that the models read: training rows first, and each part in time order."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
import polars as pl

from ogive.analysis.whole_tables import (
    SHARE,
    as_clock,
    completed,
    numbered_by_appearance,
    on_one_scale,
    usable,
)
from ogive.formats.tables.frames import Table, as_polars
from ogive.formats.text.wording import counted
from ogive.models.compiled import Array
from ogive.models.dynamics.prior import DAY
from ogive.models.tracing import NO_SKILL, TracingLog

from .covariates import covariates_of
from .filtering import filtered
from .splits import held_out

Axis = Literal["order", "time", "step"]

CLOCK_UNITS: dict[Axis, str] = {"order": "response", "time": "day", "step": "step"}


@dataclass(frozen=True)
class Prepared:
    table: pl.DataFrame  # the log's rows, with `row`, their place in the input, and `position` on the axis
    log: TracingLog
    training: int  # how many of the first rows the models are fitted on
    axis: Axis
    split: str
    notes: list[str]

    @property
    def summary(self) -> str:
        training, tested = (
            f"{counted(len(part), 'response')} of {counted(len(np.unique(part)), 'subject')}"
            for part in np.split(self.log.subject, [self.training])
        )
        return f"Fitted on {training} and tested on {tested}, split {self.split}. The axis is {self.axis}."


def prepare(
    table: Table,
    *,
    subjects: Table | None = None,
    axis: Axis | None = None,
    scale: str | None = None,
    seed: int = 0,
    with_filter: bool = True,
) -> Prepared:
    """Orders, numbers and splits responses as `trace` does, to try a model of your own on the same rows.

    Args:
        table: Responses, as `read_table` returns them. A `split` column says which are held out.
        subjects: A row of covariates for each `subject`.
        axis: What ability moves along. By default "step", else "time", else the "order" of the rows.
        scale: Which scale to use, if the table has several.
        seed: For the choice of held-out subjects.
        with_filter: Whether to run the service's filter too, which the models "filter" and "gru" read.

    Returns:
        The `log` as arrays, whose first `training` rows are to fit on, and the same rows as a `table`.

    Raises:
        ValueError: The table or the covariates are invalid, the axis does not move, `split` would show a
            model the future, or there is nothing to hold out.

    >>> import polars as pl
    >>> from ogive.streams.tracing import prepare
    >>> prepare(pl.DataFrame({"subject": ["a"] * 10, "score": [0, 1] * 5}), with_filter=False).training
    8
    """
    notes: list[str] = []
    table = completed(table)
    table = on_one_scale(table.drop("row", strict=False).with_row_index("row"), scale)
    # One-off prompts are kept: the models take them all for one item.
    table = usable(table.with_columns(pl.col("item").fill_null("")), notes)
    table = table.with_columns(pl.col("item").replace("", None))

    table, axis = _placed(table, axis, notes)
    is_test, split = held_out(table, seed, notes)
    table = pl.concat([table.filter(~is_test), table.filter(is_test)])
    clock = pl.col("position") - pl.col("position").min().over("subject")
    log = TracingLog(
        subject=_numbers(table["subject"]),
        item=_numbers(table["item"]),
        skills=_skills(table),
        score=table.select(SHARE).to_series().to_numpy(writable=True),
        clock=table.select(clock).to_series().to_numpy() / (DAY if axis == "time" else 1.0),
        covariates=covariates_of(table, None if subjects is None else as_polars(subjects), notes),
    )
    if with_filter:
        log = replace(log, filtered=filtered(table, log))
    return Prepared(table, log, len(table) - int(is_test.sum()), axis, split, notes)


def _placed(table: pl.DataFrame, axis: Axis | None, notes: list[str]) -> tuple[pl.DataFrame, Axis]:
    """Sorts the rows by `position`, which is their step, their time or their count within the subject."""
    if axis not in (None, *get_args(Axis)):
        raise ValueError(f"there is no axis {axis!r}; there are: {', '.join(get_args(Axis))}")
    clocks: list[Axis] = [name for name in ("step", "time") if name in table]
    table = table.with_columns(as_clock(table[name]) for name in clocks)
    moving = [name for name in clocks if table.select(_moves(name)).item()]
    if axis in ("step", "time") and axis not in moving:
        raise ValueError(f"`{axis}` cannot be the axis: no subject has two values of it")
    axis = axis or (moving[0] if moving else "order")
    if moving:
        name = moving[0] if axis == "order" else axis
        if missing := table[name].null_count():
            notes.append(
                f"rows with no `{name}`, which stay beside their subject's previous row: {missing:,}"
            )
        position = pl.col(name).forward_fill().backward_fill().over("subject").fill_null(pl.col(name).min())
        table = table.with_columns(position=position).sort("position", maintain_order=True)
    if axis == "order":
        table = table.with_columns(position=pl.int_range(1, pl.len() + 1).over("subject").cast(pl.Float64))
    return table, axis


def _moves(name: str) -> pl.Expr:
    return (pl.col(name) > pl.col(name).min().over("subject")).any()


def _numbers(names: pl.Series) -> Array:
    return numbered_by_appearance(names.to_frame())[1].cast(pl.Int64).to_numpy(writable=True)


def _skills(table: pl.DataFrame) -> Array:
    """Responses that name no skill share one."""
    if "skill" not in table:
        return np.zeros((len(table), 1), np.int64)
    lists = table["skill"].cast(pl.List(pl.String)).fill_null([]).list.drop_nulls()
    lists = lists.list.unique(maintain_order=True)
    counts = lists.list.len().to_numpy().clip(1)
    skills = np.full((len(table), counts.max()), NO_SKILL)
    names = lists.explode(empty_as_null=True).fill_null("")
    skills[np.arange(counts.max()) < counts[:, None]] = _numbers(names)
    return skills
