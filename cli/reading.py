"""Reads responses and banks for the commands that fit a whole table, as the service would take them."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .terminal import telling_runs

if TYPE_CHECKING:
    import polars as pl

    from ogive.models.bank import Bank
    from ogive.schema.column_names import Overrides

Stated = dict[str, Any]


def stated_settings(config: Path | None, scale: str | None, **flags: Any) -> Stated:
    """The scale's settings that these flags, variables or the file state. The others are absent."""
    stated: Stated = {}
    if config or any(name.upper().startswith("OGIVE_") for name in os.environ):  # Pydantic is slow to import
        from ogive.schema.settings import load_settings

        own = load_settings(config=config).of_scale(scale or "default")
        stated = own.model_dump(exclude_unset=True, exclude_none=True)
    return stated | {name: value for name, value in flags.items() if value is not None}


def read_one_scale(
    files: list[Path], reading: "Overrides", config: Path | None, scale: str | None, **flags: Any
) -> tuple["pl.DataFrame", Stated]:
    """One scale's responses, turned so that higher is better, and its stated settings."""
    from ogive.analysis.whole_tables import on_one_scale, turned
    from ogive.formats.tables.whole_files import read_table

    table = on_one_scale(read_table(files, reading, telling_runs()), scale)
    stated = stated_settings(config, table["scale"][0], **flags)
    return turned(table) if stated.get("lower_is_better") else table, stated


def among(stated: Stated, *names: str) -> Stated:
    """These settings as keywords, so that a function keeps its defaults for the others."""
    return {name: stated[name] for name in names if name in stated}


def bank_of(stated: Stated) -> "Bank | None":
    from ogive.formats.banks.reading import read_bank

    return read_bank(stated["bank"]) if "bank" in stated else None
