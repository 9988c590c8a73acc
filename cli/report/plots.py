"""Figures as inline SVG.

No user's text enters a figure. Names stand beside it in the page, where they are escaped and where the
browser has fonts for every script.
"""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import NDArray

Floats = NDArray[np.float64]

Z95 = 1.959964
MAX_POINTS = 300
INK, MUTED, GRID, BLUE = "#1c2430", "#5d6878", "#e6e9ee", "#2760b8"
ALERT_COLOURS = {"regression": "#c2362b", "improvement": "#1c7c4a", "drift": "#a86400"}

_ALERT_MARKERS = {"regression": "v", "improvement": "^", "drift": "D"}
_SECONDS_A_DAY = 86_400  # Matplotlib counts days from 1970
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
    return Markup(svg[svg.index("<svg") :])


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
) -> Markup:
    """The mean with its 95% band, in time order. `axis` is "time" (Unix seconds), "step" or "order"."""
    unit = _SECONDS_A_DAY if axis == "time" else 1
    kept = _outline(mean)
    x, mean, reach = time[kept] / unit, mean[kept], Z95 * sd[kept]
    with axes(3.5, 2.1) as plot:
        if x[0] == x[-1]:
            plot.vlines(x, mean - reach, mean + reach, color=BLUE, alpha=0.2, linewidth=8)
            plot.update_datalim([(x[0] - 1, mean[0]), (x[0] + 1, mean[0])])
        plot.fill_between(x, mean - reach, mean + reach, color=BLUE, alpha=0.16, linewidth=0)
        few = len(np.unique(x)) <= 12
        plot.plot(x, mean, color=BLUE, linewidth=1.6, marker="o" if few else "", markersize=3.5)
        for kind, at, since in marks:
            colour = ALERT_COLOURS[kind]
            if since is not None:
                plot.axvspan(since / unit, at / unit, color=colour, alpha=0.09, linewidth=0)
            marker = _ALERT_MARKERS[kind]
            plot.axvline(at / unit, color=colour, linewidth=1, marker=marker, markevery=[1], clip_on=False)
        if limits:
            plot.set_ylim(*limits)
        plot.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        _label_axis(plot, axis)
        return inline(plot)


def _outline(values: Floats) -> NDArray[np.intp]:
    """At most `MAX_POINTS` positions: both ends, and each stretch's extremes, so that no dip is lost."""
    positions = np.arange(len(values))
    if len(values) <= MAX_POINTS:
        return positions
    stretches = np.array_split(positions, MAX_POINTS // 2 - 1)
    extremes = [part[pick(values[part])] for part in stretches for pick in (np.argmin, np.argmax)]
    return np.unique([0, *extremes, len(values) - 1])


def _label_axis(plot: Axes, axis: str) -> None:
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
