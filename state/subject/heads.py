"""Reads the heads of many stored subjects, and none of their lists."""

from collections.abc import Iterable

import numpy as np

from ogive.models.compiled import Array

from .head import Head
from .packing import head_in


def heads_in(values: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join(map(head_in, values)), Head.dtype)
