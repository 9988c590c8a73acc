"""Responses and banks in files, as people save them.

Names are imported on first use, so that reading a bank does not wait for Polars.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .banks import format_bank, parse_bank, read_bank, write_bank
    from .evals import RunInfo, describe
    from .responses import Chunk, read_responses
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
    "Chunk": "responses",
    "RunInfo": "evals",
    "describe": "evals",
    "read_responses": "responses",
    "read_table": "tables",
    "write_csv": "writing",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES.get(name, 'banks')}", __name__), name)
