"""Copies a store into one file, and that file into an empty store of either kind and any partition count."""

from .restoring import restore
from .saving import back_up

__all__ = ["back_up", "restore"]
