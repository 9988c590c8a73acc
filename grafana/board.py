"""What every dashboard has: the selectors, links to the others, and the scale's alerts as annotations."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from grafana_foundation_sdk.builders.dashboard import (
    AnnotationPanelFilter,
    AnnotationQuery,
    Dashboard,
    DashboardLink,
    DatasourceVariable,
    QueryVariable,
    Row,
)
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import DashboardCursorSync, DashboardLinkType, Panel

from . import api, live

Document = dict[str, Any]
Rows = Mapping[str, Sequence[Builder[Panel]]]  # by title

ALERT_COLORS = {"regression": "red", "improvement": "green", "drift": "orange"}


def board(title: str, rows: Rows, *choices: QueryVariable) -> Document:
    builder = (
        Dashboard(f"Ogive: {title}")
        .uid(f"ogive-{title.replace(' ', '-')}")
        .tags(["ogive"])
        .time("now-6h", "now")
        .refresh("30s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .link(
            DashboardLink("Ogive")
            .type(DashboardLinkType.DASHBOARDS)
            .tags(["ogive"])
            .include_vars(True)
            .keep_time(True)
        )
    )
    for name, panels in rows.items():
        builder.with_row(Row(name))
        for panel in panels:
            builder.with_panel(panel)
    placed, on_api = builder.build().panels or [], []
    for number, each in enumerate(placed, start=1):
        each.id_val = number
        on_api += [number] * (each.datasource is api.API)

    builder.with_variable(DatasourceVariable("datasource").label("Prometheus").type("prometheus"))
    if on_api:
        builder.with_variable(DatasourceVariable("api").label("Ogive API").type(api.INFINITY))
    for choice in live.choice("scale", "Scale", "ogive_subjects, scale"), *choices:
        builder.with_variable(choice)
    document = _encoded(builder)
    document["annotations"] = {"list": _marks(on_api)}
    return document


def _marks(on_api: list[int]) -> list[Document]:
    """Each plot is marked on its own clock. The SDK has no setters for a data source's own fields."""
    marks = []
    for kind, color in ALERT_COLORS.items():
        mark = AnnotationQuery().name(kind.capitalize()).datasource(live.PROMETHEUS).icon_color(color)
        mark.expr(live.alerts_raised(f'{live.SCALE}, kind="{kind}"'))
        if on_api:
            mark.filter(AnnotationPanelFilter().ids(on_api).exclude(True))
        marks.append(_encoded(mark) | {"titleFormat": "Ogive alert: {{kind}}", "step": "15s"})
    if on_api:
        mark = AnnotationQuery().name("Alerts by event time").datasource(api.API).icon_color("purple")
        mark.filter(AnnotationPanelFilter().ids(on_api))
        marks.append(_encoded(mark) | {"target": api.alert_marks().document})
    return marks


def _encoded(builder: Builder[Any]) -> Document:
    document: Document = json.loads(JSONEncoder().encode(builder.build()))
    return document
