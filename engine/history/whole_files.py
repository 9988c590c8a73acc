"""What the history does for a stream, done at once for responses that are all at hand."""

from collections import defaultdict

import numpy as np
import polars as pl

from ogive.models.compiled import Array
from ogive.schema.dict_column import DictColumn
from ogive.schema.response_columns import ResponseColumns
from ogive.schema.revisions import Sending, standing
from ogive.state.format import key_of


def resolve_ids(rows: ResponseColumns) -> tuple[Array, Array]:
    """For each row, the row whose content it ends up with, and whether it does not count.

    A response stays in the place of the first row that had its id.

    >>> from ogive.schema.events import Response
    >>> sent = [Response("ada", 0, id="a"), Response("ada", 1, id="b"), Response("ada", 1, id="a")]
    >>> resolve_ids(ResponseColumns.of(sent))
    (array([2, 1, 2]), array([False, False,  True]))
    """
    contents = np.arange(len(rows))
    is_idle = np.zeros(len(rows), bool)
    is_idle |= np.asarray(rows.numbers("void", bool), bool)
    for group in _rows_that_share_an_id(rows):
        is_idle[group] = True
        place = standing([Sending.of(rows[row]) for row in group])
        if place is not None:
            is_idle[group[0]] = False
            contents[group[0]] = group[place]
    return contents, is_idle


def in_time_order(times: Array, subjects: DictColumn) -> Array:
    """The rows by time, and then by subject. One that has no time stays behind the row above it.

    >>> names = DictColumn(np.array([0, 0, 0, 1]), np.array(["bo", "ada"], object))
    >>> in_time_order(np.array([30.0, np.nan, 10.0, 10.0]), names)
    array([3, 2, 0, 1])
    """
    rows = np.arange(len(times))
    if np.isnan(times).all():
        return rows
    last_timed = np.maximum.accumulate(np.where(np.isnan(times), 0, rows))
    name_ranks = pl.Series(subjects.cells.tolist(), dtype=pl.String).rank("dense").to_numpy()
    ranks = name_ranks[subjects.codes]
    return np.lexsort((ranks[last_timed], np.nan_to_num(times[last_timed], nan=-np.inf)))


def _rows_that_share_an_id(rows: ResponseColumns) -> list[list[int]]:
    if "id" not in rows.columns:
        return []
    ids = np.asarray(rows.numbers("id", _key_or_zero))
    keys = (ids * 3 + rows.numbers("subject", key_of)) * 5 + rows.numbers("scale", key_of)
    ordered = np.sort(keys[ids != 0])
    shared = np.isin(keys, ordered[1:][ordered[1:] == ordered[:-1]]) & (ids != 0)
    # The keys only find the candidates, so two that collide do no harm.
    candidates = rows[shared]
    groups = defaultdict(list)
    names = zip(*map(candidates.values, ("scale", "subject", "id")), strict=True)
    for row, name in zip(np.flatnonzero(shared).tolist(), names, strict=True):
        groups[name].append(row)
    return list(groups.values())


def _key_or_zero(name: str | None) -> int:
    return 0 if name is None else key_of(name)
