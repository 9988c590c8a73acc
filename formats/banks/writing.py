"""Writes item banks as CSV."""

import io
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ogive.formats.text.cells import join_names
from ogive.formats.text.source import StrPath
from ogive.models.bank import UNCERTAINTY_COLUMNS, Bank

Extra = Mapping[str, Any]


def write_bank(bank: Bank, path: StrPath, extra: Extra | None = None) -> None:
    """Writes a bank as CSV, which `read_bank` reads back exactly.

    Args:
        bank: The items.
        path: The file, which is replaced if it exists.
        extra: More columns by name, each with a value for every item.

    Raises:
        OSError: The file cannot be written.

    >>> write_bank(Bank.of(["q1"], b=0.5), "bank.csv")
    >>> Path("bank.csv").read_text()
    'item,a,b\\nq1,1.0,0.5\\n'
    """
    Path(path).write_bytes(format_bank(bank, extra))


def format_bank(bank: Bank, extra: Extra | None = None) -> bytes:
    """The bytes that `write_bank` would write.

    Args:
        bank: The items.
        extra: More columns by name, each with a value for every item.

    Returns:
        CSV. An optional column that no item uses is left out.

    >>> format_bank(Bank.of(["q1"], b=0.5), {"responses": [40]})
    b'item,a,b,responses\\nq1,1.0,0.5,40\\n'
    """
    import polars as pl  # the service starts without it

    from ogive.formats.text.writing import write_csv

    joined = cache(lambda *names: join_names(list(names)) or None)
    optional = [
        pl.Series("guess", bank.guess, nan_to_null=True),
        pl.Series("slip", bank.slip, nan_to_null=True),
        *(pl.Series(f"b{level}", cuts, nan_to_null=True) for level, cuts in enumerate(bank.thresholds.T, 1)),
        pl.Series("skill", [joined(*names) for names in bank.skills], pl.String),
        pl.Series("score_type", list(bank.score_types), pl.String),
        *(pl.Series(name, getattr(bank, name), nan_to_null=True) for name in UNCERTAINTY_COLUMNS),
        *(
            pl.Series(
                name, [None if cell is None or cell != cell else str(cell) for cell in cells], pl.String
            )
            for name, cells in bank.features.items()
        ),
    ]
    table = pl.DataFrame({"item": pl.Series(list(bank.items), dtype=pl.String), "a": bank.a, "b": bank.b})
    table = table.hstack(
        [column for column in optional if column.count() and column.name not in (extra or ())]
    )
    table = table.hstack([pl.Series(name, values) for name, values in (extra or {}).items()])
    write_csv(table, buffer := io.BytesIO())
    return buffer.getvalue()
