"""simulation.html: each method's error by step, and the paths of some subjects' estimate sets."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from ogive.analysis.simulate.methods import Outcome
from ogive.analysis.simulate.study import Study
from ogive.models.compiled import Array
from ogive.models.study import interval
from ogive.reports.plotting.charts import axes, inline
from ogive.reports.plotting.plots import BLUE, INK

from .page import write_page


class LineStyle(NamedTuple):
    label: str
    colour: str
    dashes: str = "solid"


_ESTIMATORS = {
    "rat": LineStyle("RAT over the log posterior", BLUE),
    "paper": LineStyle("RAT in the paper's form", "#c2362b"),
    "ml": LineStyle("maximum likelihood", "#d98a00", "dashed"),
    "eap": LineStyle("posterior mean", "#3aa6c9", "dashed"),
    "bagging": LineStyle("Bagging", "#8a4fb3"),
    "adaboost": LineStyle("AdaBoost", "#7a6a55", "dashed"),
    "live": LineStyle("the live engine", "#1c7c4a", "dotted"),
}
_SELECTORS = {
    "random": "Random",
    "fisher": "Fisher",
    "kl": "Kullback-Leibler",
    "maat": "MAAT",
    "bobcat": "BOBCAT",
}
_FIGURES = {
    "mse": "Mean squared error",
    "acc": "Accuracy on the meta set",
    "auc": "AUC on the meta set",
    "accuracy_term": "Accuracy term",
    "diversity_term": "Diversity term",
}
_SHOWN_QUANTILES = (0.1, 0.5, 0.9)


def write_simulation(path: Path, study: Study, outcomes: Sequence[Outcome], summary: Sequence[str]) -> None:
    selectors = list(dict.fromkeys(outcome.method.selector for outcome in outcomes))
    plotted = ["mse"] if study.true_theta is not None else ["acc", "auc"]
    first = [outcome for outcome in outcomes if outcome.method.selector == selectors[0]]
    with_sets = [outcome for outcome in first if outcome.tests.path.members.shape[2] > 1] or first
    write_page(
        path,
        "simulation.html",
        title="Adaptive tests compared",
        summary=summary,
        length=study.length,
        dimensions=study.model.dimensions,
        is_simulated=study.true_theta is not None,
        styles=_ESTIMATORS,
        selectors=_SELECTORS,
        figures=_FIGURES,
        legend=[outcome.method.estimator for outcome in first],
        curves=[
            (
                figure,
                selector,
                _curves_plot(outcomes, selector, figure, is_alone=len(selectors) * len(plotted) == 1),
            )
            for figure in plotted
            for selector in selectors
        ],
        finals=[
            (outcome.method, {name: interval(values[:, -1]) for name, values in outcome.figures.items()})
            for outcome in outcomes
        ],
        paths=[
            (
                outcome.method,
                [_path_plot(outcome, subject, study.true_theta) for subject in _shown(study, first[0])],
            )
            for outcome in with_sets
        ],
    )


def _shown(study: Study, outcome: Outcome) -> list[int]:
    """A weak, a middling and a strong subject."""
    theta = outcome.tests.path.mean[-1] if study.true_theta is None else study.true_theta
    ranked = np.argsort(theta.sum(axis=1))
    return [int(ranked[int(share * len(ranked))]) for share in _SHOWN_QUANTILES]


def _curves_plot(outcomes: Sequence[Outcome], selector: str, figure: str, *, is_alone: bool) -> Markup:
    """One selector's panel. All panels of a figure share their scale."""
    with axes(10.6 if is_alone else 5.2, 3.3) as plot:
        for outcome in outcomes:
            value, low, high = interval(outcome.figures[figure])
            steps = outcome.steps
            plot.update_datalim(np.column_stack([[*steps, *steps], [*low, *high]]))
            if outcome.method.selector == selector:
                _, colour, dashes = _ESTIMATORS[outcome.method.estimator]
                plot.fill_between(steps, low, high, color=colour, alpha=0.1, linewidth=0)
                plot.plot(steps, value, color=colour, linestyle=dashes, marker="o" if len(steps) == 1 else "")
        if figure == "mse":
            plot.set_yscale("log")
            plot.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            plot.yaxis.set_minor_locator(NullLocator())
            plot.yaxis.set_major_formatter("{x:.3g}")
        _label_steps(plot)
        return inline(plot)


def _path_plot(outcome: Outcome, subject: int, truth: Array | None) -> Markup:
    members = outcome.tests.path.members[:, subject]
    mean = outcome.tests.path.mean[:, subject]
    colour = _ESTIMATORS[outcome.method.estimator].colour
    length, size, dimensions = members.shape
    steps = np.arange(1, length + 1)
    is_right = outcome.tests.answers.scores[subject] > 0
    with axes(3.5, 2.4) as plot:
        if dimensions == 1:
            cloud = (np.repeat(steps, size), members.ravel())
            line = (steps, mean[:, 0])
            _label_steps(plot)
            if truth is not None:
                plot.axhline(truth[subject, 0], color=INK, linewidth=1, linestyle=(0, (3, 2)))
        else:
            across, up = np.sort(np.argsort(-np.abs(mean).sum(axis=0))[:2])
            cloud = (members[..., across], members[..., up])
            line = (mean[:, across], mean[:, up])
            plot.set_xlabel(f"dimension {across + 1} across, {up + 1} up")
            plot.plot(line[0][-1], line[1][-1], "s", color=colour, markersize=8, fillstyle="none")
            if truth is not None:
                plot.plot(*truth[subject, [across, up]], "*", color=INK, markersize=10, zorder=4)
        plot.scatter(*cloud, s=14, color=colour, alpha=0.22, linewidths=0)
        plot.plot(*line, color=colour, linewidth=1.2)
        plot.scatter(*line, s=12, edgecolors=colour, c=np.where(is_right, colour, "white"), zorder=3)
        plot.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        return inline(plot)


def _label_steps(plot: Axes) -> None:
    plot.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    plot.set_xlabel("step")
