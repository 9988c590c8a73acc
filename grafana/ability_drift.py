"""The dashboard of one scale's ability over time, and of the service that measures it."""

from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard, Row
from grafana_foundation_sdk.models.common import GraphDrawStyle
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue

from .parts import Document, alerts_raised, document, lines, number, scale_dashboard

# One worker exports a scale's distribution. `max` keeps it one line when another worker takes that over.
MEAN = 'max(ogive_ability_mean{scale="$scale"})'
DRIFT = f"{MEAN} - avg_over_time({MEAN}[1h:5s])"
PERCENTILES = {"90th": 0.9, "75th": 0.75, "median": 0.5, "25th": 0.25, "10th": 0.1}


def dashboard() -> Document:
    board = scale_dashboard("Ogive: ability drift", uid="ogive-ability-drift")
    _add_ability(board.with_row(Row("Ability")))
    _add_judges_and_tutors(board.with_row(Row("Judges and tutors")))
    _add_service(board.with_row(Row("Service")))
    return document(board)


def _add_ability(board: Dashboard) -> None:
    alerts = f"sum({alerts_raised('$__range')}) or vector(0)"
    subjects = 'max(ogive_subjects{scale="$scale"})'
    drift = "The mean ability less its average over the last hour, in logits. New subjects move it too."
    for panel in (
        number("Subjects", "Those with a response on this scale.", subjects).unit("locale"),
        number("Mean ability", "Over subjects, in logits.", MEAN).decimals(2),
        number("Drift", drift, DRIFT).decimals(2),
        number("Alerts", "Raised in the time range shown.", alerts),
        _distribution().span(24).height(11),
        lines("Drift of the mean", drift, {"drift": DRIFT}).axis_label("logits").axis_centered_zero(True),
        lines(
            "Alerts raised",
            "In a short window that ends at each point. `GET /v1/alerts` says whom they concern.",
            {"{{kind}}": alerts_raised("$__rate_interval")},
        )
        .draw_style(GraphDrawStyle.BARS)
        .fill_opacity(60)
        .no_value("No alerts")
        .decimals(0)
        .min(0),
    ):
        board.with_panel(panel)


def _distribution() -> timeseries.Panel:
    queries = {
        name: f'max(ogive_ability_quantile{{scale="$scale", quantile="{share}"}})'
        for name, share in PERCENTILES.items()
    }
    description = "Percentiles of the subjects' current ability. The bands hold 50% and 80% of them."
    panel = lines("Ability of the subjects", description, {**queries, "mean": MEAN}).axis_label("logits")
    band_floors = {"90th": "10th", "75th": "25th"}
    for name in PERCENTILES:
        style: dict[str, object] = {
            "color": {"mode": "fixed", "fixedColor": "blue"},
            "custom.lineWidth": 2 if name == "median" else 0,
        }
        if name in band_floors:
            style |= {"custom.fillBelowTo": band_floors[name], "custom.fillOpacity": 20}
        panel.override_by_name(name, [DynamicConfigValue(key, value) for key, value in style.items()])
    return panel


def _add_judges_and_tutors(board: Dashboard) -> None:
    for role, term, meaning in (
        ("judge", "severity", "Higher is harsher."),
        ("tutor", "help", "What a tutor adds on the item at hand."),
    ):
        query = f'max by (name) (ogive_{role}_{term}{{scale="$scale"}})'
        description = f"{meaning} Abilities are reported net of it. The 20 busiest {role}s are shown."
        panel = lines(f"{role.capitalize()}s' {term}", description, {"{{name}}": query})
        board.with_panel(panel.axis_label("logits").no_value(f"No {role}s on this scale"))


def _add_service(board: Dashboard) -> None:
    traffic = {
        name: f'sum(rate(ogive_{name}_total{{scale="$scale"}}[$__rate_interval]))'
        for name in ("responses", "errors", "duplicates")
    }
    strays = {
        "rejected: {{cause}}": "sum by (cause) (rate(ogive_rejected_total[$__rate_interval]))",
        "forwarded": "sum(rate(ogive_forwarded_total[$__rate_interval]))",
    }
    buckets = "sum by (le) (rate(ogive_decision_latency_seconds_bucket[$__rate_interval]))"
    latency = {
        name: f"histogram_quantile({share}, {buckets})" for name, share in (("median", 0.5), ("99th", 0.99))
    }
    backlog = {
        "responses in Kafka": "sum(max by (partition) (ogive_consumer_lag))",
        "stale trajectories": "sum(ogive_stale_posteriors)",
    }
    for panel in (
        lines(
            "Responses a second", "On this scale. Errors are failed runs; duplicates repeat an id.", traffic
        ),
        lines("Decision latency", "From a response to its decision, on all scales.", latency).unit("s"),
        lines("Backlog", "Work that is waiting, on all scales.", backlog).unit("short"),
        lines(
            "Rejected and forwarded a second",
            "On all scales. A forwarded response came on another partition than its subject's.",
            strays,
        ),
    ):
        board.with_panel(panel.min(0))
