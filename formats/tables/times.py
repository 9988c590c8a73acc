"""Times as spreadsheets write them. Whether the day or the month comes first is never guessed."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cached_property

import polars as pl

from ogive.formats.text.cells import to_number
from ogive.formats.text.month_names import with_numbered_month
from ogive.formats.text.source import FileError

from .batches import ROW, map_distinct

_DAY_AND_MONTH = r"^([0-9]{1,2})[./-]([0-9]{1,2})[./-](?:[0-9]{4}|[0-9]{2})\b"
_WHOLE_SECONDS = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-5][0-9]Z?$"
_CLOCKS: tuple[str, ...] = (
    " %H:%M:%S%.f",
    " %H:%M",
    "",
    " %I:%M:%S %p",
    " %I:%M %p",
    " %H:%M:%S%.f%#z",
    " %H:%M%#z",
)
_CLOCKS += (" %I:%M:%S %p%#z", " %I:%M %p%#z")
_CLEAR_DATES = {
    r"^[0-9]{4}/[0-9]{1,2}/": "%Y/%m/%d",
    r"^[0-9]{1,2} [a-zA-Z]+ [0-9]{4}\b": "%d %B %Y",
    r"^[0-9]{1,2} [a-zA-Z]+ [0-9]{2}\b": "%d %B %y",
    r"^[a-zA-Z]+ [0-9]{1,2} [0-9]{4}\b": "%B %d %Y",
}
# CST and IST are not here, since each names several zones.
_HOURS_AHEAD = {"HST": -10, "AKST": -9, "AKDT": -8, "PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CDT": -5}
_HOURS_AHEAD |= {
    "EST": -5,
    "EDT": -4,
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "MEZ": 1,
    "CEST": 2,
    "MESZ": 2,
    "EET": 2,
    "EEST": 3,
}
_ZONES = {f" {zone}": f"{hours:+03d}" for zone, hours in _HOURS_AHEAD.items()}
# A spreadsheet counts days from 1900. These are its numbers for the years 2000 and 2050.
_SERIAL_DAYS = (36_526, 54_789)
_ADVICE = "write times in ISO 8601, such as 2026-01-31T09:30:00Z"


class TimeReader:
    """Turns one file's times into Unix seconds.

    `scan` gives the whole file's `row` and `time` again, and is called only when a batch leaves a doubt.
    A stream has none, and there a date that starts with its day or its month is no time.
    """

    def __init__(self, name: str, scan: Callable[[], Iterator[pl.DataFrame]] | None) -> None:
        self._name, self._scan = name, scan or tuple
        self._is_stream = self._checked_serials = scan is None

    def seconds(self, texts: pl.Series, decimal_comma: bool) -> pl.Series:
        """Null where a text is no time."""
        seconds = texts.cast(pl.Float64, strict=False)
        readers: list[Callable[[pl.Series], pl.Series]] = [
            self._spelled,
            lambda left: map_distinct(left, lambda text: _one_time(text, decimal_comma), pl.Float64),
            lambda left: self._spelled(map_distinct(left, with_numbered_month, pl.String)),
        ]
        for read in readers:
            if len(left := (seconds.is_null() & texts.is_not_null()).arg_true()):
                seconds.scatter(left, read(texts.gather(left)))
        if not self._checked_serials and seconds.count():
            self._checked_serials = True
            if seconds.is_between(*_SERIAL_DAYS).all():
                self._refuse_serials()
        return seconds

    def _spelled(self, texts: pl.Series) -> pl.Series:
        if len(first := texts[0]) in (19, 20):  # Polars reads a layout of fixed width five times as fast
            layout = f"%Y-%m-%d{' ' if ' ' in first else 'T'}%H:%M:%S{'Z' * (len(first) == 20)}"
            if texts.str.contains(_WHOLE_SECONDS).all() and not (whole := _parse(texts, layout)).has_nulls():
                return whole
        iso = _parse(texts, "%Y-%m-%dT%H:%M:%S%.f%#z")
        if not iso.has_nulls():
            return iso
        texts = _normalized(texts)
        dates = dict(_CLEAR_DATES)
        if not self._is_stream and texts.str.contains(_DAY_AND_MONTH).any():
            order = "%d/%m" if self._day_first else "%m/%d"
            dates |= {r"^[0-9]{1,2}/[0-9]{1,2}/[0-9]{4}\b": f"{order}/%Y"}
            dates |= {r"^[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}\b": f"{order}/%y"}
        seconds = iso
        for shape, date in dates.items():
            shaped = texts.str.contains(shape)
            for clock in _CLOCKS:
                if len(left := (shaped & seconds.is_null()).arg_true()):
                    seconds.scatter(left, _parse(texts.gather(left), date + clock))
        return seconds

    @cached_property
    def _day_first(self) -> bool:
        first, second = (pl.col("time").str.extract(_DAY_AND_MONTH, part).cast(pl.Int8) for part in (1, 2))
        signs = {
            "day": (first > 12) & (second <= 12),
            "month": (second > 12) & (first <= 12),
            "doubt": (first != second) & (first <= 12) & (second <= 12),
        }
        seen: dict[str, tuple[int, str]] = {}
        for cells in self._scan():
            for sign in signs.keys() - seen.keys():
                if len(found := cells.filter(signs[sign]).select(ROW, "time")):
                    seen[sign] = found.row(0)
        if "day" in seen and "month" in seen:
            (line, text), (later_line, later) = sorted([seen["day"], seen["month"]])
            problem = f"{later[:40]!r} and {text[:40]!r} on line {line} put day and month in different orders"
            raise FileError(self._name, later_line, f"{problem}; {_ADVICE}")
        if seen.keys() == {"doubt"}:
            line, text = seen["doubt"]
            raise FileError(self._name, line, f"{text[:40]!r} could be day first or month first; {_ADVICE}")
        return "day" in seen

    def _refuse_serials(self) -> None:
        example = None
        for cells in self._scan():
            times = cells.select(ROW, "time").drop_nulls()
            if (
                not times["time"]
                .str.replace(",", ".")
                .cast(pl.Float64, strict=False)
                .is_between(*_SERIAL_DAYS)
                .all()
            ):
                return
            example = example or next(times.iter_rows(), None)
        if example:
            problem = f"{example[1][:40]!r} could be a spreadsheet's count of days, or seconds"
            raise FileError(self._name, example[0], f"{problem}; {_ADVICE}")


def _normalized(texts: pl.Series) -> pl.Series:
    """Puts slashes between a date's numbers, spaces around a month's name, and one space before the clock."""
    return (
        texts.str.replace(r"^([0-9]+)[./-]([0-9]+)[./-]([0-9]+)T?", "${1}/${2}/${3} ")
        .str.replace(r"^([0-9]+)-([a-zA-Z]+)-", "${1} ${2} ")
        .str.replace(r"\s(UTC|GMT)$", "")
        .str.replace(r"\s(?:UTC|GMT)([+-])([0-9]):?([0-9]{2})?$", "${1}0${2}${3}")
        .str.replace(r"\s(?:UTC|GMT)([+-][0-9]{2}):?([0-9]{2})?$", "${1}${2}")
        .str.replace_many(_ZONES)
        .str.replace(r"(?i)([ap])\.\s?m\.", "${1}m")
        .str.replace_all(r"\s[\s,]*|,\s+", " ")
        .str.strip_chars()
    )


def _parse(texts: pl.Series, layout: str) -> pl.Series:
    moments = texts.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
    return (moments.dt.epoch("us") / 1e6).round(6)


def _one_time(text: str, decimal_comma: bool) -> float | None:
    """The rarer forms of ISO 8601, and seconds with a decimal comma."""
    if not re.match(r"\d{4}-?(\d\d-?\d\d[T ]|W)", text):
        return to_number(text, decimal_comma)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
