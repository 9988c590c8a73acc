"""Where state is kept: tables of bytes, one set for each partition, changed by fenced commits."""

from .base import HOME, Claim, Commit, FencedError, Store, Table

__all__ = ["HOME", "Claim", "Commit", "FencedError", "Store", "Table"]
