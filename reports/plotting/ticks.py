"""Where an axis is marked, and with what words."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

from ogive.reports.layout.templates import number


class Ticks(NamedTuple):
    labels: dict[float, str]  # by position
    context: str = ""  # what the labels leave out, such as the year


def _round_numbers(low: float, high: float, most: int, least_step: float) -> tuple[list[float], float]:
    """The values and their step, which is 1, 2 or 5 times a power of ten and fits at most `most` times."""
    wanted = max((high - low) / most, least_step)
    power = 10.0 ** math.floor(math.log10(wanted))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= wanted)
    return [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)], step


def value_ticks(low: float, high: float, most: int = 6) -> Ticks:
    """
    >>> value_ticks(0.1, 1.9).labels
    {0.5: '0.5', 1.0: '1.0', 1.5: '1.5'}
    """
    values, step = _round_numbers(low, high, most, 1e-6)
    return Ticks({value: number(value, f".{max(math.ceil(-math.log10(step)), 0)}f") for value in values})


def count_ticks(low: float, high: float) -> Ticks:
    """
    >>> list(count_ticks(0, 1600).labels.values())
    ['0', '500', '1k', '1.5k']
    """
    return Ticks({value: _short(value) for value in _round_numbers(low, high, 5, 1.0)[0]})


def _short(count: float) -> str:
    thousands = min(int(math.log10(max(count, 1))) // 3, 4)
    return number(count / 1000**thousands, "g") + ("", "k", "M", "G", "T")[thousands]


def time_ticks(low: float, high: float) -> Ticks:
    """For Unix seconds.

    >>> time_ticks(0, 3.5 * 3600)
    Ticks(labels={0.0: 'Jan-01', 3600.0: '01:00', 7200.0: '02:00', 10800.0: '03:00'}, context='1970-Jan-01')
    """
    from matplotlib import dates  # a tenth of a second, which other axes are spared

    # With a narrower range of tick counts, some spans have no interval that fits.
    locator = dates.AutoDateLocator(UTC, minticks=3, maxticks=7)
    days = locator.tick_values(datetime.fromtimestamp(low, UTC), datetime.fromtimestamp(high, UTC))
    formatter = dates.ConciseDateFormatter(locator, UTC, usetex=False)
    labels = zip(dates.num2date(days), formatter.format_ticks(days), strict=True)
    inside = {at: label for moment, label in labels if low <= (at := moment.timestamp()) <= high}
    return Ticks(inside, formatter.get_offset())
