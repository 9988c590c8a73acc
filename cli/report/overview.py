"""report.html: what happened, the alerts, and each scale's abilities."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from markupsafe import Markup

from ...streams.events import Alert, Rejection
from .page import write_page
from .plots import ALERT_COLOURS, Z95, Mark, distribution_plot, trajectory_plot

MAX_ALERTS = 50
MAX_SCALES_LISTED = 50
MAX_SCALES_DRAWN = 6
MAX_PLOTS = 18
MAX_PLOTS_PER_SCALE = 12
MAX_MARKS = 10
MAX_RANKED = 20  # up to this many subjects are listed by name, in place of a histogram

_PARTY = ["scale", "role", "name"]
_SEVERITIES = ("critical", "warning", "info")

Party = tuple[str, str, str]


@dataclass(frozen=True)
class Accuracy:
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
    accuracy: Mapping[str, Accuracy] = field(default_factory=dict)  # by scale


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


def write_report(
    path: str | Path, *, title: str, trajectories: pl.DataFrame, alerts: Iterable[Alert], summary: Summary
) -> None:
    """Writes one HTML file that needs no network and no script.

    `trajectories` has `scale`, `role`, `name`, `time`, `axis`, `mean`, `sd` and `responses`, with each
    party's rows in time order. Of alerts that share an `id`, the last counts.
    """
    ranked = sorted({alert.id: alert for alert in alerts}.values(), key=_urgency)
    by_party: dict[Party, list[Alert]] = defaultdict(list)
    for alert in ranked:
        by_party[alert.scale, alert.role, alert.name].append(alert)

    scales, sections = pl.DataFrame(), []
    if len(trajectories):
        points = trajectories.with_columns(pl.col(*_PARTY, "axis").cast(pl.String))
        parties = _parties(points, list(by_party))
        scales = _scales(parties, ranked)
        drawn = scales["scale"].head(MAX_SCALES_DRAWN).to_list()
        plots = min(MAX_PLOTS_PER_SCALE, MAX_PLOTS // len(drawn) // 3 * 3)  # in rows of three
        sections = [_section(scale, parties, points, by_party, plots) for scale in drawn]

    firing = [alert for alert in ranked if alert.status == "firing"]
    write_page(
        path,
        "overview.html",
        title=title,
        summary=summary,
        alerts=ranked[:MAX_ALERTS],
        alert_count=len(ranked),
        kinds=Counter(alert.kind for alert in ranked),
        firing=firing,
        scales=scales.head(MAX_SCALES_LISTED).to_dicts(),
        scale_count=len(scales),
        sections=sections,
        colours=ALERT_COLOURS,
    )


def _urgency(alert: Alert) -> tuple[bool, int, bool, float]:
    severity = _SEVERITIES.index(alert.severity)
    return alert.status != "firing", severity, alert.kind == "improvement", -abs(alert.change)


def _parties(points: pl.DataFrame, alerted: list[Party]) -> pl.DataFrame:
    """Each party's latest point: the alerted ones by urgency, and then the busiest."""
    urgency = pl.DataFrame(alerted, dict.fromkeys(_PARTY, pl.String), orient="row").with_row_index("urgency")
    reach = Z95 * pl.col("sd")
    return (
        points.group_by(_PARTY)
        .agg(pl.col("axis", "mean", "sd", "responses").last())
        .with_columns(low=pl.col("mean") - reach, high=pl.col("mean") + reach)
        .join(urgency, on=_PARTY, how="left")
        .sort("urgency", -pl.col("responses").cast(pl.Int64), *_PARTY, nulls_last=True)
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
    scale: str, parties: pl.DataFrame, points: pl.DataFrame, alerts: Mapping[Party, list[Alert]], plots: int
) -> _Section:
    parties = parties.filter(scale=scale)
    subjects = parties.filter(pl.col("mean").is_finite(), role="subject")
    abilities = subjects["mean"].to_numpy()
    many = len(subjects) > MAX_RANKED
    return _Section(
        scale=scale,
        subjects=len(subjects),
        quantiles=np.quantile(abilities, [0.1, 0.5, 0.9]).tolist() if many else [],
        ranking=[] if many else _ranking(subjects),
        distribution=distribution_plot(abilities) if many else None,
        cards=_cards(parties.head(plots), points, alerts),
    )


def _ranking(subjects: pl.DataFrame) -> list[dict[str, Any]]:
    """Subjects by ability, with the ends of each interval as percentages of the range that holds them all."""
    start, end = pl.col("low").min(), pl.col("high").max()
    shares = ((pl.col("low", "mean", "high") - start) / (end - start) * 100).fill_nan(50).round(1)
    return subjects.with_columns(shares.name.suffix("_at")).sort(-pl.col("mean"), "name").to_dicts()


def _cards(chosen: pl.DataFrame, points: pl.DataFrame, alerts: Mapping[Party, list[Alert]]) -> list[_Card]:
    points = points.filter(pl.col("name").is_in(chosen["name"].to_list())).join(
        chosen, on=_PARTY, how="semi", maintain_order="left"
    )
    reach = Z95 * pl.col("sd")
    low, high = points.select(low=(pl.col("mean") - reach).min(), high=(pl.col("mean") + reach).max()).row(0)
    margin = 0.05 * (high - low) + 0.01
    limits = (low - margin, high + margin) if np.isfinite(margin) else None
    curves = points.partition_by(_PARTY, as_dict=True)
    cards = []
    for party in chosen.to_dicts():
        key = party["scale"], party["role"], party["name"]
        raised = alerts.get(key, [])
        marks = [mark for alert in raised[:MAX_MARKS] if (mark := place(alert, party["axis"]))]
        time, mean, sd = curves[key].select("time", "mean", "sd").cast(pl.Float64).to_numpy().T
        plot = trajectory_plot(time, mean, sd, axis=party["axis"], marks=marks, limits=limits)
        cards.append(_Card(party, raised, plot))
    return cards


def place(alert: Alert, axis: str) -> Mark | None:
    """Where an alert stands on a trajectory's axis, if it says."""
    if axis == "order":
        return Mark(alert.kind, alert.sequence, alert.since_sequence)
    if axis == "step":
        return None if alert.step is None else Mark(alert.kind, alert.step, None)
    at, since = (
        datetime.fromisoformat(text).timestamp() if text else None for text in (alert.time, alert.since)
    )
    return None if at is None else Mark(alert.kind, at, since)
