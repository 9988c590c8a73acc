"""Gates latency, cost and other measures by the ratio of their means or percentiles."""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import polars as pl
from msgspec import Struct

from ogive.formats.text.cells import ABSENT
from ogive.models.evals.ratios import Measured, ratio

from .runs import cluster_numbers

_STATISTIC = re.compile(r"(?P<column>.+?)(:(mean|(?P<median>median)|p(?P<percentile>\d+(\.\d+)?)))?")


class Limit(NamedTuple):
    """By what factor a statistic of a column may rise."""

    name: str
    column: str
    percentile: float | None  # None for the mean
    factor: float

    @classmethod
    def parse(cls, name: str, factor: float) -> "Limit":
        """
        >>> Limit.parse("seconds:p95", 1.2)[1:], Limit.parse("cost", 1)[1:]
        (('seconds', 95.0, 1.2), ('cost', None, 1))
        """
        if not (parts := _STATISTIC.fullmatch(name)):
            raise ValueError("a ratio needs a column, as in seconds:p95 or cost")
        percentile = 50.0 if parts["median"] else None
        if parts["percentile"] and not 0 < (percentile := float(parts["percentile"])) < 100:
            raise ValueError(f"the percentile in {name!r} must be above 0 and below 100")
        if not 0 < factor < math.inf:
            raise ValueError(f"the limit of {name!r} is {factor:g}, and must be a factor such as 1.2")
        return cls(name, parts["column"], percentile, factor)


class Ratio(Struct):
    """A statistic in both runs, and new / old with a 95% interval."""

    verdict: Literal["pass", "regression", "incomplete"]
    items: int
    old: float
    new: float
    ratio: float | None  # None if `old` is zero
    low: float
    high: float | None  # None if the data set no bound
    limit: float
    p_value: float  # one-sided, against a ratio within the limit, and corrected for all the checks
    incomplete: str | None


def has_values(rows: pl.DataFrame, column: str) -> bool:
    return column in rows and rows[column].count() > 0


def compare_ratio(
    old: pl.DataFrame,
    new: pl.DataFrame,
    links: Sequence[pl.DataFrame],
    limit: Limit,
    rate: float,
    checks: int,
) -> Ratio:
    """On the items that have a value in both runs. A sample that erred counts too, as a timeout must."""
    before, after = _values(old, limit.column, "OLD"), _values(new, limit.column, "NEW")
    items = before.select("item").unique().join(after, "item", how="semi").sort("item")
    if items.is_empty():
        raise ValueError(f"no item has a value of {limit.column!r} in both runs")

    def measured(values: pl.DataFrame) -> Measured:
        numbered = values.join(items.with_row_index("number"), "item")
        return Measured(numbered["number"].cast(pl.Int64).to_numpy(), numbered["value"].to_numpy())

    clusters = cluster_numbers(items["item"], *links)
    found = ratio(measured(before), measured(after), limit.percentile, limit.factor, clusters)
    p_value = min(found.p_value * checks, 1.0)
    shortfall = None
    if 2 * len(items) < (total := old["item"].n_unique()):
        shortfall = f"only {len(items):,} of {total:,} items have a value in both runs"
    elif found.new > 0 and found.least_p_value * checks > rate:
        shortfall = f"{len(items):,} items are too few to show any rise"
    verdict: Literal["pass", "regression", "incomplete"] = "incomplete" if shortfall else "pass"
    return Ratio(
        verdict="regression" if p_value <= rate else verdict,
        items=len(items),
        old=found.old,
        new=found.new,
        ratio=found.new / found.old if found.old else None,
        low=found.low,
        high=found.high if math.isfinite(found.high) else None,
        limit=limit.factor,
        p_value=p_value,
        incomplete=shortfall,
    )


def _values(rows: pl.DataFrame, column: str, side: str) -> pl.DataFrame:
    if not has_values(rows, column):
        raise ValueError(f"{side} has no value of {column!r}")
    given = rows.select("item", text=pl.col(column).cast(pl.String)).drop_nulls()
    given = given.filter(~pl.col("text").str.to_lowercase().is_in(("nan", *ABSENT)))
    values = given.with_columns(
        value=pl.col("text").str.replace(r"^(\d+),(\d{1,2}|\d{4,})$", "$1.$2").cast(pl.Float64, strict=False)
    )
    for item, text, _ in values.filter(~pl.col("value").is_between(0, 1e300).fill_null(False)).iter_rows():
        raise ValueError(f"in {side}, the {column} of {item!r} is {text[:40]!r}, and not a number from 0 up")
    return values.drop("text")
