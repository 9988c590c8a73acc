"""Calibrates a bank from files or a table of responses: names, scores and repeats in, a bank out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from ogive.formats.banks.writing import write_bank
from ogive.formats.text.source import StrPath
from ogive.models.bank import MAX_THRESHOLDS, Bank, ScoreType
from ogive.models.calibration import Calibration, Responses
from ogive.models.calibration import calibrate as calibrate_arrays
from ogive.models.calibration.fit import MAX_DIMENSIONS
from ogive.models.calibration.parameters import ItemModel
from ogive.models.compiled import Array

from .whole_tables import (
    POINTS,
    SHARE,
    Source,
    aligned,
    numbered,
    on_one_scale,
    skills_of_items,
    some_of,
    table_of,
    turned,
    usable,
)

Repeats = Literal["mean", "first", "all"]


@dataclass(frozen=True, eq=False)
class CalibratedBank:
    """What `calibrate` found.

    Attributes:
        bank: The fitted items, ready for `Engine`.
        fit: The estimates as arrays, with standard errors, flags and the log likelihood.
        abilities: A row for each subject: `subject`, any `version` and `step`, then `theta` and `se` for each
            dimension.
        dimensions: Their names, if there are several.
        responses: How many were used.
        notes: What was left out, or could be read in several ways.

    >>> import polars as pl
    >>> from ogive.streams.calibrate import calibrate
    >>> table = pl.DataFrame({"subject": [*"aabbcc"], "item": ["q1", "q2"] * 3, "score": [1, 0, 1, 1, 0, 0]})
    >>> result = calibrate(table)
    >>> result.abilities.columns
    ['subject', 'theta', 'se']
    >>> result.write("bank.csv")
    """

    bank: Bank
    fit: Calibration
    abilities: pl.DataFrame
    dimensions: list[str]
    responses: int
    notes: list[str]

    def write(self, path: StrPath) -> None:
        """Writes the bank as CSV, with standard errors and flags.

        Args:
            path: The file, which is replaced if it exists.

        Raises:
            OSError: It cannot be written.
        """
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
    source: Source,
    model: ItemModel = "2pl",
    *,
    prior: bool = True,
    anchors: Bank | None = None,
    dimensions: int = 1,
    by_skill: bool = False,
    items: Bank | None = None,
    scale: str | None = None,
    score_type: ScoreType | None = None,
    repeats: Repeats = "mean",
    lower_is_better: bool = False,
    standard_errors: bool = True,
) -> CalibratedBank:
    """Fits a bank of items to responses, by marginal likelihood.

    Skills and score types come from the rows, or else from `items`, `anchors` and `score_type` in turn.

    Args:
        source: Long or wide files, or a long table with the columns of a response.
        model: "rasch", "2pl", "3pl", "4pl" or "graded".
        prior: False gives maximum likelihood, under which an item with few answers may run off.
        anchors: Calibrated items, which stay as they are and set the scale.
        dimensions: Above 1, that many uncorrelated abilities are fitted.
        by_skill: Whether to fit one correlated ability for each skill instead.
        items: A bank that gives items their skills and score types.
        scale: Which scale to fit, if the responses have several.
        score_type: "grade", "fraction" or "count", where neither a row nor a bank says.
        repeats: Where a subject answered an item again: count the "mean" once, the "first" only, or "all".
        lower_is_better: Whether a low score is the good one.
        standard_errors: Whether to work out the items' standard errors.

    Returns:
        The bank, the subjects' abilities, and notes on the input.

    Raises:
        ValueError: An option or the input is invalid, or the responses and anchors cannot set a scale.

    >>> import polars as pl
    >>> from ogive.streams.calibrate import calibrate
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
    table = usable(on_one_scale(table_of(source), scale), notes)
    if lower_is_better:
        table = turned(table)
    table, sittings, names = numbered(table)
    known = [aligned(bank, names) for bank in (items, anchors) if bank is not None]
    skills = skills_of_items(table, names, known)
    table, score_types = _with_score_types(table, known, score_type, len(names))
    table = _with_weights(table, repeats, len(names), notes)
    responses = Responses.of(
        table["subject"].to_numpy(),
        table["item"].to_numpy(),
        table.select(SHARE.cast(pl.Float32)).to_series().to_numpy(),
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


def _q_matrix(names: list[str], skills: list[tuple[str, ...]]) -> tuple[Sequence[str], Array]:
    if without := [name for name, own in zip(names, skills, strict=True) if not own]:
        raise ValueError(
            f"these items have no `skill`, in the responses or in --item-table: {some_of(without)}"
        )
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
    weight = pl.when(pl.col("score_type") == "count").then(POINTS).otherwise(1.0)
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


def _top_grades(table: pl.DataFrame, items: int, model: ItemModel, notes: list[str]) -> Array:
    """The fewest equal steps that hold every score of an item, with a step for each point if there is room.

    It is 1, which means no thresholds, for an item with only the lowest and the highest score.
    """
    tops = np.ones(items, np.int32)
    graded = (pl.col("score_type") == "grade").fill_null(True)
    scores = (
        table.lazy()
        .filter((SHARE > 0) & (SHARE < 1))
        .select("item", share=SHARE, points=POINTS, graded=graded)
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
    preference = (holds.astype(int) + (holds & per_point))[chosen]
    tops[chosen] = np.where(preference.any(axis=1), steps[preference.argmax(axis=1)], 1)
    if table.select((pl.col("score").min() == 1) & (pl.col("min_score") == 0).all()).item():
        notes.append("no score is below 1, but grades are taken to start at 0 (see --min-score)")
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
