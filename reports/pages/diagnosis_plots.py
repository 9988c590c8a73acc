"""The figures of a diagnosis."""

from typing import Any

import numpy as np
import polars as pl
from markupsafe import Markup
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter
from scipy.optimize import brentq

from ogive.models.compiled import Array
from ogive.models.diagnostics.dimensions import Dimensions
from ogive.models.diagnostics.generalizability import GeneralizabilityStudy
from ogive.models.diagnostics.precision import Precision
from ogive.models.item_curve import logistic
from ogive.reports.plotting.charts import axes, inline
from ogive.reports.plotting.plots import ALERT_COLOURS, BLUE, INK, MUTED, SUBJECT_COLOURS

_RED = ALERT_COLOURS["regression"]
_HALF = (5.3, 2.8)
_THIRD = (3.5, 2.1)
_MOST_DOTS = 1500
_DOTS: dict[str, Any] = {"marker": "o", "linestyle": "", "alpha": 0.6, "markersize": 4, "markeredgewidth": 0}
_DASHED = (0, (3, 2))


def _sampled(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sample(min(len(rows), _MOST_DOTS), seed=0)


def items_plot(items: pl.DataFrame) -> Markup:
    with axes(*_HALF) as plot:
        for flagged, colour in (False, BLUE), (True, _RED):
            dots = _sampled(items.filter(pl.col("flags").is_not_null() == flagged))
            plot.plot(dots["mean"], dots["item_total"], color=colour, **_DOTS)
        plot.axhline(0, color=MUTED, linewidth=0.8)
        plot.set(xlim=(-0.02, 1.02), xlabel="mean score")
        plot.xaxis.set_major_formatter(PercentFormatter(1))
        return inline(plot)


def item_plot(theta: Array, score: Array, sound_slope: float) -> Markup:
    """Mean scores in bands of ability, beside the curve of a sound item with the same mean."""
    bands = np.array_split(np.argsort(theta), int(np.clip(len(theta) ** 0.4, 3, 10)))
    intercept = brentq(lambda d: logistic(sound_slope * theta + d).mean() - score.mean(), -100, 100)
    along = np.linspace(np.quantile(theta, 0.01), np.quantile(theta, 0.99), 40)
    with axes(*_THIRD) as plot:
        plot.plot(
            along, logistic(sound_slope * along + intercept), color=MUTED, linewidth=1, linestyle=_DASHED
        )
        means = ([values[band].mean() for band in bands] for values in (theta, score))
        plot.plot(*means, "o-", color=_RED, markersize=4, linewidth=1.4, clip_on=False)
        plot.set(ylim=(0, 1), yticks=[0, 0.5, 1], xlabel="ability")
        plot.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        plot.yaxis.set_major_formatter(PercentFormatter(1))
        return inline(plot)


def ranks_plot(subjects: pl.DataFrame) -> Markup:
    dots = _sampled(subjects.drop_nulls("rank"))
    with axes(*_HALF) as plot:
        plot.axline((1, 1), slope=1, color=MUTED, linewidth=0.8)
        plot.plot(dots["rank_with_flagged"], dots["rank"], color=BLUE, **_DOTS)
        for axis in plot.xaxis, plot.yaxis:
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
            axis.set_inverted(True)
        plot.set_xlabel("place with the flagged items")
        return inline(plot)


def information_plot(precision: Precision, theta: Array) -> Markup:
    with axes(*_HALF) as plot:
        counts, edges = np.histogram(theta, np.linspace(precision.theta[0], precision.theta[-1], 31))
        heights = counts / counts.max() * precision.information.max() / 2
        plot.stairs(heights, edges, fill=True, color=MUTED, alpha=0.25, linewidth=0)
        plot.plot(precision.theta, precision.information, color=BLUE, linewidth=1.8)
        plot.set(ylim=(0, None), xlabel="ability (standard deviations)")
        return inline(plot)


def error_plot(precision: Precision) -> Markup:
    error = 1 / np.sqrt(precision.information + 1e-12)
    with axes(*_HALF) as plot:
        plot.plot(precision.theta, error, color=BLUE, linewidth=1.8)
        plot.set(ylim=(0, min(error.max(), 6 * error.min()) * 1.05), xlabel="ability (standard deviations)")
        return inline(plot)


def scree_plot(dimensions: Dimensions) -> Markup:
    numbers = np.arange(len(dimensions.eigenvalues)) + 2
    with axes(*_HALF) as plot:
        colours = [BLUE if number <= dimensions.found else "#c9d7ed" for number in numbers]
        plot.bar(numbers, dimensions.eigenvalues, color=colours)
        plot.hlines(dimensions.by_chance, numbers - 0.45, numbers + 0.45, color=INK, linewidth=1.2)
        plot.set(xticks=numbers, xlabel="dimension")
        plot.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        plot.yaxis.set_major_formatter(lambda share, _: f"{share * 100:g}%")
        return inline(plot)


def decision_plot(study: GeneralizabilityStudy, wanted: float, designs: list[dict[str, float]]) -> Markup:
    """Reliability by the number of items, with a line for each design."""
    present = study.sizes["item"]
    items = np.geomspace(max(present / 100, 1), max(present * 10, study.needed("item", wanted) or 0), 50)
    with axes(*_HALF) as plot:
        for design, colour in zip(designs, SUBJECT_COLOURS, strict=False):
            reached = [study.reliability_with({**design, "item": count}) for count in items]
            plot.semilogx(items, reached, color=colour, linewidth=1.6)
        plot.axhline(wanted, color=INK, linewidth=1, linestyle=_DASHED)
        plot.plot(present, study.reliability_with({}), "o", color=INK, clip_on=False)
        plot.set(ylim=(0, 1), xlabel="items for each subject")
        plot.xaxis.set_major_formatter("{x:,.0f}")
        plot.xaxis.set_minor_formatter(NullFormatter())
        return inline(plot)
