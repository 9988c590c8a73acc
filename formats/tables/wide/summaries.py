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
_ROUNDING_OF_MEANS = 0.0051  # to two decimals
_MOST_SUMMARY_ROWS = 4


def summary_rows(points: Points) -> Mask:
    """The rows at the end that hold the mean or the sum of every column of the rows above them."""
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
    return any(np.abs(row - summary).max() <= _ROUNDING_OF_MEANS for summary in (sums, means))


def total_columns(points: Points) -> Mask:
    """The columns that are the sum of the items on one side of them, or a multiple such as a percentage.

    >>> items = np.array([[0, 0], [1, 0], [0, 1], [1, 1], [1, 1]])
    >>> total_columns(np.column_stack([50 * items.sum(axis=1), items, items.sum(axis=1)])).tolist()
    [True, False, False, True]
    """
    is_total = np.zeros(points.shape[1], bool)
    if len(points) < FEWEST_ROWS:
        return is_total
    columns = np.nan_to_num(points.T)
    is_varied = (np.diff(np.sort(columns, axis=1), axis=1) > 0).sum(axis=1) + 1 >= _FEWEST_VALUES
    if is_varied.any():
        places = list(range(len(columns)))
        # A total on the left hides one on the right until it is found, hence the third pass.
        for order in places, places[::-1], places:
            _mark_totals(columns, order, is_varied, is_total)
    return is_total


def _mark_totals(columns: Points, order: list[int], is_varied: Mask, is_total: Mask) -> None:
    """Tries each column against the items since the last total, and against all the items so far."""
    sums = np.zeros((2, columns.shape[1]))
    counts = np.zeros(2, int)
    for at in order:
        if is_varied[at] and not is_total[at]:
            is_total[at] = any(is_multiple(columns[at], each) for each in sums[counts > 1])
        if is_total[at]:
            sums[0] = counts[0] = 0
        else:
            sums += columns[at]
            counts += 1


def is_multiple(column: Points, sums: Points) -> bool:
    """Whether a column that varies is a multiple of `sums`, up to rounding."""
    if not sums.any() or not (spread := np.ptp(column)):
        return False
    factor = column @ sums / (sums @ sums)
    return bool(np.abs(column - factor * sums).max() <= _ROUNDING * spread)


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
