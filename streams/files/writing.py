"""The one way that Ogive writes CSV."""

import os
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import IO

import polars as pl

from .cells import FRAGILE, PLAIN_NUMBER, join_names
from .source import StrPath

_ROWS_AT_ONCE = 100_000


def write_csv(
    table: pl.DataFrame | Iterable[pl.DataFrame],
    target: StrPath | IO[bytes],
    *,
    header: bool = True,
    decimals: int | None = None,
) -> None:
    """Writes a table, or its chunks in turn. To add to an open file, call again with `header=False`.

    Text that a spreadsheet would run goes behind an apostrophe, which Ogive's readers take off again.
    NaN is an empty cell, and a list of names is joined with `;`.

    >>> import io
    >>> write_csv(pl.DataFrame({"subject": ["=1+1", "-7"], "theta": [-0.5, None]}), file := io.BytesIO())
    >>> file.getvalue()
    b"subject,theta\\n'=1+1,-0.5\\n-7,\\n"
    """
    with Path(target).open("wb") if isinstance(target, str | os.PathLike) else nullcontext(target) as file:
        for whole in [table] if isinstance(table, pl.DataFrame) else table:
            for start in range(0, max(len(whole), 1), _ROWS_AT_ONCE):
                _cells(whole.slice(start, _ROWS_AT_ONCE), decimals).write_csv(file, include_header=header)
                header = False


def _cells(table: pl.DataFrame, decimals: int | None) -> pl.DataFrame:
    numbers = pl.selectors.float()
    table = table.with_columns(
        (numbers if decimals is None else numbers.round(decimals)).fill_nan(None),
        *(_text(column) for column in table if column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.List)),
    )
    table.columns = _guarded(pl.Series(table.columns, dtype=pl.String)).to_list()
    return table


def _text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.List:
        joined = [join_names(list(map(str, names))) or None if names else None for names in column.to_list()]
        return _guarded(pl.Series(column.name, joined, pl.String))
    if column.dtype != pl.String and not column.unique().cast(pl.String).str.contains(FRAGILE).any():
        return column
    return _guarded(column.cast(pl.String))


def _guarded(texts: pl.Series) -> pl.Series:
    if not (fragile := texts.str.contains(FRAGILE)).any():
        return texts
    fragile &= ~texts.str.contains(f"^{PLAIN_NUMBER}$")
    return pl.select(pl.when(fragile).then("'" + texts).otherwise(texts)).to_series().alias(texts.name)
