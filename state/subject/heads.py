"""Reads the heads of many stored subjects, and none of their lists."""

from collections.abc import Iterable

import numpy as np

from ogive.models.compiled import Array

from .head import Head
from .packing import ROW_TYPES

_START = len(ROW_TYPES) * np.dtype(np.uint32).itemsize  # a value begins with the sizes of its lists
_END = _START + Head.dtype.itemsize


def heads_in(values: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join([value[_START:_END] for value in values]), Head.dtype)
