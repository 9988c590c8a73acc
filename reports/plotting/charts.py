"""Matplotlib's axes in the style of the pages, for figures that `plots` does not have.

No user's text enters a figure.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from .drawing import MARGINS, POINTS_PER_INCH
from .plots import GRID, MUTED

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


@contextmanager
def axes(width: float, height: float) -> Iterator[Axes]:
    """Axes in the house style, sized in inches. Call `inline` before the block ends."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # Margins are fixed, because a layout engine would double the time of a small figure.
        left, bottom, right, top = (points / POINTS_PER_INCH for points in MARGINS)
        box = left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + top) / height
        yield Figure(figsize=(width, height), frameon=False).add_axes(box)


def inline(plot: Axes) -> Markup:
    figure = cast(Figure, plot.figure)
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    FigureCanvasSVG(figure).print_svg(text := io.StringIO(), metadata=metadata)  # type: ignore[no-untyped-call]
    svg = text.getvalue()
    # page.css has the one rule of this style sheet, which a strict content security policy would refuse.
    return Markup(re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], count=1, flags=re.DOTALL))
