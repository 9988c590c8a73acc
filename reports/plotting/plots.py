"""Figures as inline SVG.

No user's text enters a figure. Names stand beside it in the page, where they are escaped and where the
browser has fonts for every script.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from markupsafe import Markup
from numpy.typing import NDArray

from ogive.models.dynamics.prior import DAY
from ogive.models.likelihood import Z95
from ogive.schema.outputs import Alert

from .drawing import DIAMOND, DOT, DOWN, UP, Drawing, Limits, around
from .ticks import count_ticks, time_ticks, value_ticks

Floats = NDArray[np.float64]

MAX_POINTS = 300
MAX_MARKS = 10
INK = "#1c2430"
MUTED = "#5d6878"
GRID = "#e6e9ee"
BLUE = "#2760b8"
ALERT_COLOURS = {"regression": "#c2362b", "improvement": "#1c7c4a", "drift": "#a86400"}
SUBJECT_COLOURS: Sequence[str] = (BLUE, "#12948a", "#8250c4", "#d0457f", "#6b8e23", "#38a5d9")
OTHERS_COLOURS = (
    INK,
    "#d9730d",
    "#8a94a3",
    "#8c564b",
    "#b8a100",
    "#b3261e",
    "#7a3e9d",
    "#2a7f9e",
    "#e58fb0",
    "#4d7c2a",
)

_ALERT_MARKERS = {"regression": DOWN, "improvement": UP, "drift": DIAMOND}


class Mark(NamedTuple):
    """An alert on a trajectory's axis: where it was raised, and where its change is thought to have begun."""

    kind: str
    at: float
    since: float | None


class Curve(NamedTuple):
    time: Floats
    mean: Floats
    sd: Floats | None
    colour: str
    marks: Sequence[Mark]

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        """The lower and the upper edge of the 95% band."""
        half_width = 0.0 if self.sd is None else Z95 * self.sd
        return self.mean - half_width, self.mean + half_width


def place(alert: Alert, axis: str) -> Mark | None:
    """Where an alert stands on a trajectory's axis, if it says."""
    if axis == "order":
        return Mark(alert.kind, alert.sequence, alert.since_sequence)
    if axis == "step":
        return None if alert.step is None else Mark(alert.kind, alert.step, None)
    at, since = (
        datetime.fromisoformat(text).timestamp() if text else None for text in (alert.time, alert.since)
    )
    return None if at is None else Mark(alert.kind, at, since)


def marks_of(alerts: Sequence[Alert], axis: str) -> list[Mark]:
    return [mark for alert in alerts[:MAX_MARKS] if (mark := place(alert, axis))]


def with_bars(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds `low_at`, `mean_at` and `high_at`: percentages of the range that holds every interval."""
    start = pl.col("low").min()
    end = pl.col("high").max()
    shares = ((pl.col("low", "mean", "high") - start) / (end - start) * 100).fill_nan(50).round(1)
    return rows.with_columns(shares.name.suffix("_at"))


def distribution_plot(abilities: Floats) -> Markup:
    counts, edges = np.histogram(abilities, bins=min(60, max(10, round(2 * len(abilities) ** 0.4))))
    drawing = Drawing((10.6, 2.1), around(edges), (0, 1.05 * counts.max()))
    gap = (edges[-1] - edges[0]) / 1600
    for count, start, end in zip(counts, edges, edges[1:], strict=False):
        drawing.band([start + gap, end - gap], 0, count, BLUE, 0.75)
    drawing.line(np.median(abilities), drawing.y, INK, dashes="3 2")
    return drawing.svg(partial(value_ticks, most=12), count_ticks, "latest ability (logits)")


def trajectory_plot(
    time: Floats,
    mean: Floats,
    sd: Floats,
    *,
    axis: str,
    marks: Sequence[Mark] = (),
    limits: Limits | None = None,
    forecast: Floats | None = None,
    size: tuple[float, float] = (3.5, 2.1),
) -> Markup:
    """The mean with its 95% band, in time order. `axis` is "time" (Unix seconds), "step" or "order".

    The rows of `forecast` are a further time, mean and sd, which are drawn dashed.
    """
    past = Curve(time, mean, sd, BLUE, marks)
    ahead = [] if forecast is None else [Curve(forecast[0], forecast[1], forecast[2], BLUE, ())]
    drawing = Drawing(size, _span_of([past, *ahead], axis), limits or _range_of([past, *ahead]))
    _draw(drawing, past)
    for curve in ahead:
        drawing.band(curve.time, *curve.bounds, BLUE, 0.07)
        drawing.line(curve.time, curve.mean, BLUE, 1.4, dashes="5.6 4.2")
    for kind, at, since in marks:
        colour = ALERT_COLOURS[kind]
        if since is not None:
            drawing.band([since, at], *drawing.y, colour, 0.09)
        drawing.line(at, drawing.y, colour)
        drawing.marks(at, drawing.y[1], _ALERT_MARKERS[kind], colour)
    return _along(drawing, axis)


def curves_plot(
    curves: Sequence[Curve],
    *,
    axis: str,
    span: Floats,
    least_range: float,
    size: tuple[float, float] = (3.5, 2.7),
) -> Markup:
    """Several parties in one frame. An alert is a mark on its party's line, dotted back to its onset.

    The frame covers the times in `span`, and at least `least_range`, lest noise look like a change.
    """
    drawing = Drawing(size, _span_of(curves, axis, *span), _range_of(curves, least_range))
    for curve in curves:
        _draw(drawing, curve)
    for curve in curves:
        for kind, at, since in curve.marks:
            level = np.interp(at, curve.time, curve.mean)
            drawing.line([at if since is None else since, at], level, ALERT_COLOURS[kind], dashes="1 1.7")
            drawing.marks(at, level, _ALERT_MARKERS[kind], ALERT_COLOURS[kind], edge="white")
    return _along(drawing, axis)


def _span_of(curves: Sequence[Curve], axis: str, *others: float) -> Limits:
    marked = [at for curve in curves for _, *places in curve.marks for at in places if at is not None]
    times = np.concatenate([*(curve.time for curve in curves), marked, others])
    if axis == "time":
        return around(times, least=4.0 if np.ptp(times) else 2.2 * DAY)
    return around(times, least=0.0 if np.ptp(times) >= 1 else 2.2)


def _range_of(curves: Sequence[Curve], least: float = 0.0) -> Limits:
    return around(*(curve.bounds for curve in curves), least=least)


def _draw(drawing: Drawing, curve: Curve) -> None:
    kept = _outline(curve.mean)
    time, mean, low, high = (each[kept] for each in (curve.time, curve.mean, *curve.bounds))
    if time[0] == time[-1]:  # the band of a single moment is a bar
        bar = time[0] + np.ptp(drawing.x) * np.array([-0.02, 0.02])
        drawing.band(bar, low.min(), high.max(), curve.colour, 0.2)
    elif curve.sd is not None:
        drawing.band(time, low, high, curve.colour, 0.16)
    drawing.line(time, mean, curve.colour, 1.6)
    if len(set(time)) <= 12:
        drawing.marks(time, mean, DOT, curve.colour)


def _outline(values: Floats) -> NDArray[np.intp]:
    """At most `MAX_POINTS` positions: both ends, and each segment's extremes, so that no dip is lost."""
    positions = np.arange(len(values))
    if len(values) <= MAX_POINTS:
        return positions
    segments = np.array_split(positions, MAX_POINTS // 2 - 1)
    extremes = [part[pick(values[part])] for part in segments for pick in (np.argmin, np.argmax)]
    return np.unique([0, *extremes, len(values) - 1])


def _along(drawing: Drawing, axis: str) -> Markup:
    label = {"time": "time (UTC)", "step": "step", "order": "response"}[axis]
    return drawing.svg(time_ticks if axis == "time" else count_ticks, value_ticks, label)
