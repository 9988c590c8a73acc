"""Responses and banks in files, as people save them.

Names are imported on first use, so that reading a bank does not wait for Polars.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .bank_writing import format_bank, write_bank
    from .banks import parse_bank, read_bank
    from .chunks import Chunk, read_responses
    from .evals import RunInfo, describe
    from .tables import read_table
    from .writing import write_csv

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
    "Chunk": "chunks",
    "RunInfo": "evals",
    "describe": "evals",
    "format_bank": "bank_writing",
    "parse_bank": "banks",
    "read_bank": "banks",
    "read_responses": "chunks",
    "read_table": "tables",
    "write_bank": "bank_writing",
    "write_csv": "writing",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
