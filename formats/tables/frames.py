"""Tables in memory: those of Polars and pandas, and any that offers Arrow's stream interface."""

import io
import sys
from collections import Counter
from typing import Any, Protocol, TypeGuard, cast

import polars as pl

from ogive.formats.text.source import FileError
from ogive.schema.column_names import RESPONSE_COLUMNS, find_columns

NAME = "the table"  # in messages, where a file's name would stand


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Table = pl.DataFrame | pl.LazyFrame | ArrowStream


def is_table(value: object) -> TypeGuard[Table]:
    """A column has the same interface, and is no table."""
    if isinstance(value, pl.LazyFrame) or _is_of_pandas(value):
        return True
    return hasattr(value, "__arrow_c_stream__") and not hasattr(value, "dtype") and not hasattr(value, "type")


def as_polars(table: Table) -> pl.DataFrame:
    if isinstance(table, pl.DataFrame):
        return table
    if isinstance(table, pl.LazyFrame):
        return table.collect()
    if not is_table(table):
        raise ValueError(f"expected a pandas, Polars or Arrow table, not a {type(table).__name__}")
    try:
        return _from_pandas(table) if _is_of_pandas(table) else pl.DataFrame(cast(Any, table))
    except pl.exceptions.PolarsError as error:
        raise FileError(NAME, None, f"cannot be read: {str(error).splitlines()[0]}") from None


def as_parquet(table: Table) -> bytes:
    """A table is read as its Parquet file would be, so that one set of rules holds for both."""
    frame = as_polars(table)
    try:
        frame.select(pl.exclude(pl.Object)).write_parquet(
            buffer := io.BytesIO(), compression="lz4", statistics=False
        )
    except pl.exceptions.PolarsError as error:
        raise FileError(NAME, None, f"cannot be read: {str(error).splitlines()[0]}") from None
    return buffer.getvalue()


def _is_of_pandas(value: object) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _from_pandas(frame: Any) -> pl.DataFrame:
    """Polars' own conversion needs PyArrow, drops the index, and refuses a column of mixed types."""
    columns = [(name, frame.iloc[:, at]) for at, name in enumerate(_headings_of_columns(frame.columns))]
    headings = {name for name, _ in columns}
    for level in reversed(range(frame.index.nlevels)):
        index = frame.index.get_level_values(level)
        if (name := _heading_of_index(index, frame)) is not None and name not in headings:
            columns.insert(0, (name, index.to_series()))
            headings.add(name)
    # A file may repeat a heading, as Canvas does, and Polars may not. Readers trim the spaces again.
    seen: Counter[str] = Counter()
    converted = []
    for name, column in columns:
        converted.append(_from_pandas_column(column).alias(name + " " * seen[name]))
        seen[name] += 1
    return pl.DataFrame(converted)


def _headings_of_columns(columns: Any) -> list[str]:
    """Of several levels, as `pivot` makes them, those that tell the columns apart."""
    levels = [columns.get_level_values(level) for level in range(columns.nlevels)]
    telling = [level for level in levels if level.nunique() > 1] or levels[-1:]
    return ["/".join(filter(None, map(str, parts))) for parts in zip(*telling, strict=True)]


def _heading_of_index(index: Any, frame: Any) -> str | None:
    """None for an index that only numbers the rows."""
    if index.name is not None:
        return str(index.name)
    if index.dtype.kind == "M":
        return "time"
    if index.dtype.kind in "iu" and not _numbers_name_subjects(index, frame):
        return None
    return "Unnamed: 0"  # as pandas reads it from a file; Polars would rename an empty heading


def _numbers_name_subjects(index: Any, frame: Any) -> bool:
    """They do in a bare matrix of scores, unless they are the index that pandas made itself."""
    has_only_numbers = all(dtype.kind in "biuf" for dtype in frame.dtypes)
    if not has_only_numbers or find_columns(list(map(str, frame.columns)), RESPONSE_COLUMNS):
        return False
    return bool(index.is_unique and index.tolist() != list(range(len(index))))


def _from_pandas_column(column: Any) -> pl.Series:
    if column.dtype.kind == "M":
        in_utc = column.dt.tz_convert(None) if getattr(column.dtype, "tz", None) else column
        if in_utc.to_numpy().dtype.kind == "M":
            return pl.Series(in_utc.to_numpy().astype("datetime64[us]"))
    if column.dtype.kind == "m":
        return pl.Series(column.dt.total_seconds().to_numpy(float), nan_to_null=True)
    if (
        column.dtype.kind in "biuf"
        and column.to_numpy().dtype.kind != "O"
        and not hasattr(column.dtype, "na_value")
    ):
        return pl.Series(column.to_numpy(), nan_to_null=True)
    values = column.to_numpy(object, na_value=None).tolist()
    if set(map(type, values)) <= {str, type(None)}:
        return pl.Series(values, dtype=pl.String)
    return _from_objects([value.tolist() if hasattr(value, "tolist") else value for value in values])


def _without_empty_objects(value: Any) -> Any:
    """Parquet cannot hold an object that has no members in any row."""
    if not isinstance(value, dict):
        return value
    return {name: _without_empty_objects(member) for name, member in value.items()} or None


def _from_objects(values: list[Any]) -> pl.Series:
    """Values of several types become the text that a file would hold."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {dict}:
        values = list(map(_without_empty_objects, values))
        if not any(values):
            return pl.Series(values, dtype=pl.String)
        return pl.DataFrame(
            [value or {} for value in values], infer_schema_length=None, strict=False
        ).to_struct()
    if kinds & {list, tuple, set}:
        lists = [value if isinstance(value, list | tuple | set | None) else [value] for value in values]
        return pl.Series(
            [value and list(map(str, value)) for value in lists], dtype=pl.List(pl.String), strict=False
        )
    if kinds in ({bool}, {int}, {float}):
        return pl.Series(values, strict=False)
    if kinds == {bytes}:
        return pl.Series(values).cast(pl.String)
    return pl.Series([None if value is None else _as_text(value) for value in values], dtype=pl.String)


def _as_text(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
