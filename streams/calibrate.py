"""Calibrates a bank from files or a table of responses: names, scores and repeats in, a bank out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from ..models.bank import MAX_SKILLS, MAX_THRESHOLDS, Bank, ScoreType
from ..models.calibration import MAX_DIMENSIONS, Calibration, Model, Responses
from ..models.calibration import calibrate as calibrate_arrays
from ..models.compiled import Array
from .files import read_table, write_bank
from .files.source import StrPath

Repeats = Literal["mean", "first", "all"]

_SITTING = ("subject", "version", "step")  # each combination has an ability of its own
_DEFAULTS = {"min_score": 0.0, "max_score": 1.0, "scale": "default"}
_SHARE = (pl.col("score") - pl.col("min_score")) / (pl.col("max_score") - pl.col("min_score"))
_POINTS = pl.col("max_score") - pl.col("min_score")


@dataclass(frozen=True, eq=False)
class CalibratedBank:
    bank: Bank
    fit: Calibration
    abilities: pl.DataFrame  # `subject`, any `version` and `step`, then `theta` and `se` for each dimension
    dimensions: list[str]  # their names, if there are several
    responses: int  # that were used
    notes: list[str]  # what was left out, or read in one of several ways

    def write(self, path: StrPath) -> None:
        """Writes the bank as CSV, with standard errors and flags."""
        write_bank(self.bank, path, extra=self._columns())

    def _columns(self) -> dict[str, Any]:
        columns: dict[str, Array] = {}
        for suffix, items in ("", self.fit.items), ("_se", self.fit.errors):
            if items is None:
                continue
            named = {}
            if suffix:
                named = {"a": items.a, "b": items.b, "guess": items.guess, "slip": items.slip}
                named |= {f"b{level}": column for level, column in enumerate(items.thresholds.T, 1)}
            if self.dimensions:
                named |= {f"slope:{name}": items.slopes[:, at] for at, name in enumerate(self.dimensions)}
                named |= {f"intercept:{level}": column for level, column in enumerate(items.intercepts.T, 1)}
            columns |= {name + suffix: column for name, column in named.items() if np.isfinite(column).any()}
        flags = [";".join(names) or None for names in self.fit.flags]
        return columns | {"flags": pl.Series(flags, dtype=pl.String)}


def calibrate(
    source: pl.DataFrame | StrPath | Iterable[StrPath],
    model: Model = "2pl",
    *,
    prior: bool = True,
    anchors: Bank | None = None,
    dimensions: int = 1,
    by_skill: bool = False,
    items: Bank | None = None,
    scale: str | None = None,
    score_type: ScoreType | None = None,
    repeats: Repeats = "mean",
    standard_errors: bool = True,
) -> CalibratedBank:
    """Fits a bank to long or wide files, or to a long table with the columns of a response.

    Skills and score types come from the rows, or else from `items`, `anchors` and `score_type` in turn.

    >>> table = pl.DataFrame({"subject": [*"aabbcc"], "item": ["q1", "q2"] * 3, "score": [1, 0, 1, 1, 1, 0]})
    >>> result = calibrate(table)
    >>> dict(zip(result.bank.items, result.fit.flags))
    {'q1': ('all_right',), 'q2': ()}
    """
    for option, value, kind in (
        ("repeats", repeats, Repeats),
        ("score_type", score_type or "grade", ScoreType),
    ):
        if value not in get_args(kind):
            raise ValueError(f"`{option}` is {value!r}, and not one of {', '.join(get_args(kind))}")
    notes: list[str] = []
    table = _completed(source) if isinstance(source, pl.DataFrame) else read_table(source)
    table = _usable(_on_one_scale(table, scale), notes)
    table, sittings, names = _numbered(table)
    known = [_aligned(bank, names) for bank in (items, anchors) if bank is not None]
    skills = _skills(table, names, known)
    table, score_types = _with_score_types(table, known, score_type, len(names))
    table = _with_weights(table, repeats, len(names), notes)
    responses = Responses.of(
        table["subject"].to_numpy(),
        table["item"].to_numpy(),
        table.select(_SHARE.cast(pl.Float32)).to_series().to_numpy(),
        weight=table["weight"].to_numpy(),
        top_grade=_top_grades(table, len(names), model, notes),
        items=len(names),
    )
    del table
    labels, q_matrix = _q_matrix(names, skills) if by_skill else (range(1, dimensions + 1), None)
    fit = calibrate_arrays(
        responses,
        model,
        dimensions=dimensions,
        skills=q_matrix,
        prior=prior,
        anchors=None if anchors is None else known[-1],
        standard_errors=standard_errors,
    )
    axes = list(map(str, labels)) if len(labels) > 1 else []
    abilities = sittings.hstack(
        [
            pl.Series(name + suffix, values[:, at])
            for at, suffix in enumerate([f":{axis}" for axis in axes] or [""])
            for name, values in (("theta", fit.theta), ("se", fit.theta_se))
        ]
    )
    return CalibratedBank(
        fit.bank(names, skills, score_types), fit, abilities, axes, len(responses.score), notes
    )


def _completed(table: pl.DataFrame) -> pl.DataFrame:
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
    sound = _SHARE.is_between(0, 1).fill_null(False) & (_POINTS > 0)
    if "error" in table:
        sound |= pl.col("error").is_not_null()
    for row in table.select(pl.arg_where(~sound | pl.col("subject").is_null())).to_series():
        raise ValueError(
            f"row {row} of the table needs a subject, and a score from `min_score` to `max_score`"
        )
    return table


def _on_one_scale(table: pl.DataFrame, scale: str | None) -> pl.DataFrame:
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


def _usable(table: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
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


def _numbered(table: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, list[str]]:
    """Replaces subjects and items by numbers, in order of appearance. Also returns who and what they are."""
    key = [name for name in _SITTING if name in table]
    sittings, names = (table.select(columns).unique(maintain_order=True) for columns in (key, "item"))

    def numbers(distinct: pl.DataFrame) -> pl.Series:
        numbered = distinct.with_row_index("number").cast({"number": pl.Int32})
        return table.select(distinct.columns).join(
            numbered, distinct.columns, how="left", nulls_equal=True, maintain_order="left"
        )["number"]

    return (
        table.with_columns(subject=numbers(sittings), item=numbers(names)),
        sittings,
        names["item"].to_list(),
    )


def _aligned(bank: Bank, names: list[str]) -> Bank:
    """The bank's entry for each name, and an empty one where it has none."""
    place = {name: at for at, name in enumerate(bank.items)}
    rows = [place.get(name, len(bank)) for name in names]
    skills, score_types = [*bank.skills, ()], [*bank.score_types, None]

    def taken(values: Array) -> Array:
        return np.concatenate([values, np.full((1, *values.shape[1:]), np.nan)])[rows]

    return Bank(
        names,
        a=taken(bank.a),
        b=taken(bank.b),
        guess=taken(bank.guess),
        slip=taken(bank.slip),
        thresholds=taken(bank.thresholds),
        skills=[skills[row] for row in rows],
        score_types=[score_types[row] for row in rows],
    )


def _skills(table: pl.DataFrame, names: list[str], known: list[Bank]) -> list[tuple[str, ...]]:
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


def _q_matrix(names: list[str], skills: list[tuple[str, ...]]) -> tuple[Sequence[str], Array]:
    if without := [name for name, own in zip(names, skills, strict=True) if not own]:
        raise ValueError(f"these items have no `skill`, in the responses or in --items: {some_of(without)}")
    labels = sorted(set().union(*skills))
    if len(labels) > MAX_DIMENSIONS:
        raise ValueError(
            f"there are {len(labels):,} skills, and at most {MAX_DIMENSIONS} can be fitted together"
        )
    return labels, np.array([[label in own for label in labels] for own in skills])


def _with_score_types(
    table: pl.DataFrame, known: list[Bank], default: ScoreType | None, items: int
) -> tuple[pl.DataFrame, list[ScoreType | None]]:
    """Gives every row its score type, and every item the one that all its rows share."""
    types: list[ScoreType | None] = [
        next((bank.score_types[at] for bank in known if bank.score_types[at]), default) for at in range(items)
    ]
    kinds = pl.Enum(get_args(ScoreType))
    of_item = pl.Series(types, dtype=kinds).gather(table["item"])
    if "score_type" not in table:
        return table.with_columns(score_type=of_item), types
    table = table.with_columns(pl.col("score_type").cast(kinds).fill_null(of_item))
    for item, own in table.group_by("item").agg(pl.col("score_type").unique()).iter_rows():
        types[item] = own[0] if len(own) == 1 else None
    return table, types


def _with_weights(table: pl.DataFrame, repeats: Repeats, items: int, notes: list[str]) -> pl.DataFrame:
    """A count is worth its number of trials, and any other score one observation."""
    weight = pl.when(pl.col("score_type") == "count").then(_POINTS).otherwise(1.0)
    pair = pl.col("subject").cast(pl.Int64) * items + pl.col("item")
    pairs = np.sort(table.select(pair).to_series().to_numpy())
    if repeated := np.count_nonzero(pairs[1:] == pairs[:-1]):
        outcome = {
            "mean": "each pair counts once, as its mean",
            "first": "left out",
            "all": "all count in full",
        }
        notes.append(f"rows that repeat a subject and item: {repeated:,}; {outcome[repeats]} (--repeats)")
        if repeats == "mean":
            weight /= pl.len().over(pair)
        elif repeats == "first":
            table = table.sort("time", maintain_order=True, nulls_last=True) if "time" in table else table
            table = table.filter(pair.is_first_distinct())
    return table.with_columns(weight=weight.cast(pl.Float32))


def _top_grades(table: pl.DataFrame, items: int, model: Model, notes: list[str]) -> Array:
    """The fewest equal steps that hold every score of an item, with a step for each point if there is room.

    It is 1, which means no thresholds, for an item with only the lowest and the highest score.
    """
    tops = np.ones(items, np.int32)
    graded = (pl.col("score_type") == "grade").fill_null(True)
    scores = (
        table.lazy()
        .filter((_SHARE > 0) & (_SHARE < 1))
        .select("item", share=_SHARE, points=_POINTS, graded=graded)
    )
    partial = scores.unique().filter(pl.col("graded").all().over("item")).collect()
    if partial.is_empty():
        return tops
    item, share, points = (partial[name].to_numpy()[:, None] for name in ("item", "share", "points"))
    steps = np.arange(2, MAX_THRESHOLDS + 1)
    holds, per_point = np.ones((2, items, len(steps)), bool)
    np.logical_and.at(holds, item[:, 0], np.abs(share * steps - np.rint(share * steps)) < 0.02)
    np.logical_and.at(per_point, item[:, 0], steps % points == 0)
    chosen = np.unique(item)
    merit = (holds.astype(int) + (holds & per_point))[chosen]
    tops[chosen] = np.where(merit.any(axis=1), steps[merit.argmax(axis=1)], 1)
    if (leveled := np.count_nonzero(tops > 1)) and model != "graded":
        notes.append(
            f"items with partial credit, taken as a share of one answer: {leveled:,} (see --model graded)"
        )
    if leveled < len(chosen):
        notes.append(
            f"items with over {MAX_THRESHOLDS + 1} levels, taken as fractions: {len(chosen) - leveled:,}"
            " (for k right of n, use --score-type count)"
        )
    return tops
