"""Resolves the rows of a whole table that share an id, as the service does for a stream."""

from collections.abc import Sequence

import polars as pl

from ogive.schema.events import Response
from ogive.schema.revisions import Sending, standing

IS_VOID = (pl.col("void").cast(pl.String) == "true").fill_null(False)
_ROW = "_row"


def as_corrected(table: pl.DataFrame, within: Sequence[str] = ()) -> pl.DataFrame:
    """Keeps one row of each response, with its last content and in the place of its first row.

    An id belongs to its scale and subject, and to the columns `within`. A void reaches across the latter.

    >>> rows = {"subject": ["a", "b", "a", "b"], "id": ["1", "1", "1", "2"], "score": [0, 0, 1, 1]}
    >>> as_corrected(pl.DataFrame(rows)).rows()
    [('a', '1', 1), ('b', '1', 0), ('b', '2', 1)]
    """
    if "id" not in table or not table["id"].count():
        return table
    response = [name for name in ("scale", "subject", "id") if name in table]
    has_id = pl.col("id").is_not_null()
    is_void = IS_VOID if "void" in table else pl.lit(False)
    rows = table.with_row_index(_ROW).with_columns(
        _key=pl.struct(response).hash(), _void=is_void, _revision=_revisions(table)
    )
    is_shared = has_id & (pl.col("_key").is_duplicated() | pl.col("_void"))
    shared = rows.filter(is_shared)
    if shared.is_empty():
        return table

    ever_void = pl.col("_void").any().over(response)
    runs = [pl.when(~ever_void).then(name).alias(f"_{name}") for name in within if name not in response]
    shared = shared.with_columns(_content=_contents(table))
    groups = shared.group_by(*response, *runs).agg(_ROW, "_content", "_revision", "_void")
    # Most groups are plain repeats, whose first row stands.
    is_plain = (pl.col("_content").list.n_unique() == 1) & ~pl.col("_void").list.any()
    kept = groups.filter(is_plain).select(place=pl.col(_ROW).list.first(), source=pl.col(_ROW).list.first())
    others = groups.filter(~is_plain).select(_ROW, "_content", "_revision", "_void")
    moved = []
    for places, *fields in others.iter_rows():
        if (last := standing(list(map(Sending, *fields)))) is not None:
            moved.append((places[0], places[last]))
    alone = rows.filter(~is_shared).select(place=_ROW, source=_ROW)
    order = pl.concat([alone, kept, pl.DataFrame(moved, kept.schema, orient="row")]).sort("place")
    return table[order["source"]]


def _revisions(table: pl.DataFrame) -> pl.Expr:
    return pl.col("revision").cast(pl.Int64) if "revision" in table else pl.lit(None, pl.Int64)


def _contents(table: pl.DataFrame) -> pl.Expr:
    fields = set(Response.__struct_fields__) - {"revision", "candidates"}
    columns = [
        pl.col(name).list.sort().list.join("\n") if kind == pl.List else pl.col(name)
        for name, kind in table.schema.items()
        if name in fields
    ]
    return pl.struct(columns).hash()
