"""Features as blocks of columns. The weights of one block share a prior variance."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from ogive.models.compiled import Array

MAX_LEVELS = 300


class Block(NamedTuple):
    """Each is scaled so that weights of variance v give an item an effect of variance about v."""

    name: str
    columns: Any  # (items, width), dense or sparse; zeros where absent
    is_absent: Array  # (items,)

    @property
    def width(self) -> int:
        return int(self.columns.shape[1])

    def dense_rows(self, rows: Array) -> Array:
        taken = self.columns[rows]
        return np.asarray(taken.toarray() if scipy.sparse.issparse(taken) else taken, np.float64)


def numbers(name: str, values: Array) -> Block:
    """Standard scores. Far values are pulled in, lest one of them set the scale or be extrapolated to."""
    is_absent = ~np.isfinite(values)
    known = values[~is_absent]
    column = np.zeros(len(values))
    known = known / (np.abs(known).max() or 1)  # so that no square overflows
    low, high = np.quantile(known, [0.05, 0.95])
    if high > low:
        known = known.clip(low - (high - low) / 2, high + (high - low) / 2)
    column[~is_absent] = (known - known.mean()) / (known.std() or 1)
    return Block(name, column[:, None], is_absent)


def categories(name: str, levels: Sequence[Sequence[str]]) -> Block:
    """A column for each of the commonest levels. An item with several levels takes their mean."""
    counts = Counter(level for own in levels for level in own)
    common = sorted(counts, key=lambda level: (-counts[level], level))[:MAX_LEVELS]
    places = {level: place for place, level in enumerate(common)}
    cells = [
        (row, places[level], 1 / len(own))
        for row, own in enumerate(levels)
        for level in own
        if level in places
    ]
    rows, columns, shares = zip(*cells, strict=True)
    matrix = scipy.sparse.csr_array((shares, (rows, columns)), (len(levels), len(places)))
    return Block(name, matrix, matrix.sum(axis=1) == 0)


def embedding(name: str, vectors: Array) -> Block:
    """`vectors` is (items, width), with a row of NaN for an item that has none."""
    is_absent = np.isnan(vectors[:, 0])
    centred = np.nan_to_num(vectors - vectors[~is_absent].mean(axis=0))
    return Block(name, centred / (np.sqrt(np.square(centred).sum() / (~is_absent).sum()) or 1), is_absent)


def merge_blocks(name: str, blocks: Sequence[Block]) -> Block:
    """Numeric columns as one block, for when each says a little."""
    columns = np.hstack([block.columns for block in blocks]) / np.sqrt(len(blocks))
    return Block(name, columns, np.mean([block.is_absent for block in blocks], axis=0))
