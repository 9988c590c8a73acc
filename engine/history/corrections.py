"""Applies a scale's corrections to a table of responses.

A history is never rewritten. Each correction is a rule that is applied whenever the history is read, to the
responses that arrived before it. So it takes effect at once for all subjects, and an undo only sets it aside.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl
from msgspec.structs import replace

from ogive.schema.corrections import Correction, Where
from ogive.state.scale.log import Signature, StoredCorrection

from .ledger import correction_in
from .moved import once_each
from .recording import MICROSECONDS
from .table import column


class Corrected(NamedTuple):
    table: pl.DataFrame
    counts: dict[str, int]  # of the responses that each correction changed, by its id


class _Present:
    """The subjects and ids of a table. Most corrections name one, and most tables lack it."""

    def __init__(self) -> None:
        self._values: dict[str, set[str]] = {}

    def may_match(self, table: pl.DataFrame, correction: Correction) -> bool:
        field = "subject" if correction.where.subject else "id"
        if (wanted := getattr(correction.where, field)) is None:
            return True
        if field not in self._values:
            columns = ["subject", "opponent"] if field == "subject" else ["id"]
            self._values[field] = {name for each in columns if each in table for name in table[each].unique()}
        if correction.into and wanted in self._values[field]:
            self._values[field].add(correction.into)
        return wanted in self._values[field]


def corrected(table: pl.DataFrame, corrections: Iterable[StoredCorrection]) -> Corrected:
    """If any rows get another subject or item, the table gains the columns of `once_each`."""
    counts = {}
    present = _Present()
    for stored in corrections:
        correction = correction_in(stored)
        if not present.may_match(table, correction):
            counts[stored.id] = 0
            continue
        is_changed = changes(table, stored)
        counts[stored.id] = int(is_changed.sum())
        if not counts[stored.id]:
            continue
        table = _applied(table, correction, is_changed)
        if correction.action == "merge" or (correction.action == "rename" and correction.where.item):
            earlier = pl.col("moved") if "moved" in table else pl.lit(None, pl.Float64)
            table = table.with_columns(moved=earlier.fill_null(pl.when(is_changed).then(stored.made.arrival)))
    return Corrected(once_each(table) if "moved" in table else table, counts)


def changes(table: pl.DataFrame, stored: StoredCorrection) -> pl.Series:
    """Flags the rows that a correction changes."""
    correction = correction_in(stored)
    is_changed = matches(table, correction.where, stored.items_of_skill)
    match correction.action:
        case "void" if stored.voided_id:
            pass  # it may overtake its response
        case "void":
            is_changed &= _came_before(stored.made, "answer_arrival", "answer_position")
        case "rescore":
            # A response that was graded again after the rescoring already has the right score.
            is_changed &= _came_before(stored.made, "score_arrival", "score_position")
            score = _new_score(table, correction)
            is_changed &= (score != column(table, "score")) & _is_in_bounds(table, score)
        case "merge":
            others = replace(correction.where, subject=None)
            is_opponent = column(table, "opponent") == pl.lit(correction.where.subject)
            is_changed |= is_opponent & matches(table, others, stored.items_of_skill)
            is_changed &= _came_before(stored.made, "arrival", "position")
        case "rename":
            is_changed &= _came_before(stored.made, "arrival", "position")
    return table.with_columns(flag=(is_changed & ~pl.col("void")).fill_null(False))["flag"]


def check_bounds(table: pl.DataFrame, stored: StoredCorrection) -> None:
    """Raises `ValueError` if a rescoring would put a score outside the bounds of its response."""
    correction = correction_in(stored)
    if correction.action != "rescore":
        return
    score = _new_score(table, correction)
    is_concerned = matches(table, correction.where, stored.items_of_skill) & ~pl.col("void")
    rows = table.with_columns(new=score, low=_lowest(table), high=_highest(table))
    outside = rows.filter(is_concerned & ~_is_in_bounds(table, score))
    if len(outside):
        new, low, high, subject = outside.select("new", "low", "high", "subject").row(0)
        raise ValueError(
            f"the score {new:g} is outside {low:g} to {high:g}, the bounds of {subject!r}'s response"
        )


def matches(table: pl.DataFrame, where: Where, items_of_skill: Sequence[str]) -> pl.Expr:
    """A response that names no skill has those of its item."""
    moment = pl.coalesce(column(table, "time"), "arrival")
    conditions = [pl.lit(True)]
    for name, value in where.given().items():
        match name:
            case "since":
                conditions.append(moment >= value)
            case "until":
                conditions.append(moment < value)
            case "tag":
                conditions.append(column(table, "tags").list.contains(pl.lit(value)))
            case "skill":
                of_item = column(table, "item").is_in(list(items_of_skill))
                conditions.append(pl.coalesce(column(table, "skill").list.contains(pl.lit(value)), of_item))
            case _:
                conditions.append(column(table, name) == pl.lit(value))
    return pl.all_horizontal(conditions).fill_null(False)


def _came_before(made: Signature, arrival: str, position: str) -> pl.Expr:
    """Kafka stamps whole batches alike, so among equal arrivals the order of the commits decides."""
    lead = ((made.arrival - pl.col(arrival)) * MICROSECONDS).round()
    return (lead > 0) | ((lead == 0) & (pl.col(position) < made.position))


def _applied(table: pl.DataFrame, correction: Correction, is_changed: pl.Series) -> pl.DataFrame:
    where = correction.where
    match correction.action:
        case "void":
            field, value = "void", pl.lit(True)
        case "rescore":
            field, value = "score", _new_score(table, correction)
        case "merge":
            return _merged(table, correction, is_changed)
        case "rename" if where.item:
            field, value = "item", pl.lit(correction.to)
        case "rename":
            renamed = pl.element().replace(where.skill, correction.to)
            field, value = "skill", column(table, "skill").list.eval(renamed).list.unique(maintain_order=True)
    return table.with_columns(pl.when(is_changed).then(value).otherwise(column(table, field)).alias(field))


def _merged(table: pl.DataFrame, correction: Correction, is_changed: pl.Series) -> pl.DataFrame:
    for side in ("subject", "opponent") if "opponent" in table else ("subject",):
        renamed = pl.col(side).replace(correction.where.subject, correction.into)
        table = table.with_columns(pl.when(is_changed).then(renamed).otherwise(side).alias(side))
    is_against_itself = column(table, "opponent").eq_missing(pl.col("subject"))
    return table.with_columns(void=pl.col("void") | is_against_itself)


def _new_score(table: pl.DataFrame, correction: Correction) -> pl.Expr:
    """Null where the correction says nothing of a response."""
    if correction.choice is None:
        score = column(table, "score").replace_strict(correction.score_map(), default=None)
    else:
        right = [correction.choice] if isinstance(correction.choice, str) else list(correction.choice)
        is_right = column(table, "choice").is_in(right)
        score = pl.when(is_right).then(_highest(table)).when(~is_right).then(_lowest(table))
    return pl.when(column(table, "error").is_null()).then(score.cast(pl.Float64))


def _lowest(table: pl.DataFrame) -> pl.Expr:
    return column(table, "min_score").fill_null(0.0)


def _highest(table: pl.DataFrame) -> pl.Expr:
    return column(table, "max_score").fill_null(1.0)


def _is_in_bounds(table: pl.DataFrame, score: pl.Expr) -> pl.Expr:
    return score.is_between(_lowest(table), _highest(table))
