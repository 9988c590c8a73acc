"""Figures as inline SVG.

No user's text enters a figure. Names stand beside it in the page, where they are escaped and where the
browser has fonts for every script.
"""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple, cast

import matplotlib
import numpy as np
import polars as pl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import NDArray

from ...models.dynamics.prior import DAY
from ...models.likelihood import Z95
from ..outputs import Alert

Floats = NDArray[np.float64]

MAX_POINTS = 300
MAX_MARKS = 10
INK, MUTED, GRID, BLUE = "#1c2430", "#5d6878", "#e6e9ee", "#2760b8"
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

_ALERT_MARKERS = {"regression": "v", "improvement": "^", "drift": "D"}
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ogive",
    "font.size": 9,
    "text.color": MUTED,
    "axes.edgecolor": GRID,
    "axes.labelcolor": MUTED,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": GRID,
    "xtick.color": GRID,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "ytick.left": False,
}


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
    start, end = pl.col("low").min(), pl.col("high").max()
    shares = ((pl.col("low", "mean", "high") - start) / (end - start) * 100).fill_nan(50).round(1)
    return rows.with_columns(shares.name.suffix("_at"))


@contextmanager
def axes(width: float, height: float) -> Iterator[Axes]:
    """Axes in the house style, sized in inches. Call `inline` before the block ends."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # Margins are fixed, because a layout engine would double the time of a small figure.
        left, bottom, right, top = 0.45, 0.45, 0.2, 0.1
        box = left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + top) / height
        yield Figure(figsize=(width, height), frameon=False).add_axes(box)


def inline(plot: Axes) -> Markup:
    figure = cast(Figure, plot.figure)
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    FigureCanvasSVG(figure).print_svg(text := io.StringIO(), metadata=metadata)  # type: ignore[no-untyped-call]
    svg = text.getvalue()
    # page.css has the one rule of this style sheet, which a strict content security policy would refuse.
    return Markup(re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], count=1, flags=re.DOTALL))


def distribution_plot(abilities: Floats) -> Markup:
    with axes(10.6, 2.1) as plot:
        counts, edges = np.histogram(abilities, bins=min(60, max(10, round(2 * len(abilities) ** 0.4))))
        plot.stairs(counts, edges, fill=True, color=BLUE, alpha=0.75, linewidth=0)
        plot.vlines(edges[1:-1], 0, np.minimum(counts[:-1], counts[1:]), color="white", linewidth=0.8)
        plot.axvline(float(np.median(abilities)), color=INK, linewidth=1, linestyle=(0, (3, 2)))
        plot.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        plot.yaxis.set_major_formatter(EngFormatter(sep=""))
        plot.set_xlabel("latest ability (logits)")
        return inline(plot)


def trajectory_plot(
    time: Floats,
    mean: Floats,
    sd: Floats,
    *,
    axis: str,
    marks: Sequence[Mark] = (),
    limits: tuple[float, float] | None = None,
    forecast: Floats | None = None,
    size: tuple[float, float] = (3.5, 2.1),
) -> Markup:
    """The mean with its 95% band, in time order. `axis` is "time" (Unix seconds), "step" or "order".

    The rows of `forecast` are a further time, mean and sd, which are drawn dashed.
    """
    unit = _unit_of(axis)
    with axes(*size) as plot:
        _draw(plot, Curve(time, mean, sd, BLUE, marks), unit)
        if forecast is not None:
            ahead, centre, reach = forecast[0] / unit, forecast[1], Z95 * forecast[2]
            plot.fill_between(ahead, centre - reach, centre + reach, color=BLUE, alpha=0.07, linewidth=0)
            plot.plot(ahead, centre, color=BLUE, linewidth=1.4, linestyle=(0, (4, 3)))
        for kind, at, since in marks:
            colour = ALERT_COLOURS[kind]
            if since is not None:
                plot.axvspan(since / unit, at / unit, color=colour, alpha=0.09, linewidth=0)
            marker = _ALERT_MARKERS[kind]
            plot.axvline(at / unit, color=colour, linewidth=1, marker=marker, markevery=[1], clip_on=False)
        if limits:
            plot.set_ylim(*limits)
        _label_axes(plot, axis)
        return inline(plot)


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
    unit = _unit_of(axis)
    with axes(*size) as plot:
        for curve in curves:
            _draw(plot, curve, unit)
            for kind, at, since in curve.marks:
                x = np.array([at if since is None else since, at]) / unit
                y = float(np.interp(at, curve.time, curve.mean))
                plot.plot(x, [y, y], color=ALERT_COLOURS[kind], linewidth=1, linestyle=":")
                style: dict[str, Any] = {"markersize": 8, "markeredgecolor": "white", "zorder": 3}
                plot.plot(x[1], y, _ALERT_MARKERS[kind], color=ALERT_COLOURS[kind], **style)
        plot.update_datalim([(at / unit, curves[0].mean[0]) for at in span])
        plot.autoscale_view()
        low, high = plot.get_ylim()
        spare = max(least_range - (high - low), 0) / 2
        plot.set_ylim(low - spare, high + spare)
        _label_axes(plot, axis)
        return inline(plot)


def _unit_of(axis: str) -> float:
    """Matplotlib counts time in days from 1970."""
    return DAY if axis == "time" else 1.0


def _draw(plot: Axes, curve: Curve, unit: float) -> None:
    kept, colour = _outline(curve.mean), curve.colour
    x, mean = curve.time[kept] / unit, curve.mean[kept]
    reach = 0 if curve.sd is None else Z95 * curve.sd[kept]
    if x[0] == x[-1]:
        plot.vlines(x, mean - reach, mean + reach, color=colour, alpha=0.2, linewidth=8)
        plot.update_datalim([(x[0] - 1, mean[0]), (x[0] + 1, mean[0])])
    plot.fill_between(x, mean - reach, mean + reach, color=colour, alpha=0.16, linewidth=0)
    few = len(np.unique(x)) <= 12
    plot.plot(x, mean, color=colour, linewidth=1.6, marker="o" if few else "", markersize=3.5)


def _outline(values: Floats) -> NDArray[np.intp]:
    """At most `MAX_POINTS` positions: both ends, and each stretch's extremes, so that no dip is lost."""
    positions = np.arange(len(values))
    if len(values) <= MAX_POINTS:
        return positions
    stretches = np.array_split(positions, MAX_POINTS // 2 - 1)
    extremes = [part[pick(values[part])] for part in stretches for pick in (np.argmin, np.argmax)]
    return np.unique([0, *extremes, len(values) - 1])


def _label_axes(plot: Axes, axis: str) -> None:
    plot.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    if axis == "time":
        # With a narrower range of tick counts, some spans have no interval that fits.
        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        plot.xaxis.set_major_locator(locator)
        plot.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        plot.set_xlabel("time (UTC)", loc="left")  # the date stands at the right
    else:
        plot.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
        plot.xaxis.set_major_formatter(EngFormatter(sep=""))
        plot.set_xlabel("step" if axis == "step" else "response")
