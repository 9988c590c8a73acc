"""realism.html: generated subjects beside real ones that the generator has not seen."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from ogive.analysis.simulate.synthetic import Synthetic
from ogive.models.compiled import Array
from ogive.models.synthetic import SampleStatistics
from ogive.reports.plotting.charts import axes, inline
from ogive.reports.plotting.plots import BLUE, INK, OTHERS_COLOURS

from .page import write_page

_STATISTICS = {
    "scores": ("score distribution", "Kolmogorov-Smirnov"),
    "item_means": ("item means", "root mean square"),
    "item_correlations": ("item correlations", "root mean square"),
    "learning_curve": ("learning curve", "root mean square"),
    "streaks": ("streaks", "total variation"),
    "classifier": ("a classifier", "AUC; 0.5 is chance"),
}
_SAMPLES = {"generated": OTHERS_COLOURS[1], "real, fitted": BLUE, "real, held out": INK}
_MAX_DOTS = 400


class RealismRow(NamedTuple):
    label: str
    measure: str
    generated: str
    real: str


def rows_of(made: Synthetic) -> list[RealismRow]:
    return [
        RealismRow(*_STATISTICS[name], *("-" if np.isnan(gap) else f"{gap:.3f}" for gap in gaps))
        for name, *gaps in made.table().iter_rows()
    ]


def summary_of(made: Synthetic, kind: str) -> list[str]:
    fitted = len(made.fitted.scores)
    held_out = len(made.held_out.scores)
    auc = made.gaps.classifier
    chance_sd = np.sqrt((1 / fitted + 1 / held_out) / 12)
    verdict = "can" if auc > 0.5 + 2.5 * chance_sd else "cannot"
    return [
        f"{made.responses['subject'].n_unique():,} {kind} subjects with {len(made.responses):,} responses,"
        f" from a fit to {fitted:,} real subjects",
        f"a classifier {verdict} tell generated subjects from {held_out:,} held-out real ones",
        *made.notes,
    ]


def write_realism(path: Path, made: Synthetic, kind: str) -> None:
    drawings: dict[str, Callable[[Axes, SampleStatistics, str], None]] = {
        "Share of subjects up to a score": _draw_scores,
        "Mean score along the way": _draw_curve,
        "Share of answers in streaks": _draw_streaks,
    }
    plots = {title: _overlaid(made, draw) for title, draw in drawings.items()}
    for title, name in ("Item means", "item_means"), ("Correlations between items", "correlations"):
        plots[title] = _against_held_out(*(getattr(each, name) for each in _statistics_of(made)))
    write_page(
        path,
        "realism.html",
        title="Generated subjects beside real ones",
        summary=summary_of(made, kind),
        rows=rows_of(made),
        samples=_SAMPLES,
        plots=plots,
    )


def _statistics_of(made: Synthetic) -> tuple[SampleStatistics, SampleStatistics, SampleStatistics]:
    return made.generated, made.fitted, made.held_out


def _overlaid(made: Synthetic, draw: Callable[[Axes, SampleStatistics, str], None]) -> Markup:
    with axes(3.5, 2.6) as plot:
        for statistics, colour in reversed(list(zip(_statistics_of(made), _SAMPLES.values(), strict=True))):
            draw(plot, statistics, colour)
        return inline(plot)


def _draw_scores(plot: Axes, statistics: SampleStatistics, colour: str) -> None:
    shares = np.linspace(0, 1, 201)
    plot.plot(np.quantile(statistics.scores, shares), shares, color=colour, linewidth=1.4)
    plot.set_xlabel("a subject's mean score")


def _draw_curve(plot: Axes, statistics: SampleStatistics, colour: str) -> None:
    plot.semilogx(
        statistics.stages + 1, statistics.curve, color=colour, linewidth=1.4, marker="o", markersize=3
    )
    plot.xaxis.set_major_formatter("{x:g}")
    plot.xaxis.set_minor_formatter("")
    plot.set(xlabel="from this answer on", ylim=(0, 1))


def _draw_streaks(plot: Axes, statistics: SampleStatistics, colour: str) -> None:
    longest = statistics.streaks.shape[1]
    for sign, shares in zip((-1, 1), statistics.streaks, strict=True):
        plot.plot(sign * np.arange(1, longest + 1), shares, color=colour, linewidth=1.4)
    plot.set_xticks([-longest, -5, 5, longest], [f"{longest}+", "5 wrong", "5 right", f"{longest}+"])
    plot.set_xlabel("in a row")


def _against_held_out(generated: Array, fitted: Array, held_out: Array) -> Markup:
    rows = np.flatnonzero(np.isfinite(generated + fitted + held_out))
    rows = rows[:: len(rows) // _MAX_DOTS + 1]
    with axes(3.5, 2.6) as plot:
        for values, sample in (fitted, "real, fitted"), (generated, "generated"):
            plot.plot(
                held_out[rows], values[rows], "o", color=_SAMPLES[sample], markersize=3, alpha=0.6, mew=0
            )
        plot.axline((0.2, 0.2), slope=1, color=INK, linewidth=0.8)
        plot.set_xlabel("among the held-out subjects")
        return inline(plot)
