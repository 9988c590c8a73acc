"""Whether it was the subjects that changed, or those who grade and help them."""

from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models.dashboard import Panel

from . import api
from .api import Column, estimate, figure, text
from .board import Document, board
from .live import SCALE, choice, firing, logits_by, number

TERMS = {"judge": "severity", "tutor": "help"}


def dashboard() -> Document:
    judges = {
        "Version": text("version"),
        **estimate("Severity", "severity"),
        "Reliability": figure("reliability"),
        **{
            name.replace("_", " ").capitalize(): figure(f"{name}.value")
            for name in ("scale_use", "position_bias", "length_bias", "self_preference")
        },
    }
    tutors = estimate("Help", "help") | estimate("Pace", "pace")
    solved = "Those that the alerts on judges, tutors and pairs have taken into account."
    rows = {
        "Alerts": [
            firing("Judges' alerts", "Judges that turned harsher or more lenient.", 'role="judge"').span(8),
            firing("Tutors' alerts", "Tutors that help more or less than they did.", 'role="tutor"').span(8),
            number("Responses solved", solved, f"max(ogive_solved_responses{{{SCALE}}})")
            .unit("locale")
            .span(8),
            api.alert_table("Firing", 'role = "judge" or role = "tutor"'),
        ],
        "Judges": _parties("judge", "Higher is harsher.", judges),
        "Tutors": _parties(
            "tutor", "Help is on the item at hand; pace is what lasts, per 100 responses.", tutors
        ),
    }
    choices = [choice(role, role.capitalize(), f"{_series(role)}, name") for role in TERMS]
    return board("judges and tutors", rows, *choices)


def _series(role: str) -> str:
    return f"ogive_{role}_{TERMS[role]}{{{SCALE}}}"


def _parties(role: str, meaning: str, figures: dict[str, Column]) -> list[Builder[Panel]]:
    term, path, plural = TERMS[role], f"{api.SCALE_PATH}/{role}s", f"{role.capitalize()}s"
    about = f"Abilities are reported net of it. The 20 busiest {role}s are shown."
    now = logits_by("name", f"{plural}' {term}", about, _series(role)).no_value(f"No {role}s on this scale")
    columns = {"Name": text("name"), "Responses": figure("responses"), **figures}
    return [
        now.span(24),
        *api.history(
            f"${role}: {term}", path, f"$[name = {api.chosen(role)} and {term} != null]", "trajectory"
        ),
        api.table(plural, f"In logits, with 95% intervals. {meaning}", path, "$", columns),
    ]
