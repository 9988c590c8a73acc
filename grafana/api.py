"""Panels that read Ogive's HTTP API through the Infinity data source: history, and tables of names.

Rows and columns are JSONata, in which `$row` is the row at hand.
"""

from collections.abc import Mapping
from typing import Literal

from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.builders import timeseries, trend
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.runtime import UnknownDataquery
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models.dashboard import DataSourceRef, DataTransformerConfig, DynamicConfigValue

from .style import REACH, plot, with_interval

INFINITY = "yesoreyeram-infinity-datasource"
API = DataSourceRef(type_val=INFINITY, uid="${api}")
SCALE_PATH = "/v1/scales/${scale:percentencode}"
SUBJECT_PATH = SCALE_PATH + "/subjects/${subject:percentencode}"
ALERTS_PATH = "/v1/alerts?limit=500&scale=${scale:percentencode}"

Column = tuple[str, Literal["string", "number", "timestamp", "timestamp_epoch_s"]]


class Query(Builder[Dataquery]):
    def __init__(self, path: str, rows: str, columns: Mapping[str, Column]) -> None:
        cells = ", ".join(f'"{title}": {value}' for title, (value, _) in columns.items())
        self.document = {
            "refId": "A",
            "type": "json",
            "source": "url",
            "parser": "backend",
            "format": "dataframe",
            "url": path,
            "url_options": {"method": "GET"},
            # Without `$append`, no rows at all would be an error.
            "root_selector": f"$append([], $map({rows}, function($row) {{ {{{cells}}} }}))",
            "columns": [
                {"selector": title, "text": title, "type": kind} for title, (_, kind) in columns.items()
            ],
        }

    def build(self) -> Dataquery:
        return UnknownDataquery(self.document)


def text(field: str) -> Column:
    return f"$row.{field}", "string"


def figure(field: str) -> Column:
    return f"$row.{field}", "number"


def estimate(title: str, field: str) -> dict[str, Column]:
    ends = {f"{title} {end}": figure(f"{field}.{end}") for end in ("low", "high")}
    return {title: figure(f"{field}.value"), **ends}


def chosen(variable: str) -> str:
    """A variable's value as a JSONata string, whatever characters it has."""
    return f'$decodeUrlComponent("${{{variable}:percentencode}}")'


def table(title: str, description: str, path: str, rows: str, columns: Mapping[str, Column]) -> tables.Panel:
    order = {
        "indexByName": {name: place for place, name in enumerate(columns)}
    }  # Infinity sorts them by name
    return (
        tables.Panel()
        .title(title)
        .description(description)
        .datasource(API)
        .with_target(Query(path, rows, columns))
        .with_transformation(DataTransformerConfig("organize", options=order))
        .span(24)
        .height(8)
    )


def alert_table(title: str, condition: str) -> tables.Panel:
    columns: dict[str, Column] = {
        "Raised": ("$row.time", "timestamp"),
        **{name.capitalize(): text(name) for name in ("name", "kind", "severity", "version")},
        "Points": figure("points"),
        "Message": text("message"),
    }
    about = "Those of the scale's newest 500 that are not resolved, accepted or withdrawn."
    return table(title, about, f"{ALERTS_PATH}&status=firing", f"$[{condition}]", columns).no_value("None")


def history(title: str, path: str, owners: str, points: str) -> list[timeseries.Panel | trend.Panel]:
    """A posterior with its band, once for each kind of axis. `owners` have an `axis` and these `points`."""
    band: dict[str, Column] = {
        "estimate": figure("mean"),
        "low": figure(f"mean - {REACH} * $row.sd"),
        "high": figure(f"mean + {REACH} * $row.sd"),
    }

    def query(axis: str, name: str, position: Column) -> Query:
        return Query(path, f"({owners}[axis {axis}].{points})^(time)", {name: position, **band})

    about = "The posterior given all responses, with its 95% interval, "
    by_time = (
        plot(timeseries.Panel(), f"{title} by event time", about + "at the times that the responses carry.")
        .with_target(query('= "time"', "time", ("$row.time", "timestamp_epoch_s")))
        .no_value("No history by time")
    )
    by_step = (
        plot(trend.Panel(), f"{title} by step", about + "by training step or, with none, by order.")
        .with_target(query('!= "time"', "step", figure("time")))
        .x_field("step")
        .override_by_name("step", [DynamicConfigValue("custom.axisLabel", "step")])
        .no_value("No history by step")
    )
    return [with_interval(by_time.datasource(API)), with_interval(by_step.datasource(API))]


def subject_history() -> list[timeseries.Panel | trend.Panel]:
    return history("$subject", f"{SUBJECT_PATH}/trajectory", "$", "points")


def alert_marks() -> Query:
    """Grafana reads an annotation's text as HTML, so the party's name goes into the tags."""
    columns: dict[str, Column] = {
        "time": ("$row.time", "timestamp"),
        "text": text("kind"),
        "tags": text("name"),
    }
    return Query(ALERTS_PATH, "$[time != null]", columns)
