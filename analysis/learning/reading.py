"""Turns a table of responses into a log of sessions."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from ogive.analysis.whole_tables import (
    SHARE,
    aligned,
    as_clock,
    groups_of_subjects,
    numbered_by_name,
    on_one_scale,
    usable,
)
from ogive.models.bank import Bank
from ogive.models.compiled import Array
from ogive.models.dynamics.prior import DAY
from ogive.models.learning.log import PROBE, PracticeLog

Unit = Literal["day", "step", "break"]

_UNIT_OF_AXIS: dict[str | None, Unit] = {"time": "day", "step": "step", None: "break"}

MAX_KINDS = 6
MAX_SKILLS_IN_ALL = 3_000
UNNAMED = "(unnamed)"
POOLED = "(other kinds)"


@dataclass(frozen=True, eq=False)
class NamedLog:
    log: PracticeLog
    unit: Unit  # of the breaks' lengths
    subjects: pl.Series
    skills: pl.Series
    kinds: list[str]
    groups: pl.Series
    group: Array  # of each subject, or -1
    notes: list[str]


def read_log(
    table: pl.DataFrame, bank: Bank | None, scale: str | None, session_gap_minutes: float
) -> NamedLog:
    if not session_gap_minutes > 0:
        raise ValueError(f"`session_gap_minutes` is {session_gap_minutes:g}, and must be above 0")
    notes: list[str] = []
    table = usable(on_one_scale(table, scale), notes)
    if bank is not None and not table["item"].is_in(list(bank.items)).any():
        notes.append("no item of the log is in the bank")
    notes += _ignored(table)
    subjects, (subject,) = numbered_by_name(table["subject"])
    table, unit = _in_sessions(table.with_columns(subject=subject), 60 * session_gap_minutes, notes)
    items, (item,) = numbered_by_name(table["item"])
    bank = aligned(bank or Bank.of([]), items.to_list())
    kinds, kind = _kinds(table, notes)
    skills, tag_row, tag_skill = _tags(table, bank, item)
    log = PracticeLog(
        table["subject"].to_numpy(),
        item,
        table.select(SHARE).to_series().to_numpy(),
        kind,
        table["opens"].to_numpy(),
        table["gap"].to_numpy(),
        tag_row,
        tag_skill,
        bank,
    )
    return NamedLog(log, unit, subjects, skills, kinds, *_groups(table, notes), notes)


def _ignored(table: pl.DataFrame) -> list[str]:
    notes = [
        f"`{name}` varies and is not modelled here, so its effect counts as ability"
        for name in ("tutor", "judge", "version")
        if name in table and table[name].n_unique() > 1
    ]
    if table.select(SHARE.is_between(0, 1, closed="none").any()).item():
        notes.append("partial credit and counts are taken as a share of one answer")
    return notes


def _in_sessions(table: pl.DataFrame, long_gap: float, notes: list[str]) -> tuple[pl.DataFrame, Unit]:
    """Sorts the rows, and adds `opens` and `gap`."""
    axis = next((name for name in ("step", "time") if name in table and table[name].n_unique() > 1), None)
    clock = pl.lit(0.0)
    if axis:
        table = table.with_columns(as_clock(table[axis]))
        if missing := table[axis].null_count():
            notes.append(f"rows with no `{axis}`, which take that of the subject's row before: {missing:,}")
        clock = pl.col(axis).forward_fill().backward_fill().over("subject").fill_null(0.0)
    table = table.with_columns(clock=clock).sort("subject", "clock", maintain_order=True)

    waited = pl.col("clock").diff()
    is_first = pl.col("subject").diff().ne_missing(0)
    opens = waited > (long_gap if axis == "time" else 0)
    if "session" in table:
        label = pl.col("session")
        is_other = label.ne_missing(label.forward_fill().shift().over("subject"))
        opens = pl.when(label.is_null()).then(opens).otherwise(is_other | (opens & (axis == "step")))
    unit = _UNIT_OF_AXIS[axis]
    length = {"day": waited / DAY, "step": waited, "break": pl.lit(1.0)}[unit]
    table = table.with_columns(
        opens=is_first | opens, gap=pl.when(opens & ~is_first).then(length).otherwise(0.0)
    )
    return table, unit


def _kinds(table: pl.DataFrame, notes: list[str]) -> tuple[list[str], Array]:
    if "feedback" not in table:
        return [UNNAMED], np.zeros(len(table), np.int64)
    given = table["feedback"].cast(pl.String).fill_null("true").replace({"true": UNNAMED, "false": None})
    counts = given.drop_nulls().value_counts().sort("count", "feedback", descending=[True, False])
    kinds = counts["feedback"].to_list()
    if len(kinds) > MAX_KINDS:
        notes.append(f"the {len(kinds) - MAX_KINDS + 1:,} rarest kinds of feedback are taken as one")
        kinds = [*kinds[: MAX_KINDS - 1], POOLED]
    kind = np.where(given.is_null(), PROBE, len(kinds) - 1)
    for number, name in enumerate(kinds):
        kind[given.eq_missing(name).to_numpy()] = number
    return kinds, kind


def _tags(table: pl.DataFrame, bank: Bank, item: Array) -> tuple[pl.Series, Array, Array]:
    """A row's skills are its own, or else its item's in the bank."""
    names = pl.List(pl.String)
    skills = pl.Series("skill", [list(each) or None for each in bank.skills], names).gather(item)
    if "skill" in table:
        skills = table["skill"].cast(names).fill_null(skills)
    tags = skills.to_frame().with_row_index("row").explode("skill").drop_nulls().unique(maintain_order=True)
    distinct, (skill,) = numbered_by_name(tags["skill"])
    if len(distinct) > MAX_SKILLS_IN_ALL:
        raise ValueError(
            f"there are {len(distinct):,} skills, and at most {MAX_SKILLS_IN_ALL:,} can be fitted"
        )
    return distinct, tags["row"].to_numpy().astype(np.intp), skill


def _groups(table: pl.DataFrame, notes: list[str]) -> tuple[pl.Series, Array]:
    if (groups := groups_of_subjects(table)) is None:
        notes.append("`group` varies within a subject, so change is not given by group")
        groups = pl.repeat(None, table["subject"].n_unique(), dtype=pl.String, eager=True)
    names, (group,) = numbered_by_name(groups)
    return names, group
