"""A table of responses as the paper's protocol needs it: right or wrong, once per item, and divided 7:2:1."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.random import Generator

from ogive.analysis.whole_tables import (
    SHARE,
    aligned,
    numbered,
    on_one_scale,
    skills_of_items,
    some_of,
    usable,
)
from ogive.models.bank import Bank
from ogive.models.calibration import Responses
from ogive.models.compiled import Array
from ogive.models.study.subjects import split_subjects


class SplitLog(NamedTuple):
    train: Responses
    validation: Responses
    test: Responses
    bank: Bank  # the items, in the order of their numbers


def divided_log(
    table: pl.DataFrame,
    bank: Bank | None,
    scale: str | None,
    random: Generator,
    notes: list[str],
    *,
    only_calibrated: bool,
) -> SplitLog:
    """`table` is as `read_table` gives it. An item's skills come from the bank, or else from its rows."""
    table = usable(on_one_scale(table, scale), notes)
    table, sittings, names = numbered(
        _on_calibrated(table, bank, notes) if bank and only_calibrated else table
    )
    listed = aligned(bank or Bank.of([]), names)
    skills = [
        given or own for given, own in zip(listed.skills, skills_of_items(table, names, []), strict=True)
    ]

    table = table.sort("time", maintain_order=True, nulls_last=True) if "time" in table else table
    firsts = table.unique(["subject", "item"], keep="first", maintain_order=True)
    if repeats := len(table) - len(firsts):
        notes.append(f"rows left out for repeating a subject and item: {repeats:,}")
    subject, item, share = (column.to_numpy() for column in firsts.select("subject", "item", SHARE))
    if partial := np.count_nonzero((share > 0) & (share < 1)):
        notes.append(f"partial scores, taken as right from half marks up: {partial:,}")

    def part(members: Array) -> Responses:
        rows = np.isin(subject, members)
        renumbered = np.unique(subject[rows], return_inverse=True)[1]
        return Responses.of(renumbered, item[rows], share[rows] >= 0.5, items=len(names))

    train, validation, test = map(part, split_subjects(len(sittings), random))
    return SplitLog(train, validation, test, replace(listed, skills=skills))


def _on_calibrated(table: pl.DataFrame, bank: Bank, notes: list[str]) -> pl.DataFrame:
    calibrated = [bank.items[row] for row in np.flatnonzero(np.isfinite(bank.a * bank.b)).tolist()]
    kept = table.filter(pl.col("item").is_in(calibrated))
    if kept.is_empty():
        raise ValueError(f"none of the bank's calibrated items was answered: {some_of(calibrated)}")
    if len(kept) < len(table):
        notes.append(
            f"rows left out for an item that the bank has not calibrated: {len(table) - len(kept):,}"
        )
    return kept
