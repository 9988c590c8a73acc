"""Panels that read Prometheus, and so run on the clock of its scrapes.

A gauge moves to another worker in a rebalance. Queries take its `max`, which keeps it one line.
"""

from collections.abc import Mapping
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, prometheus, stat, timeseries
from grafana_foundation_sdk.builders.dashboard import QueryVariable, ThresholdsConfig
from grafana_foundation_sdk.models.common import BigValueColorMode, BigValueGraphMode, GraphDrawStyle
from grafana_foundation_sdk.models.dashboard import (
    DataSourceRef,
    Threshold,
    ThresholdsMode,
    VariableRefresh,
    VariableSort,
)

from .style import REACH, plot, with_interval

PROMETHEUS = DataSourceRef(type_val="prometheus", uid="${datasource}")
SCALE = 'scale="$scale"'


def choice(name: str, label: str, of: str) -> QueryVariable:
    """A selector among the values of `of`, which is a series and one of its labels."""
    return (
        QueryVariable(name)
        .label(label)
        .datasource(PROMETHEUS)
        .query(f"label_values({of})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.ALPHABETICAL_ASC)
        .allow_custom_value(True)
    )


def per_second(counter: str, by: str | None = None) -> str:
    return f"sum{f' by ({by}) ' if by else ''}(rate({counter}[$__rate_interval]))"


def alerts_raised(labels: str = SCALE) -> str:
    """Counts each alert at exactly one step. `increase` would extrapolate, and miss a series' first value."""
    counter = f"ogive_alerts_total{{{labels}}}[1h]"
    now, before = f"last_over_time({counter})", f"last_over_time({counter} offset $__interval)"
    return f"sum by (kind) (({now} - {before}) >= 0 or {now}) > 0"


def number(title: str, description: str, query: str) -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(PROMETHEUS)
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).legend_format("now").instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .color_mode(BigValueColorMode.NONE)
        .graph_mode(BigValueGraphMode.NONE)
        .span(6)
        .height(4)
    )


def signal(title: str, description: str, query: str, colors: Mapping[float, str]) -> stat.Panel:
    """A number that takes the colour of the highest level that it reaches. With no data it is red."""
    steps = [Threshold(color="red"), *(Threshold(level, color) for level, color in colors.items())]
    return (
        number(title, description, query)
        .thresholds(ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
        .color_mode(BigValueColorMode.VALUE)
        .no_value("Unknown")
    )


def firing(title: str, description: str, labels: str, color: str = "orange") -> stat.Panel:
    """It shows zero only while the scale is being reported."""
    query = f"sum(ogive_alerts_firing{{{SCALE}, {labels}}}) or 0 * max(ogive_subjects{{{SCALE}}})"
    return signal(title, description, query, {0: "green", 1: color})


def lines(title: str, description: str, queries: Mapping[str, str]) -> timeseries.Panel:
    """A plot over time. The keys of `queries` are their legends."""
    panel = plot(timeseries.Panel(), title, description).datasource(PROMETHEUS)
    for name, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(name).expr(query).legend_format(legend))
    return panel


def logits_by(label: str, title: str, description: str, series: str) -> timeseries.Panel:
    return lines(title, description, {f"{{{{{label}}}}}": f"max by ({label}) ({series})"}).axis_label(
        "logits"
    )


def alert_bars() -> timeseries.Panel:
    return (
        lines("Alerts raised", "On this scale, since the point before.", {"{{kind}}": alerts_raised()})
        .draw_style(GraphDrawStyle.BARS)
        .fill_opacity(60)
        .no_value("No alerts")
        .decimals(0)
        .min(0)
    )


def watched_subject(label: str) -> QueryVariable:
    about = "One of those watched. Type any other name to see its history."
    return choice("subject", label, f"ogive_subject_ability{{{SCALE}}}, subject").description(about)


def watch_list(noun: str) -> list[timeseries.Panel]:
    """Every watched subject, the chosen one with its interval, and that one's skills."""
    own = f'{{{SCALE}, subject="$subject"}}'
    mean, se = f"max(ogive_subject_ability{own})", f"max(ogive_subject_ability_se{own})"
    band = {"estimate": mean, "high": f"{mean} + {REACH} * {se}", "low": f"{mean} - {REACH} * {se}"}
    everyone = "Those in the scale's `watch` setting; without it, all of a scale that has up to 50."
    panels = [
        logits_by("subject", f"Watched {noun}s", everyone, f"ogive_subject_ability{{{SCALE}}}"),
        with_interval(lines("$subject: ability", "As known at each moment, with its 95% interval.", band)),
        logits_by("skill", "$subject: skills", "Of the 20 busiest.", f"ogive_subject_skill_ability{own}"),
    ]
    return [panel.no_value("None on the watch list") for panel in panels]
