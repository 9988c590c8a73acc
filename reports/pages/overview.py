"""report.html: what happened, the alerts, and each scale's abilities."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from markupsafe import Markup

from ogive.models.likelihood import Z95
from ogive.reports.layout.templates import Overlay
from ogive.reports.plotting.plots import (
    ALERT_COLOURS,
    distribution_plot,
    marks_of,
    trajectory_plot,
    with_bars,
)
from ogive.schema.events import Rejection
from ogive.schema.outputs import Alert, JudgeSummary, Ranked

from .coupled import MAX_LISTED, StandingsTable, overlays, standings
from .page import write_page

MAX_ALERTS = 50
MAX_SCALES_LISTED = 50
MAX_SCALES_DRAWN = 6
MAX_PLOTS = 18
MAX_PLOTS_PER_SCALE = 12
MAX_RANKED = 20  # up to this many subjects are listed by name, in place of a histogram

_PARTY = ["scale", "role", "name"]
_SEVERITIES = ("critical", "warning", "info")
_UNCOUPLED = {
    "measure": pl.lit("ability"),
    "version": pl.lit(None, pl.String),
    "score": pl.lit(None, pl.Float64),
}

PartyKey = tuple[str, str, str]


@dataclass(frozen=True)
class PredictionAccuracy:
    """How well right or wrong answers were predicted before they were seen."""

    auc: float | None  # None where all answers were alike
    log_loss: float


@dataclass(frozen=True, kw_only=True)
class Summary:
    responses: int  # those that were scored
    subjects: int
    items: int
    errors: int = 0
    duplicates: int = 0
    rejected: Mapping[str, int] = field(default_factory=dict)  # by cause
    first_rejections: Sequence[Rejection] = ()  # a few are shown, with their place
    accuracy: Mapping[str, PredictionAccuracy] = field(default_factory=dict)  # by scale
    responses_by_scale: Mapping[str, int] = field(default_factory=dict)  # else the sum over its subjects
    leaderboards: Mapping[str, Sequence[Ranked]] = field(default_factory=dict)  # by scale
    judges: Mapping[str, Sequence[JudgeSummary]] = field(default_factory=dict)  # by scale


class _Card(NamedTuple):
    party: dict[str, Any]
    alerts: list[Alert]
    plot: Markup


class _Section(NamedTuple):
    scale: str
    subjects: int
    quantiles: list[float]  # 10%, 50% and 90%
    ranking: list[dict[str, Any]]
    distribution: Markup | None
    cards: list[_Card]
    overlays: list[Overlay]
    standings: StandingsTable | None
    others: list[dict[str, Any]]  # judges and tutors
    other_count: int
    judges: list[JudgeSummary]


def write_report(
    path: str | Path, *, title: str, trajectories: pl.DataFrame, alerts: Iterable[Alert], summary: Summary
) -> None:
    """Writes one HTML file that needs no network and no script.

    `trajectories` has `scale`, `role`, `name`, `time`, `axis`, `mean`, `sd` and `responses`, with each
    party's rows in time order. Jointly measured parties also have `measure`, `version`, `score` and
    `weight`. Of alerts that share an `id`, the last counts.
    """
    ranked = sorted({alert.id: alert for alert in alerts}.values(), key=_urgency)
    by_party: dict[PartyKey, list[Alert]] = defaultdict(list)
    for alert in ranked:
        by_party[alert.scale, alert.role, alert.name].append(alert)

    scales = pl.DataFrame()
    sections = []
    others = pl.DataFrame(schema=[*_PARTY, "measure"])
    if len(trajectories):
        points = trajectories.with_columns(
            **{name: value for name, value in _UNCOUPLED.items() if name not in trajectories}
        )
        parties = _parties(points, list(by_party))
        scales = _scales(parties, ranked)
        others = parties.filter(pl.col("role") != "subject")
        drawn = scales["scale"].head(MAX_SCALES_DRAWN).to_list()
        plots = min(MAX_PLOTS_PER_SCALE, MAX_PLOTS // len(drawn) // 3 * 3)  # in rows of three
        sections = [_section(scale, parties, points, by_party, summary, plots) for scale in drawn]

    firing = [alert for alert in ranked if alert.status == "firing"]
    write_page(
        path,
        "overview.html",
        title=title,
        summary=summary,
        alerts=ranked[:MAX_ALERTS],
        alert_count=len(ranked),
        kinds=Counter(map(_kind, ranked)),
        roles=Counter(sorted(others.unique(_PARTY)["role"])),
        graders={row[:-1] for row in others.select(*_PARTY, "measure").rows() if row[-1] == "severity"},
        firing=firing,
        scales=scales.head(MAX_SCALES_LISTED).to_dicts(),
        scale_count=len(scales),
        sections=sections,
        colours=ALERT_COLOURS,
    )


def _kind(alert: Alert) -> str:
    if alert.basis == "ambiguous":
        return "unattributed change"
    return alert.kind if alert.role == "subject" else f"{alert.role} {alert.kind}"


def _urgency(alert: Alert) -> tuple[bool, int, bool, bool, float]:
    severity = _SEVERITIES.index(alert.severity)
    is_netted_out = alert.role != "subject" and alert.basis != "ambiguous"
    return alert.status != "firing", severity, alert.kind == "improvement", is_netted_out, -abs(alert.change)


def _parties(points: pl.DataFrame, alerted: list[PartyKey]) -> pl.DataFrame:
    """Each party's latest point: the alerted ones by urgency, and then the busiest."""
    urgency = pl.DataFrame(alerted, dict.fromkeys(_PARTY, pl.String), orient="row").with_row_index("urgency")
    half_width = Z95 * pl.col("sd")
    return (
        points.group_by(*_PARTY, "measure")
        .agg(pl.col("axis", "mean", "sd", "responses", "version").last())
        .cast({pl.Categorical: pl.String})
        .with_columns(low=pl.col("mean") - half_width, high=pl.col("mean") + half_width)
        .join(urgency, on=_PARTY, how="left")
        .sort("urgency", -pl.col("responses").cast(pl.Int64), *_PARTY, "measure", nulls_last=True)
    )


def _scales(parties: pl.DataFrame, alerts: list[Alert]) -> pl.DataFrame:
    subject = pl.col("role") == "subject"
    counts = Counter(alert.scale for alert in alerts)
    return (
        parties.group_by("scale")
        .agg(
            pl.col("urgency").min(),
            subjects=subject.sum(),
            responses=pl.col("responses").filter(subject).cast(pl.Int64).sum(),
            median=pl.col("mean").filter(subject).median(),
        )
        .with_columns(alerts=pl.col("scale").replace_strict(counts, default=0, return_dtype=pl.Int64))
        .sort("urgency", -pl.col("responses"), "scale", nulls_last=True)
    )


def _section(
    scale: str,
    parties: pl.DataFrame,
    points: pl.DataFrame,
    alerts: Mapping[PartyKey, list[Alert]],
    summary: Summary,
    plots: int,
) -> _Section:
    parties = parties.filter(scale=scale)
    points = points.filter(scale=scale)
    subjects = parties.filter(pl.col("mean").is_finite(), role="subject")
    others = parties.filter(pl.col("role") != "subject")
    abilities = subjects["mean"].to_numpy()
    board = standings(summary.leaderboards.get(scale, ()))
    many = len(subjects) > MAX_RANKED and not (board and board.group_count > 1)
    return _Section(
        scale=scale,
        subjects=len(subjects),
        quantiles=np.quantile(abilities, [0.1, 0.5, 0.9]).tolist() if many else [],
        ranking=[] if many or board else with_bars(subjects).sort(-pl.col("mean"), "name").to_dicts(),
        distribution=distribution_plot(abilities) if many else None,
        cards=_cards(parties.filter(role="subject").head(plots), points, alerts),
        overlays=overlays(parties, points, alerts),
        standings=board,
        others=with_bars(others.head(MAX_LISTED)).sort("measure", -pl.col("mean"), "name").to_dicts(),
        other_count=len(others),
        judges=sorted(summary.judges.get(scale, ()), key=lambda judge: -judge.responses)[:MAX_LISTED],
    )


def _cards(chosen: pl.DataFrame, points: pl.DataFrame, alerts: Mapping[PartyKey, list[Alert]]) -> list[_Card]:
    points = points.filter(pl.col("name").is_in(chosen["name"].to_list())).cast({pl.Categorical: pl.String})
    points = points.join(chosen, on=_PARTY, how="semi", maintain_order="left")
    half_width = Z95 * pl.col("sd")
    low, high = points.select(
        low=(pl.col("mean") - half_width).min(), high=(pl.col("mean") + half_width).max()
    ).row(0)
    margin = 0.05 * (high - low) + 0.01
    limits = (low - margin, high + margin) if np.isfinite(margin) else None
    curves = points.partition_by(_PARTY, as_dict=True)
    cards = []
    for party in chosen.to_dicts():
        key = party["scale"], party["role"], party["name"]
        raised = alerts.get(key, [])
        marks = marks_of(raised, party["axis"])
        time, mean, sd = curves[key].select("time", "mean", "sd").cast(pl.Float64).to_numpy().T
        plot = trajectory_plot(time, mean, sd, axis=party["axis"], marks=marks, limits=limits)
        cards.append(_Card(party, raised, plot))
    return cards
