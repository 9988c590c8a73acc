"""Responses and banks in files, as people save them.

Names are imported on first use, so that reading a bank does not wait for Polars.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ogive.formats.banks.reading import parse_bank, read_bank
    from ogive.formats.banks.writing import format_bank, write_bank
    from ogive.formats.eval_logs import RunInfo, describe
    from ogive.formats.tables.chunks import Chunk, read_responses
    from ogive.formats.tables.whole_files import read_table
    from ogive.formats.text.writing import write_csv

__all__ = [
    "Chunk",
    "RunInfo",
    "describe",
    "format_bank",
    "parse_bank",
    "read_bank",
    "read_responses",
    "read_table",
    "write_bank",
    "write_csv",
]

_MODULES = {
    "Chunk": "tables.chunks",
    "RunInfo": "eval_logs",
    "describe": "eval_logs",
    "format_bank": "banks.writing",
    "parse_bank": "banks.reading",
    "read_bank": "banks.reading",
    "read_responses": "tables.chunks",
    "read_table": "tables.whole_files",
    "write_bank": "banks.writing",
    "write_csv": "text.writing",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"ogive.formats.{_MODULES[name]}"), name)
