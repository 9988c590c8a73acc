"""The part of report.html on judges, tutors and pairs: who moved, and the leaderboard."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from ogive.reports.layout.templates import Overlay
from ogive.reports.plotting.plots import (
    OTHERS_COLOURS,
    SUBJECT_COLOURS,
    Curve,
    curves_plot,
    marks_of,
    with_bars,
)
from ogive.schema.outputs import Alert, Ranked

MAX_LISTED = 20  # judges and tutors
MAX_STANDINGS = 50
_SCORE_POINTS = 20
# For each `measure` of a judge or a tutor: its plot's title, and what up means.
TERMS = {
    "severity": ("Judges' severity", "logits; higher is harsher"),
    "position_bias": ("Judges' position bias", "logits in favour of the first of a pair"),
    "help": ("Tutors' help", "logits on the item at hand"),
}

AlertsByParty = Mapping[tuple[str, str, str], list[Alert]]


class StandingsTable(NamedTuple):
    groups: list[list[dict[str, Any]]]
    group_count: int
    hidden: int


def overlays(parties: pl.DataFrame, points: pl.DataFrame, alerts: AlertsByParty) -> list[Overlay]:
    """Raw score, ability and each kind of term on one scale. `parties` come the most urgent first."""
    if not points["score"].count():
        return []
    scored = points.filter(pl.col("score").is_not_null()).cast({pl.Categorical: pl.String})
    axis = scored["axis"][0]
    terms = {measure: own for measure in TERMS if len(own := parties.filter(measure=measure))}
    subjects = parties.filter(role="subject")
    if len(followed := subjects.join(scored, ["role", "name"], how="semi", maintain_order="left")):
        subjects = followed
        raw = ("Raw score", "% of the maximum", followed, SUBJECT_COLOURS)
    else:  # tutors' students are not followed by name
        raw = "Raw score", "% of the maximum, by who helped", next(iter(terms.values())), OTHERS_COLOURS
        subjects = subjects.filter(pl.col("axis") == pl.col("axis").first())

    def overlay(title: str, unit: str, chosen: pl.DataFrame, colours: Sequence[str], is_raw: bool) -> Overlay:
        drawn = chosen.head(len(colours)).sort("name").to_dicts()
        own_axis = axis if is_raw else drawn[0]["axis"]
        curves = []
        for party, colour in zip(drawn, colours, strict=False):
            own = points.filter(role=party["role"], name=party["name"], measure=party["measure"])
            raised = alerts.get((party["scale"], party["role"], party["name"]), [])
            if is_raw:
                time, percent = _pooled_scores(own)
                curves.append(Curve(time, percent, None, colour, []))
            else:
                time, mean, sd = own.select("time", "mean", "sd").to_numpy().T
                curves.append(Curve(time, mean, sd, colour, marks_of(raised, own_axis)))
        if len(drawn) < len(chosen):
            unit += f"; {len(drawn)} of {len(chosen):,}"
        legend = [(party["name"], curve.colour) for party, curve in zip(drawn, curves, strict=True)]
        times = scored["time"] if own_axis == axis else pl.Series(curves[0].time)
        span = times.sort().gather([0, -1]).to_numpy()
        plot = curves_plot(curves, axis=own_axis, span=span, least_range=20 if is_raw else 1)
        return Overlay(title, unit, legend, plot)

    return [
        overlay(*raw, is_raw=True),
        overlay("Corrected ability", "logits", subjects, SUBJECT_COLOURS, is_raw=False),
        *(overlay(*TERMS[measure], own, OTHERS_COLOURS, is_raw=False) for measure, own in terms.items()),
    ]


def _pooled_scores(points: pl.DataFrame) -> Any:
    """Times and percentages. Recent points hold few responses, so all are pooled in bins of equal weight."""
    weight = pl.col("weight")
    number = ((weight.cum_sum() - weight / 2) / weight.sum() * _SCORE_POINTS).floor().alias("bin")
    means = (pl.col("time", "score") * weight).sum() / weight.sum()
    pooled = points.group_by(number, maintain_order=True).agg(means)
    return pooled.select("time", 100 * pl.col("score")).to_numpy().T


def standings(board: Sequence[Ranked]) -> StandingsTable | None:
    """Every group's leaders are listed before any group's tail."""
    if len(board) < 2:
        return None
    rows = pl.DataFrame(
        {"name": row.subject, "group": row.group + 1, "responses": row.responses}
        | {"rank": row.rank, "best_rank": row.best_rank, "worst_rank": row.worst_rank}
        | {"mean": row.ability.value, "low": row.ability.low, "high": row.ability.high}
        for row in sorted(board, key=lambda row: (row.rank, row.group, row.subject))[:MAX_STANDINGS]
    )
    groups = [with_bars(group).to_dicts() for group in rows.partition_by("group")]
    return StandingsTable(groups, len({row.group for row in board}), len(board) - len(rows))
