"""Prepares a whole table of responses for the jobs that fit all of it at once."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ..models.bank import MAX_SKILLS, Bank
from ..models.compiled import Array

_SITTING = ("subject", "version", "step")  # each combination has an ability of its own
_DEFAULTS = {"min_score": 0.0, "max_score": 1.0, "scale": "default"}
SHARE = (pl.col("score") - pl.col("min_score")) / (pl.col("max_score") - pl.col("min_score"))
POINTS = pl.col("max_score") - pl.col("min_score")


def completed(table: pl.DataFrame) -> pl.DataFrame:
    """Gives a caller's table the form that `read_table` returns."""
    for name in ("subject", "item", "score"):
        if name not in table:
            raise ValueError(f"the table has no `{name}` column")
    table = table.with_columns(
        *(
            pl.col(name).fill_null(value) if name in table else pl.lit(value).alias(name)
            for name, value in _DEFAULTS.items()
        )
    ).cast({"subject": pl.String, "item": pl.String, "scale": pl.String, "score": pl.Float64})
    if "skill" in table and table["skill"].dtype != pl.List:
        table = table.with_columns(pl.col("skill").cast(pl.String).str.split(";"))
    sound = SHARE.is_between(0, 1).fill_null(False) & (POINTS > 0)
    if "error" in table:
        sound |= pl.col("error").is_not_null()
    for row in table.select(pl.arg_where(~sound | pl.col("subject").is_null())).to_series():
        raise ValueError(
            f"row {row} of the table needs a subject, and a score from `min_score` to `max_score`"
        )
    return table


def on_one_scale(table: pl.DataFrame, scale: str | None) -> pl.DataFrame:
    scales = sorted(table["scale"].unique())
    if scale is None and len(scales) > 1:
        raise ValueError(
            f"the responses are on {len(scales):,} scales ({some_of(scales)}): choose one with --scale"
        )
    if scale is not None and scale not in scales:
        raise ValueError(f"no response is on the scale {scale!r}; there are: {some_of(scales)}")
    return table.filter(pl.col("scale") == scale) if len(scales) > 1 else table


def some_of(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(map(repr, names[:most])) + (
        f" and {len(names) - most:,} more" if len(names) > most else ""
    )


def usable(table: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    unusable = {
        "id": (pl.col("id").is_not_null() & ~pl.col("id").is_first_distinct(), "a repeated `id`"),
        "error": (pl.col("error").is_not_null(), "an `error`"),
        "item": (pl.col("item").is_null(), "no `item`"),
    }
    for column, (fault, reason) in unusable.items():
        if column in table and (count := table.select(fault.sum()).item()):
            table = table.filter(~fault)
            notes.append(f"rows left out for {reason}: {count:,}")
    if table.is_empty():
        raise ValueError("; ".join(["no response has both an item and a score", *notes]))
    if "opponent" in table:
        for item in table.filter(pl.col("opponent").n_unique().over("item") > 1)["item"]:
            raise ValueError(
                f"the item {item!r} was scored against several opponents, so its scores are not comparable;"
                " keep the rows of one `opponent`"
            )
    return table


def numbered(table: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, list[str]]:
    """Replaces subjects and items by numbers, in order of appearance. Also returns who and what they are."""
    key = [name for name in _SITTING if name in table]
    sittings, names = (table.select(columns).unique(maintain_order=True) for columns in (key, "item"))

    def numbers(distinct: pl.DataFrame) -> pl.Series:
        with_numbers = distinct.with_row_index("number").cast({"number": pl.Int32})
        return table.select(distinct.columns).join(
            with_numbers, distinct.columns, how="left", nulls_equal=True, maintain_order="left"
        )["number"]

    return (
        table.with_columns(subject=numbers(sittings), item=numbers(names)),
        sittings,
        names["item"].to_list(),
    )


def aligned(bank: Bank, names: list[str]) -> Bank:
    """The bank's entry for each name, and an empty one where it has none."""
    place = {name: at for at, name in enumerate(bank.items)}
    rows = [place.get(name, len(bank)) for name in names]
    skills, score_types = [*bank.skills, ()], [*bank.score_types, None]

    def taken(values: Array) -> Array:
        return np.concatenate([values, np.full((1, *values.shape[1:]), np.nan)])[rows]

    return Bank(
        names,
        a=taken(bank.a),
        b=taken(np.where(bank.is_calibrated, bank.b, np.nan)),  # a predicted item anchors nothing
        guess=taken(bank.guess),
        slip=taken(bank.slip),
        thresholds=taken(bank.thresholds),
        skills=[skills[row] for row in rows],
        score_types=[score_types[row] for row in rows],
    )


def skills_of_items(table: pl.DataFrame, names: list[str], known: list[Bank]) -> list[tuple[str, ...]]:
    """Each item's skills: the most frequent ones, if its rows name too many."""
    skills = [next((bank.skills[at] for bank in known if bank.skills[at]), ()) for at in range(len(names))]
    if "skill" in table:
        pairs = (
            table.select("item", "skill")
            .explode("skill")
            .drop_nulls()
            .group_by("item", "skill", maintain_order=True)
            .len()
        )
        ranked = pairs.sort("len", descending=True, maintain_order=True).group_by("item").agg("skill")
        for item, own in ranked.iter_rows():
            skills[item] = tuple(own[:MAX_SKILLS])
    return skills
