"""The report of `ogive trace`: the ranking, calibration, and a few subjects as each model sees them."""

from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from ogive.analysis.tracing.preparation import CLOCK_UNITS, Axis
from ogive.analysis.tracing.ranking import Tracing
from ogive.models.compiled import Array
from ogive.models.tracing.metrics import reliability
from ogive.reports.plotting.charts import axes, inline
from ogive.reports.plotting.plots import BLUE, MUTED, trajectory_plot, with_bars

from .page import write_page

_EXAMPLES = (0.5, 0.75, 0.95)  # among the tested subjects, by the length of their histories
_PARAMETERS_SHOWN = 24
_MEANINGS = {
    "filter": "the service's own filter",
    "elo": "Elo, with steps that shrink",
    "growth": "Rasch with linear growth",
    "walk": "a random walk",
    "gp": "a Gaussian process",
    "changepoint": "level stretches and jumps",
    "gru": "a GRU on top of the filter",
    "bkt": "knowledge tracing",
    "bkt-forget": "knowledge tracing with forgetting",
}


def write_tracing(path: Path, found: Tracing, source: str) -> None:
    data = found.data
    names = found.ranking["model"].to_list()
    gaps = found.ranking.with_columns(low="log_loss_gap_low", mean="log_loss_gap", high="log_loss_gap_high")
    tested = slice(data.training, None)
    write_page(
        path,
        "trace.html",
        title=f"Trajectory models of {source}",
        found=found,
        meanings=_MEANINGS,
        unit=CLOCK_UNITS[data.axis],
        ranking=with_bars(gaps).to_dicts(),
        calibration={
            x: _calibration_plot(found.traces[x].expected[tested], data.log.score[tested]) for x in names
        },
        examples=[_example(found, rows) for rows in _example_rows(found)],
        parameters={name: list(found.models[name].parameters.items()) for name in names},
        parameters_shown=_PARAMETERS_SHOWN,
    )


def _calibration_plot(expected: Array, score: Array) -> Markup:
    bins = reliability(expected, score)
    with axes(2.6, 2.4) as plot:
        plot.plot([0, 1], [0, 1], color=MUTED, linewidth=0.8, linestyle=(0, (3, 2)))
        plot.plot(bins.expected, bins.score, color=BLUE, linewidth=1)
        plot.scatter(bins.expected, bins.score, 4 + 200 * bins.responses / len(score), BLUE, linewidths=0)
        plot.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], xlabel="predicted")
        return inline(plot)


def _example_rows(found: Tracing) -> list[Array]:
    """Subjects whose clock never moves have no trajectory, and are shown only if there are no others."""
    log = found.data.log
    subject = log.subject[found.data.training :]
    clock = log.clock[found.data.training :]
    tested = np.unique(subject[clock > 0] if clock.any() else subject)
    by_length = tested[np.argsort(np.bincount(log.subject)[tested], kind="stable")]
    chosen = dict.fromkeys(by_length[int(share * len(tested))] for share in _EXAMPLES)
    return [np.flatnonzero(log.subject == each) for each in chosen]


def _example(found: Tracing, rows: Array) -> dict[str, Any]:
    """One subject under each model, on one scale. A checkpoint's responses are drawn as their mean.

    Others are drawn in order, since the calendar would squeeze each sitting into a vertical line.
    """
    data = found.data
    axis: Axis = "step" if data.axis == "step" else "order"
    position = data.table["position"].to_numpy()[rows] if axis == "step" else np.arange(1.0, len(rows) + 1)
    moments, moment, counts = np.unique(position, return_inverse=True, return_counts=True)

    def by_moment(values: Array | None) -> Array:
        return np.zeros(len(moments)) if values is None else np.bincount(moment, values[rows]) / counts

    means = {name: by_moment(found.traces[name].ability) for name in found.ranking["model"]}
    limits = min(map(np.min, means.values())) - 0.5, max(map(np.max, means.values())) + 0.5
    plots = {
        name: trajectory_plot(moments, mean, by_moment(found.traces[name].sd), axis=axis, limits=limits)
        for name, mean in means.items()
    }
    name = data.table["subject"][int(rows[0])]
    score = data.log.score[rows].mean()
    return {"name": name, "responses": len(rows), "score": score, "plots": plots}
