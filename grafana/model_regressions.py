"""Whether a model got worse, and at which version or step."""

from grafana_foundation_sdk.builders import stat, table, timeseries

from . import api
from .api import estimate, figure, text
from .board import Document, Rows, board
from .live import SCALE, alert_bars, firing, lines, number, watch_list, watched_subject
from .style import REACH


def dashboard() -> Document:
    rows: Rows = {
        "Alerts": [*_counts(), api.alert_table("Firing", 'role = "subject" and severity != "info"')],
        "Models": [*watch_list("model"), _errors()],
        "History": [*api.subject_history(), _versions(), alert_bars(), _leaderboard()],
    }
    return board("model regressions", rows, watched_subject("Model"))


def _counts() -> list[stat.Panel]:
    leak = "Models that do better on exposed items than their ability explains."
    return [
        firing("Regressions", "Firing: not resolved, accepted or withdrawn.", 'kind="regression"'),
        firing(
            "Critical", "Firing alerts that are large and sure enough to page.", 'severity="critical"', "red"
        ),
        firing("Contamination", leak, 'basis="contamination"'),
        number("Scored responses", "Since the scale began.", f"max(ogive_scored_responses{{{SCALE}}})").unit(
            "locale"
        ),
    ]


def _errors() -> timeseries.Panel:
    errors, responses = (
        f"sum by (subject) (rate(ogive_subject_{name}_total{{{SCALE}}}[1h]))"
        for name in ("errors", "responses")
    )
    about = (
        "The share of a model's responses in the last hour that reported an error. Errors are never scored."
    )
    return (
        lines("Failed runs", about, {"{{subject}}": f"{errors} / ({responses} > 0)"})
        .unit("percentunit")
        .min(0)
    )


def _versions() -> table.Panel:
    rows = '$each(versions, function($found, $name) { $merge([$found, {"name": $name}]) })^(name)'
    columns = {
        "Version": text("name"),
        "Ability": figure("theta"),
        "Low": figure(f"theta - {REACH} * $row.se"),
        "High": figure(f"theta + {REACH} * $row.se"),
        "Responses": figure("responses"),
    }
    about = "In logits, with 95% intervals."
    return api.table("$subject: versions", about, api.SUBJECT_PATH, rows, columns).span(12)


def _leaderboard() -> table.Panel:
    columns = {
        "Group": figure("group"),
        "Rank": figure("rank"),
        "Model": text("subject"),
        **estimate("Ability", "ability"),
        "Best rank": figure("best_rank"),
        "Worst rank": figure("worst_rank"),
        "Responses": figure("responses"),
    }
    about = "Judged and paired models, net of their judges. Ranks hold within a group."
    return api.table("Leaderboard", about, f"{api.SCALE_PATH}/leaderboard", "$", columns)
