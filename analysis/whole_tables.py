"""Prepares a whole table of responses for the jobs that fit all of it at once."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ogive.formats.tables.batches import map_distinct
from ogive.formats.tables.frames import Table, as_polars, is_table
from ogive.formats.tables.responses import NO_ERROR, WORDS
from ogive.formats.tables.whole_files import Origins, read_table
from ogive.formats.text.cells import split_names
from ogive.models.bank import MAX_SKILLS, Bank
from ogive.schema.column_names import LIST_FIELDS, NUMBER_FIELDS, RESPONSE_COLUMNS, find_columns
from ogive.schema.events import EARLIEST_TIME, LATEST_TIME

from .resent import IS_VOID, as_corrected

if TYPE_CHECKING:
    from ogive.models.compiled import Array  # the release gate does not wait for Numba

Source = Origins

_OCCASION = ("subject", "version", "step")  # each combination has an ability of its own
_DEFAULTS = {"min_score": 0.0, "max_score": 1.0, "scale": "default"}
POINTS = pl.col("max_score") - pl.col("min_score")
SHARE = (pl.col("score") - pl.col("min_score")) / POINTS
IS_LOWER_BETTER = pl.col("lower_is_better").cast(pl.String) == "true"  # null where a row does not say


def table_of(source: Source) -> pl.DataFrame:
    """Files, or a pandas, Polars or Arrow table, in the form that `read_table` returns."""
    return completed(source) if is_table(source) else read_table(source)


def with_defaults(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(
        pl.col(name).fill_null(value) if name in table else pl.lit(value).alias(name)
        for name, value in _DEFAULTS.items()
    )


def typed(table: Table, further: Sequence[str] = ()) -> pl.DataFrame:
    """Gives a caller's table the names and types that `read_table` gives, and keeps the columns `further`.

    One that has nearly that form only needs casts. Any other is read as a file is, which takes longer.
    """
    frame = as_polars(table)
    fields = find_columns(frame.columns, RESPONSE_COLUMNS)
    is_named_so = all([frame.columns[at] for at in places] == [name] for name, places in fields.items())
    # Beside no `item`, the other columns may be those of a wide table.
    is_long = bool(fields.keys() & {"item", "opponent"}) or set(frame.columns) <= {*fields, *further}
    if is_named_so and is_long and {"subject", "score"} <= fields.keys():
        columns = [_cast(frame[name]) for name in fields]
        if all(column is not None for column in columns):
            return frame.with_columns(columns)
    return read_table(frame, further=further or "few")


def _cast(column: pl.Series) -> pl.Series | None:
    """None if the column needs more than a cast."""
    name = column.name
    dtype = column.dtype
    if name == "time" and dtype in (pl.Datetime, pl.Date):
        return as_clock(column)
    if name == "time" or name in NUMBER_FIELDS:
        if not (dtype.is_integer() or dtype in (pl.Float64, pl.Boolean, pl.Null)):
            return None
        numbers = column.cast(pl.Float64).fill_nan(None)
        return numbers if name != "time" or numbers.is_between(EARLIEST_TIME, LATEST_TIME).all() else None
    if name in LIST_FIELDS and dtype == pl.List:
        return column.cast(pl.List(pl.String))
    if not (dtype.is_integer() or dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null)):
        return None
    texts = column.cast(pl.String)
    if name in LIST_FIELDS:
        return map_distinct(texts, lambda text: split_names(text) or None, pl.List(pl.String))
    if name in WORDS and name != "error":
        return texts if set(texts.unique()) <= {None, *WORDS[name].values()} else None
    is_blank = texts.str.to_lowercase().is_in(("", *NO_ERROR)) if name == "error" else texts == ""
    return None if is_blank.any() else texts


def completed(table: Table, further: Sequence[str] = ()) -> pl.DataFrame:
    """As `typed`, with the defaults filled in and the scores checked."""
    table = with_defaults(typed(table, further))
    if "item" not in table:
        table = table.with_columns(item=pl.lit(None, pl.String))
    sound = SHARE.is_between(0, 1).fill_null(False) & (POINTS > 0)
    if "error" in table:
        sound |= pl.col("error").is_not_null()
    if "void" in table and "id" in table:
        sound |= IS_VOID & pl.col("id").is_not_null()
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


def turned(table: pl.DataFrame) -> pl.DataFrame:
    """For a scale on which lower is better."""
    return oriented(table, on_scale=True)


def oriented(table: pl.DataFrame, on_scale: bool = False) -> pl.DataFrame:
    """Turns the scores for which lower is better, by their own `lower_is_better` or else by `on_scale`.

    A turned row then says that higher is better, so it is never turned twice.
    """
    if "lower_is_better" not in table:
        if not on_scale:
            return table
        table = table.with_columns(lower_is_better=None)
    is_turned = IS_LOWER_BETTER.fill_null(on_scale)
    mirrored = pl.col("min_score") + pl.col("max_score") - pl.col("score")
    return table.with_columns(
        score=pl.when(is_turned).then(mirrored).otherwise("score"),
        lower_is_better=pl.when(is_turned).then(False).otherwise(IS_LOWER_BETTER),
    )


def as_clock(column: pl.Series) -> pl.Series:
    """Steps or times as numbers, with dates in Unix seconds and null where there is none."""
    if column.dtype in (pl.Datetime, pl.Date):
        return column.dt.epoch("us") / 1e6
    if not column.dtype.is_numeric() and column.count():
        wanted = "Unix seconds or datetimes" if column.name == "time" else "numbers"
        raise ValueError(f"`{column.name}` must hold {wanted}, not {column.dtype}; `read_table` reads text")
    return column.cast(pl.Float64).fill_nan(None)


def some_of(names: Sequence[str], most: int = 10) -> str:
    shown = ", ".join(map(repr, names[:most]))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def without_faults(table: pl.DataFrame, faults: Mapping[str, pl.Expr], notes: list[str]) -> pl.DataFrame:
    """Leaves out repeated, replaced and voided rows, errors and the rows with these `faults`.

    It notes how many for each reason. In the rows that remain, a score that says `lower_is_better` has been
    turned.
    """
    sent = len(table)
    table = oriented(as_corrected(table))
    if len(table) < sent:
        notes.append(f"rows left out for a repeated `id`: {sent - len(table):,}")
    for reason, fault in {"an `error`": pl.col("error").is_not_null(), **faults}.items():
        applies = all(name in table for name in fault.meta.root_names())
        if applies and (count := table.select(fault.sum()).item()):
            table = table.filter(~fault)
            notes.append(f"rows left out for {reason}: {count:,}")
    return table


def usable(table: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    table = without_faults(table, {"no `item`": pl.col("item").is_null()}, notes)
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
    sittings, subject = numbered_by_appearance(table.select(name for name in _OCCASION if name in table))
    items, item = numbered_by_appearance(table.select("item"))
    return table.with_columns(subject=subject, item=item), sittings, items["item"].to_list()


def numbered_by_appearance(keys: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """The distinct rows, and each row's place among them. A later row never changes an earlier number."""
    distinct = keys.unique(maintain_order=True)
    numbers = distinct.with_row_index("number").cast({"number": pl.Int32})
    found = keys.join(numbers, keys.columns, how="left", nulls_equal=True, maintain_order="left")
    return distinct, found["number"]


def numbered_by_name(*columns: pl.Series) -> tuple[pl.Series, list["Array"]]:
    """The distinct texts of all columns, sorted, and each column as places among them; -1 for null.

    >>> names, (places,) = numbered_by_name(pl.Series(["b", None, "a", "b"]))
    >>> names.to_list(), places.tolist()
    (['a', 'b'], [1, -1, 0, 1])
    """
    kind = pl.Categorical(pl.Categories.random())
    coded = [column.cast(kind) for column in columns]
    names = kind.categories.to_series().drop_nulls()
    places = np.append(np.argsort(names.arg_sort().to_numpy()), -1).astype(np.int32)
    return names.sort(), [places.take(each.to_physical().fill_null(len(names)).to_numpy()) for each in coded]


def groups_of_subjects(table: pl.DataFrame) -> pl.Series | None:
    """Each subject's `group` or null, in order of appearance. None if it varies within a subject."""
    group = (pl.col("group") if "group" in table else pl.lit(None)).cast(pl.String).drop_nulls()
    own = table.group_by("subject", maintain_order=True).agg(group=group.first(), count=group.n_unique())
    return None if (own["count"] > 1).any() else own["group"]


def aligned(bank: Bank, names: list[str]) -> Bank:
    """The bank's entry for each name, and an empty one where it has none."""
    place = {name: at for at, name in enumerate(bank.items)}
    rows = [place.get(name, len(bank)) for name in names]
    skills, score_types = [*bank.skills, ()], [*bank.score_types, None]

    def taken(values: "Array") -> "Array":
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
