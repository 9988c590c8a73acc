"""What every dashboard is made of: the selectors, the alert marks and two kinds of panel."""

import json
from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import BigValueColorMode, BigValueGraphMode, TooltipDisplayMode
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DataSourceRef,
    VariableRefresh,
    VariableSort,
)

Document = dict[str, Any]

PROMETHEUS = DataSourceRef(type_val="prometheus", uid="${datasource}")
ALERT_COLORS = {"regression": "red", "improvement": "green", "drift": "orange"}


def alerts_raised(window: str, kind: str | None = None) -> str:
    """PromQL that counts a scale's alerts by kind. `increase` alone would miss a counter's first value."""
    labels = f'scale="$scale", kind="{kind}"' if kind else 'scale="$scale"'
    counter = f"ogive_alerts_total{{{labels}}}"
    new = f"{counter} unless last_over_time({counter}[1h] offset {window})"
    return f"round(sum by (kind) (({new}) or increase({counter}[{window}])))"


def scale_dashboard(title: str, uid: str) -> dashboard.Dashboard:
    """An empty dashboard with a choice of Prometheus and of scale, and that scale's alerts as annotations."""
    source = dashboard.DatasourceVariable("datasource").label("Prometheus").type("prometheus")
    scale = (
        dashboard.QueryVariable("scale")
        .label("Scale")
        .datasource(PROMETHEUS)
        .query("label_values(ogive_subjects, scale)")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.ALPHABETICAL_ASC)
    )
    marks = [
        dashboard.AnnotationQuery()
        .name(kind.capitalize())
        .datasource(PROMETHEUS)
        .icon_color(color)
        .expr(f"{alerts_raised('$__rate_interval', kind)} > 0")
        for kind, color in ALERT_COLORS.items()
    ]
    return (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags(["ogive"])
        .time("now-1h", "now")
        .refresh("10s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .variables([source, scale])
        .annotations([*marks])
    )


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


def lines(title: str, description: str, queries: Mapping[str, str]) -> timeseries.Panel:
    """A plot over time. The keys of `queries` are their legends."""
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(PROMETHEUS)
        .legend(common.VizLegendOptions().show_legend(True))
        .tooltip(common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI))
        .span(12)
        .height(8)
    )
    for name, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(name).expr(query).legend_format(legend))
    return panel


def document(builder: dashboard.Dashboard) -> Document:
    built: Document = json.loads(JSONEncoder().encode(builder.build()))
    for annotation in built["annotations"]["list"]:
        annotation["titleFormat"] = "Ogive alert: {{kind}}"  # the SDK has no setter for it
    for place, panel in enumerate(built["panels"], start=1):
        panel["id"] = place
    return built
