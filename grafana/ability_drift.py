"""How a scale's population, its skills and its watched subjects move."""

from grafana_foundation_sdk.builders import stat, timeseries

from . import api
from .board import Document, Rows, board
from .live import SCALE, alert_bars, firing, lines, logits_by, number, watch_list, watched_subject
from .style import with_bands

PERCENTILES = {"90th": 0.9, "75th": 0.75, "median": 0.5, "25th": 0.25, "10th": 0.1}


def dashboard() -> Document:
    rows: Rows = {
        "Population": _population(),
        "Watched subjects": [*watch_list("subject"), alert_bars()],
        "History": api.subject_history(),
        "Items and forecasts": _items_and_forecasts(),
    }
    return board("ability drift", rows, watched_subject("Subject"))


def _now(name: str) -> str:
    return f"max(ogive_{name}{{{SCALE}}})"


def _population() -> list[stat.Panel | timeseries.Panel]:
    mean = _now("ability_mean")
    drift = f"{mean} - avg_over_time({mean}[1h:5s])"
    drifting = "The mean ability less its average over the last hour, in logits. New subjects move it too."
    percentiles = {
        name: f'max(ogive_ability_quantile{{{SCALE}, quantile="{share}"}})'
        for name, share in PERCENTILES.items()
    }
    spread = "Percentiles of the subjects' current ability. The bands hold 50% and 80% of them."
    bands = lines("Ability of the subjects", spread, {**percentiles, "mean": mean})
    skills = "The mean on each of the 20 busiest skills, over a sample of up to 200 subjects."
    return [
        number("Subjects", "Those with a response on this scale.", _now("subjects")).unit("locale"),
        number("Mean ability", "Over subjects, in logits.", mean).decimals(2),
        number("Drift", drifting, drift).decimals(2),
        firing(
            "Subjects' alerts", "Falls that are firing, sudden or slow.", 'role="subject", severity!="info"'
        ),
        with_bands(bands, "median", {"90th": "10th", "75th": "25th"}).span(24).height(11),
        lines("Drift of the mean", drifting, {"drift": drift}).axis_label("logits").axis_centered_zero(True),
        logits_by("skill", "Skills", skills, f"ogive_skill_ability{{{SCALE}}}").no_value(
            "No skills on this scale"
        ),
    ]


def _items_and_forecasts() -> list[stat.Panel | timeseries.Panel]:
    counts = {name: _now(f"forecasts_{name}_total") for name in ("registered", "scored", "covered")}
    coverage = f"{counts['covered']} / ({counts['scored']} > 0)"
    inside = "The share of scored forecasts that fell inside their 90% interval. It should be near 90%."
    log_score = {"mean": _now("forecast_log_score")}
    return [
        firing("Items' alerts", "Items that have changed, until that is accepted.", 'role="item"').span(8),
        number("Items withheld", "Kept out of tests because of an alert.", _now("items_withheld")).span(8),
        number("Forecast coverage", inside, coverage).unit("percentunit").no_value("None scored").span(8),
        lines("Forecasts", "Since the scale began. Covered ones fell inside their interval.", counts).min(0),
        lines("Forecasts' log score", "Over all that were scored. Higher is better.", log_score),
    ]
