"""The one way that Ogive writes CSV."""

import os
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import IO

import polars as pl

from .cells import FRAGILE, PLAIN_NUMBER, join_names
from .source import StrPath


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
        for chunk in [table] if isinstance(table, pl.DataFrame) else table:
            names = _guarded(pl.Series(chunk.columns, dtype=pl.String))
            cells = pl.DataFrame(
                [_cells(column, decimals).alias(name) for column, name in zip(chunk, names, strict=True)]
            )
            cells.write_csv(file, include_header=header)
            header = False


def _cells(column: pl.Series, decimals: int | None) -> pl.Series:
    if column.dtype.is_float():
        return (column if decimals is None else column.round(decimals)).fill_nan(None)
    if column.dtype == pl.List:
        column = pl.Series(
            [join_names(list(map(str, names or []))) or None for names in column.to_list()], dtype=pl.String
        )
    return (
        _guarded(column.cast(pl.String)) if column.dtype in (pl.String, pl.Categorical, pl.Enum) else column
    )


def _guarded(texts: pl.Series) -> pl.Series:
    if not (fragile := texts.str.contains(FRAGILE)).any():
        return texts
    fragile &= ~texts.str.contains(f"^{PLAIN_NUMBER}$")
    return pl.select(pl.when(fragile).then("'" + texts).otherwise(texts)).to_series()
