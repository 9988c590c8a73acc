"""The report of `ogive trace`: the ranking, calibration, and a few subjects as each model sees them."""

from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from ...models.compiled import Array
from ...models.tracing.merit import reliability
from ...streams.pages.plots import BLUE, MUTED, axes, inline, trajectory_plot, with_bars
from ...streams.tracing import Tracing
from ...streams.tracing.preparation import CLOCK_UNITS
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
    data, names = found.data, found.ranking["model"].to_list()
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
    subject = found.data.log.subject
    tested = np.unique(subject[found.data.training :])
    by_length = tested[np.argsort(np.bincount(subject)[tested], kind="stable")]
    chosen = dict.fromkeys(by_length[int(share * len(tested))] for share in _EXAMPLES)
    return [np.flatnonzero(subject == each) for each in chosen]


def _example(found: Tracing, rows: Array) -> dict[str, Any]:
    """One subject under each model, on one scale. Of several responses at one moment, the last is drawn."""
    data = found.data
    position = data.table["position"].to_numpy()[rows]
    is_last = np.diff(position, append=np.inf) > 0
    drawn, traces = rows[is_last], {name: found.traces[name] for name in found.ranking["model"]}
    abilities = np.array([trace.ability[drawn] for trace in traces.values()])
    limits = float(abilities.min()) - 0.5, float(abilities.max()) + 0.5
    plots = {
        name: trajectory_plot(
            position[is_last],
            trace.ability[drawn],
            np.zeros(len(drawn)) if trace.sd is None else trace.sd[drawn],
            axis=data.axis,
            limits=limits,
        )
        for name, trace in traces.items()
    }
    name, score = data.table["subject"][int(rows[0])], data.log.score[rows].mean()
    return {"name": name, "responses": len(rows), "score": score, "plots": plots}
