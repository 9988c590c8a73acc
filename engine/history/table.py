"""Histories as one table, with a row for each response as it now stands.

Besides the fields that any of the responses has, a row holds:

    sender           the subject under which it was sent
    position         of its first entry, and `arrival` in Unix seconds
    last_position    of the entry that it now has its content from, and `last_arrival`
    void             true if it no longer counts
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl

from ogive.formats.tables.field_types import FIELD_TYPES
from ogive.state.history.blocks import read_columns
from ogive.state.history.subject_history import SubjectHistory
from ogive.state.subjects import names_of

from .recording import MICROSECONDS

_ENTRY_TYPES = FIELD_TYPES | {"lag": pl.Int64(), "replaces": pl.Int64()}
_decode_mixed = msgspec.json.Decoder(list[str | bool | tuple[str, ...] | None]).decode


def table_of(histories: Sequence[SubjectHistory], until: Sequence[int] | None = None) -> pl.DataFrame:
    """The rows of each history are in order of position. `until` has the last position to read of each."""
    columns = read_columns([each.blocks for each in histories], [each.tail for each in histories])
    names = pl.Series([names_of(history.subject_field)[1] for history in histories], dtype=pl.String)
    entries = pl.DataFrame(
        [
            names.gather(columns.owners).alias("sender"),
            pl.Series("position", columns.positions, pl.Int64),
            *(_series(name, array) for name, array in columns.arrays.items()),
        ]
    )
    if until is not None:
        entries = entries.filter(columns.positions <= np.array(until, np.int64)[columns.owners])
    lag = pl.col("lag") if "lag" in entries else pl.lit(0)
    arrival = (pl.col("position") - lag) / MICROSECONDS
    entries = entries.with_columns(
        subject="sender",
        arrival=arrival,
        last_arrival=arrival,
        last_position="position",
        void=column(entries, "void").fill_null(False),
    )
    return _replaced(entries.drop("lag", strict=False))


def column(table: pl.DataFrame, field: str) -> pl.Expr:
    """A field of the responses, also if none of them has it."""
    return pl.col(field) if field in table else pl.lit(None, FIELD_TYPES[field]).alias(field)


def _series(name: str, array: bytes) -> pl.Series:
    if name == "skill":
        return _of_few_values(name, array, lambda value: [value] if isinstance(value, str) else list(value))
    if name == "feedback":
        return _of_few_values(name, array, lambda value: value if isinstance(value, str) else "false")
    parsed = pl.Series(name, [array.decode()]).str.json_decode(pl.List(_ENTRY_TYPES[name]))
    return parsed.item().alias(name)  # type: ignore[no-any-return]


def _of_few_values(name: str, array: bytes, convert: Any) -> pl.Series:
    """For a field whose JSON has two types."""
    numbers: dict[Any, int] = {}
    codes = [numbers.setdefault(value, len(numbers)) for value in _decode_mixed(array)]
    distinct = [None if value is None else convert(value) for value in numbers]
    return pl.Series(name, distinct, _ENTRY_TYPES[name]).gather(np.array(codes, np.uint32))


def _replaced(entries: pl.DataFrame) -> pl.DataFrame:
    """Gives each response the content of its last entry. A void keeps the content that it withdraws."""
    if "replaces" not in entries:
        return entries
    response = ["sender", "position"]
    firsts = entries.filter(pl.col("replaces").is_null())
    later = entries.filter(pl.col("replaces").is_not_null()).with_columns(position="replaces")
    # The join leaves out an entry whose first has been folded into a summary.
    later = later.drop("arrival").join(firsts.select(*response, "arrival"), response).sort("last_position")
    contents = later.filter(~pl.col("void")).unique(response, keep="last")
    lasts = later.unique(response, keep="last").select(*response, "void", "last_position", "last_arrival")
    rows = pl.concat([firsts.join(contents, response, how="anti"), contents.select(firsts.columns)])
    return rows.update(lasts, response).drop("replaces").sort("position")
