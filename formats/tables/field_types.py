"""The type that each field of a response has in a table."""

import polars as pl

from ogive.schema.column_names import LIST_FIELDS, NUMBER_FIELDS
from ogive.schema.events import Response


def _dtype_of(field: str) -> pl.DataType:
    if field in LIST_FIELDS:
        return pl.List(pl.String)
    if field == "revision":
        return pl.Int64()
    if field in NUMBER_FIELDS or field == "time":
        return pl.Float64()
    return pl.Boolean() if field in ("void", "lower_is_better") else pl.String()


FIELD_TYPES = {field: _dtype_of(field) for field in Response.__struct_fields__}
