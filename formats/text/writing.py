"""The one way that Ogive writes CSV."""

import math
import os
import re
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import IO

import polars as pl

from .cells import FRAGILE, PLAIN_NUMBER, join_names
from .source import StrPath

_ROWS_AT_ONCE = 100_000
_FEW_TEXTS = 200  # Python searches so many before Polars has started


def write_csv(
    table: pl.DataFrame | Iterable[pl.DataFrame],
    target: StrPath | IO[bytes],
    *,
    header: bool = True,
    decimals: int | None = None,
) -> None:
    """Writes CSV that is safe to open in a spreadsheet.

    Text that a spreadsheet would run goes behind an apostrophe, which Ogive's readers take off again.
    NaN is an empty cell, and a list of names is joined with `;`.

    Args:
        table: A Polars table, or its chunks in turn.
        target: A path, or a file that is open for bytes.
        header: False to add rows to an open file.
        decimals: The places to round numbers to. By default they keep all.

    Raises:
        OSError: The file cannot be written.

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
    names = _guarded(pl.Series(table.columns, dtype=pl.String))
    return pl.DataFrame(
        [_column(cells, decimals).alias(name) for cells, name in zip(table, names.to_list(), strict=True)]
    )


def _column(cells: pl.Series, decimals: int | None) -> pl.Series:
    if cells.dtype in (pl.String, pl.Categorical, pl.Enum, pl.List):
        return _text(cells)
    if not cells.dtype.is_float() or not cells.count():
        return cells
    rounded = cells if decimals is None else cells.round(decimals)
    return rounded.fill_nan(None) if math.isnan(rounded.sum()) else rounded


def _text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.List:
        joined = [join_names(list(map(str, names))) or None if names else None for names in column.to_list()]
        return _guarded(pl.Series(column.name, joined, pl.String))
    return _guarded(column)


def _guarded(texts: pl.Series) -> pl.Series:
    if not _has_fragile(texts if len(texts) < _FEW_TEXTS else texts.unique()):
        return texts
    texts = texts.cast(pl.String)
    fragile = texts.str.contains(FRAGILE) & ~texts.str.contains(f"^{PLAIN_NUMBER}$")
    return pl.select(pl.when(fragile).then("'" + texts).otherwise(texts)).to_series().alias(texts.name)


def _has_fragile(texts: pl.Series) -> bool:
    if len(texts) < _FEW_TEXTS:
        return any(map(re.compile(FRAGILE).search, filter(None, texts.to_list())))
    return bool(texts.cast(pl.String).str.contains(FRAGILE).any())
