"""Names the subject of each row, and keeps apart two students who share a name."""

from collections.abc import Sequence

import polars as pl

from ogive.formats.tables.batches import map_distinct
from ogive.formats.text.cells import fitted, is_heading_of_row_names

from .headings import is_of_someone_else, role_of

_ADDRESS = r"^[^@\s]+@[^@\s]+$"


def identifiers(columns: Sequence[pl.Series]) -> pl.Series | None:
    """Each row's e-mail address, or else its first id. Unnamed row numbers identify nobody."""
    filled = [column for column in columns if column.count() and not is_of_someone_else(column.name)]
    addresses = [column for column in filled if column.str.contains(_ADDRESS).all()]
    named = [column for column in filled if not is_heading_of_row_names(column.name)]
    ids = [column for column in named if role_of(column.name) == "id"]
    found = [*addresses, *ids]
    return pl.select(pl.coalesce(found)).to_series() if found else None


def full_names(columns: Sequence[pl.Series]) -> pl.Series | None:
    """The columns that hold parts of a name, joined."""
    if not (parts := [column for column in columns if column.count()]):
        return None
    joined = pl.select(pl.concat_str(parts, separator=" ", ignore_nulls=True).replace("", None)).to_series()
    return map_distinct(joined, fitted, pl.String)


def with_ids_where_shared(names: pl.Series, ids: pl.Series) -> pl.Series:
    """
    >>> with_ids_where_shared(pl.Series(["Ana", "Bo", "Ana"]), pl.Series(["7", "8", "9"])).to_list()
    ['Ana (7)', 'Bo', 'Ana (9)']
    """
    is_shared = pl.col("id").n_unique().over("name") > 1
    longer = pl.when(is_shared).then(pl.format("{} ({})", "name", "id"))
    return pl.DataFrame({"name": names, "id": ids}).select(pl.coalesce(longer, "name", "id")).to_series()


def turns(names: pl.Series, occasions: Sequence[pl.Series] = ()) -> pl.Series:
    """For each row, how many rows so far have had its name on its occasion. Null where there is no name."""
    keys = pl.DataFrame({str(at): column for at, column in enumerate([names, *occasions])})
    turn = pl.int_range(1, pl.len() + 1).over(keys.columns)
    return keys.select(pl.when(pl.col("0").is_not_null()).then(turn)).to_series()


def numbered_where_shared(names: pl.Series, turn: pl.Series, notes: list[str]) -> pl.Series:
    """With nothing else to tell by, a second row under a name is a second student."""
    if (shared := names.filter(turn > 1).unique(maintain_order=True)).is_empty():
        return names
    notes.append(
        f"rows that share a name are taken as different subjects, such as {shared[0]!r} and"
        f" {shared[0] + ' (2)'!r} (shared names: {len(shared):,}); a column `id` or `email` would settle it"
    )
    return pl.select(
        pl.when(turn > 1).then(names + " (" + turn.cast(pl.String) + ")").otherwise(names)
    ).to_series()
