"""Finds the rows and columns of a table that are no subjects or items, by their numbers and in any language.

`points` has a row for each subject and a column for each candidate item, with NaN where a cell is empty.
"""

import numpy as np
from numpy.typing import NDArray

from ogive.models.bank import MAX_THRESHOLDS

Points = NDArray[np.float64]
Mask = NDArray[np.bool_]
Positions = NDArray[np.int_]

# With fewer rows, or fewer distinct values, a column may equal a sum by chance.
FEWEST_ROWS = 5
_FEWEST_VALUES = 3
_ROUNDING = 0.02  # of a total, as a share of its range
_MOST_SUMMARY_ROWS = 4
_MOST_TOTALS = 50
_ENOUGH_ROWS = 500  # to tell a total by


def summary_rows(points: Points) -> Mask:
    """The rows at the top or the end that hold the mean or the sum of every column of the other rows."""
    return _last_summaries(points) | _last_summaries(points[::-1])[::-1]


def _last_summaries(points: Points) -> Mask:
    height = len(points)
    for start in range(max(height - _MOST_SUMMARY_ROWS, FEWEST_ROWS), height):
        if all(_summarises(row, points[:start]) for row in points[start:]):
            return np.arange(height) >= start
    return np.zeros(height, bool)


def _summarises(row: Points, above: Points) -> bool:
    filled = ~np.isnan(row)
    row = row[filled]
    above = above[:, filled]
    # A row of values that others have scored too may be just another subject.
    if len(row) < 2 or (above == row).any(axis=0).all():
        return False
    sums = np.nansum(above, axis=0)
    means = sums / np.maximum((~np.isnan(above)).sum(axis=0), 1)
    percentages = 100 * means / np.fmax(np.fmax.reduce(above, axis=0), 1)
    return (
        _rounds_to(sums, row, fewest_decimals=2)
        or _rounds_to(means, row, fewest_decimals=1 if _has_finer_steps(row, above) else 2)
        or _rounds_to(percentages, row, fewest_decimals=0)
    )


def _has_finer_steps(row: Points, above: Points) -> bool:
    """Whether the row has fractions, where the others have whole or half points."""
    return bool((row % 0.5).any() and not np.nan_to_num(above % 0.5).any())


def _rounds_to(exact: Points, row: Points, fewest_decimals: int) -> bool:
    return bool(np.abs(row - exact).max() <= 0.51 * 10.0**-fewest_decimals)


def total_columns(points: Points) -> Mask:
    """The columns that are the sum of the items on one side of them, or a multiple such as a percentage.

    >>> items = np.array([[0, 0], [1, 0], [0, 1], [1, 1], [1, 1]])
    >>> total_columns(np.column_stack([50 * items.sum(axis=1), items, items.sum(axis=1)])).tolist()
    [True, False, False, True]
    """
    is_total = np.zeros(points.shape[1], bool)
    if len(points) < FEWEST_ROWS:
        return is_total
    columns = np.nan_to_num(points[:: 1 + len(points) // _ENOUGH_ROWS].T)
    places = np.arange(len(columns))
    # A total on the left hides one on the right until it is found, hence the third pass.
    for order in places, places[::-1], places:
        for _ in range(_MOST_TOTALS):
            found = np.flatnonzero(_further_totals(columns[order], is_total[order]))
            if not len(found):
                break
            is_total[order[found[0]]] = True
    return is_total


def _further_totals(columns: Points, is_total: Mask) -> Mask:
    """Tries each column against all the items before it, and against those since the last total."""
    places = np.arange(len(columns))
    items = np.where(is_total[:, None], 0, columns)
    sums_before = np.cumsum(items, axis=0) - items
    counts_before: Positions = np.cumsum(~is_total) - ~is_total
    last_total = np.maximum.accumulate(np.where(is_total, places, 0))
    of_all = are_multiples(columns, sums_before) & (counts_before > 1)
    of_part = are_multiples(columns, sums_before - sums_before[last_total])
    of_part &= counts_before - counts_before[last_total] > 1
    is_varied = (np.diff(np.sort(columns, axis=1), axis=1) > 0).sum(axis=1) + 1 >= _FEWEST_VALUES
    # Items that everyone scored alike are multiples of their sum too.
    is_copy = (columns == np.roll(items, 1, axis=0)).all(axis=1)
    return np.asarray((of_all | of_part) & is_varied & ~is_copy & ~is_total)


def subtotal_columns(points: Points) -> Mask:
    """A block of columns at either end that shares out the sum of all the others, as subscales do.

    >>> items = np.array([[0, 0, 0, 1], [1, 0, 1, 0], [0, 1, 1, 1], [1, 1, 0, 0], [1, 1, 1, 1]])
    >>> subtotal_columns(np.column_stack([items, items[:, :2] + items[:, 2:]])).tolist()
    [False, False, False, False, True, True]
    """
    if len(points) < FEWEST_ROWS or not points.size:
        return np.zeros(points.shape[1], bool)
    points = np.nan_to_num(points[:: 1 + len(points) // _ENOUGH_ROWS])
    return _first_subtotals(points) | _first_subtotals(points[:, ::-1])[::-1]


def _first_subtotals(points: Points) -> Mask:
    width = points.shape[1]
    sums = points.sum(axis=1, keepdims=True)
    running = np.cumsum(points[:, : width // 3], axis=1)  # a subtotal is of two items or more
    ends = np.flatnonzero(np.isclose(2 * running, sums).all(axis=0))
    if not len(ends) or len(np.unique(sums)) < _FEWEST_VALUES:
        return np.zeros(width, bool)
    return np.asarray(np.arange(width) <= ends[0])


def are_multiples(columns: Points, sums: Points) -> Mask:
    """Along the last axis, whether each column varies and is a multiple of its sums, up to rounding."""
    squares = (sums * sums).sum(axis=-1, keepdims=True)
    factors = (columns * sums).sum(axis=-1, keepdims=True) / np.where(squares > 0, squares, 1)
    return np.asarray(np.abs(columns - factors * sums).max(axis=-1) < _ROUNDING * np.ptp(columns, axis=-1))


def measurement_columns(points: Points) -> Mask:
    """The columns that hold something like an age, a year or a row number. Every column has a number.

    Such a column lies well above the usual item's highest score, and unlike points it stays far from 0.
    """
    lowest = np.nanmin(points, axis=0)
    highest = np.nanmax(points, axis=0)
    usual_highest = max(np.sort(highest)[(len(highest) - 1) // 2], 1)
    is_far_from_zero = (lowest > highest / 2) | (lowest > MAX_THRESHOLDS)
    counts_rows = (np.diff(points, axis=0) == 1).all(axis=0) & (len(points) >= FEWEST_ROWS)
    return np.asarray(((lowest > 1.5 * usual_highest) & is_far_from_zero) | counts_rows)
