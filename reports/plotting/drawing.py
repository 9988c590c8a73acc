"""Lines, bands and marks in a frame, as SVG.

A page may hold dozens of small plots, and Matplotlib would take longer over them than the measuring does.
"""

from collections.abc import Callable

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from .ticks import Ticks

Limits = tuple[float, float]
Ticker = Callable[[float, float], Ticks]

POINTS_PER_INCH = 72
MARGINS = 32.4, 32.4, 14.4, 7.2  # left, bottom, right and top, in points
# Outlines, drawn from a mark's centre.
DOT = "m-2.2 0a2.2 2.2 0 1 0 4.4 0a2.2 2.2 0 1 0 -4.4 0"
DOWN = "m-4 -4h8l-4 8z"
UP = "m-4 4h8l-4 -8z"
DIAMOND = "m0 -5l5 5l-5 5l-5 -5z"


def around(*values: ArrayLike, least: float = 0.0) -> Limits:
    """Limits that hold the finite values with a margin, and are at least `least` apart."""
    every = np.concatenate([np.ravel(each) for each in values])
    finite = every[np.isfinite(every)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    half_width = max(0.55 * (high - low), least / 2) or 1.0
    return (low + high) / 2 - half_width, (low + high) / 2 + half_width


class Drawing:
    """Its size is in inches. Shapes are given in the data's units, and later ones lie on top."""

    def __init__(self, size: tuple[float, float], x: Limits, y: Limits) -> None:
        self.x = x
        self.y = y
        self._width, self._height = (inches * POINTS_PER_INCH for inches in size)
        left, bottom, right, top = MARGINS
        self._across = (left, self._width - right)
        self._up = (self._height - bottom, top)
        self._shapes: list[str] = []

    def line(self, x: ArrayLike, y: ArrayLike, colour: str, width: float = 1, dashes: str = "none") -> None:
        style = f"fill:none;stroke:{colour};stroke-width:{width};stroke-dasharray:{dashes}"
        self._add("M" + " ".join(self._points(x, y)), style)

    def band(self, x: ArrayLike, low: ArrayLike, high: ArrayLike, colour: str, opacity: float) -> None:
        outline = self._points(x, low) + self._points(x, high)[::-1]
        self._add(f"M{' '.join(outline)}z", f"fill:{colour};fill-opacity:{opacity}")

    def marks(self, x: ArrayLike, y: ArrayLike, outline: str, colour: str, edge: str = "none") -> None:
        self._add(
            "".join(f"M{point}{outline}" for point in self._points(x, y)), f"fill:{colour};stroke:{edge}"
        )

    def svg(self, x_ticks: Ticker, y_ticks: Ticker, label: str) -> Markup:
        """page.css styles the axes."""
        left, right = self._across
        bottom, _ = self._up
        along = x_ticks(*self.x)
        rules = [f"M{left} {bottom:.1f}H{right:.1f}"]
        texts = []

        def write(x: float, y: float, anchor: str, text: str) -> None:
            texts.append(
                Markup('<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>').format(x, y, anchor, text)
            )

        for value, text in y_ticks(*self.y).labels.items():
            y = np.interp(value, self.y, self._up)
            rules.append(f"M{left} {y:.1f}H{right:.1f}")
            write(left - 7, y + 3.3, "end", text)
        for value, text in along.labels.items():
            x = np.interp(value, self.x, self._across)
            rules.append(f"M{x:.1f} {bottom:.1f}v3.5")
            write(x, bottom + 14, "middle", text)
        if along.context:
            write(left, bottom + 27, "start", label)
            write(right, bottom + 27, "end", along.context)
        else:
            write((left + right) / 2, bottom + 27, "middle", label)
        return Markup(
            f'<svg class="plot" viewBox="0 0 {self._width:g} {self._height:g}">'
            f'<path class="rules" d="{"".join(rules)}"/>{"".join(texts + self._shapes)}</svg>'
        )

    def _points(self, x: ArrayLike, y: ArrayLike) -> list[str]:
        """What lies outside the frame moves to its edge."""
        x, y = np.broadcast_arrays(x, y)
        across = np.interp(x.ravel(), self.x, self._across)
        up = np.interp(y.ravel(), self.y, self._up)
        return [f"{a:.1f} {b:.1f}" for a, b in zip(across, up, strict=True) if a == a and b == b]

    def _add(self, path: str, style: str) -> None:
        self._shapes.append(f'<path d="{path}" style="{style}"/>')
