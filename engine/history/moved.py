"""Counts a response once that was merged or renamed, and has also been sent under its new names."""

import polars as pl

from .table import column

_OCCASION = ("time", "version", "step", "judge", "output", "opponent")


def once_each(table: pl.DataFrame) -> pl.DataFrame:
    """Voids all but the last sending of each response.

    The column `moved` has the arrival of the correction that gave a row another subject or item. The result
    also has `successor`: for a row that gave way to another, that one's position.
    """
    table = table.sort("position").with_columns(successor=pl.lit(None, pl.Int64))
    return _by_time(_by_id(table))


def _by_id(table: pl.DataFrame) -> pl.DataFrame:
    if "id" not in table:
        return table
    is_lone_void = pl.col("void") & column(table, "score").is_null() & column(table, "error").is_null()
    withdrawal = pl.when(is_lone_void).then("position").max().over("subject", "id")
    # Two accounts may have given one id to different responses, so the item and any time must agree too.
    answer = ["subject", "id", column(table, "item")]
    agrees = (
        column(table, "time").drop_nulls().n_unique().over(answer) <= 1 if "time" in table else pl.lit(True)
    )
    last = pl.when(agrees).then(pl.col("position").max().over(answer))
    return _giving_way(table, pl.when(pl.col("id").is_not_null()).then(pl.coalesce(withdrawal, last)))


def _by_time(table: pl.DataFrame) -> pl.DataFrame:
    """An id that was made from the old names does not come again, but the time of the answer does."""
    if "time" not in table:
        return table
    occasion = ["subject", *(field for field in ("item", *_OCCASION) if field in table)]
    timed = table.filter(pl.col("time").is_not_null(), pl.col("successor").is_null())
    is_moved = pl.col("moved").is_not_null()
    came_since = pl.col("arrival") >= pl.col("moved").min().over(occasion)
    turn = pl.int_range(pl.len()).over(occasion)  # several attempts may share a date
    moved = timed.filter(is_moved).select(*occasion, "sender", "position", turn=turn)
    resent = timed.filter(~is_moved & came_since).select(*occasion, turn=turn, twin="position")
    twins = moved.join(resent, [*occasion, "turn"], nulls_equal=True).select("sender", "position", "twin")
    table = table.join(twins, ["sender", "position"], how="left", maintain_order="left")
    return _giving_way(table, pl.col("twin")).drop("twin")


def _giving_way(table: pl.DataFrame, successor: pl.Expr) -> pl.DataFrame:
    other = pl.when(successor != pl.col("position")).then(successor)
    table = table.with_columns(successor=pl.coalesce("successor", other))
    return table.with_columns(void=pl.col("void") | pl.col("successor").is_not_null())
