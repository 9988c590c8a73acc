"""Alerts: their wording, and the book of those raised for one set of subjects."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from ..state.format import key_of
from .events import Alert, Response, iso_time
from .step.columns import RECOVERY, REGRESSION
from .step.instrument import Step

MAX_ALERTS = 20_000  # in one book; the oldest go first, and firing regressions last
_Z95 = 1.96


def subject_url(base: str, scale: str, subject: str) -> str:
    return f"{base}/v1/scales/{quote(scale, safe='')}/subjects/{quote(subject, safe='')}"


def _alert(alarm: Any, response: Response, sequence: int, base_url: str | None) -> Alert:
    change, margin, fell = float(alarm["change"]), _Z95 * float(alarm["sd"]), alarm["kind"] == REGRESSION
    low, high, lasted = change - margin, change + margin, max(round(float(alarm["responses"])), 1)
    time, since = (iso_time(round(at, 3)) if at == at else None for at in alarm[["time", "since"]].item())
    who = f"{response.subject} (version {response.version})" if response.version else response.subject
    message = (
        f"{who} {'got worse' if fell else 'improved'} on scale {response.scale}: {alarm['points']:+.0f} points of "
        f"expected score, or {change:+.2f} logits (95% interval {low:+.2f} to {high:+.2f}), "
        f"starting about {lasted:,} response{'s' if lasted > 1 else ''} ago."
    )
    if alarm["unknown_share"] > 0.5:
        message += " Most of those items had not been seen before, so the traffic may have changed instead."
    return Alert(
        id=f"{key_of(f'{len(response.scale)}:{response.scale}{response.subject}'):016x}-{sequence}",
        scale=response.scale,
        name=response.subject,
        kind="regression" if fell else "improvement",
        time=time,
        since=since,
        sequence=sequence,
        since_sequence=max(sequence - lasted + 1, 1),
        step=response.step,
        change=round(change, 3),
        low=round(low, 3),
        high=round(high, 3),
        version=response.version,
        severity="warning" if fell else "info",
        url=base_url and f"{subject_url(base_url, response.scale, response.subject)}/trajectory",
        message=message,
    )


def is_open_regression(alert: Alert) -> bool:
    return alert.kind == "regression" and alert.status == "firing"


class AlertBook:
    def __init__(self, alerts: Iterable[Alert] = (), *, limit: int | None = MAX_ALERTS) -> None:
        self.alerts: dict[str, Alert] = {}
        self._ids_by_subject: dict[tuple[str, str], set[str]] = {}
        self._limit = limit
        self._changed: set[str] = set()
        for alert in sorted(alerts, key=lambda alert: alert.time or ""):
            self._file(alert)
        self._changed.clear()

    def record(self, step: Step, base_url: str | None) -> list[Alert]:
        """Files a step's alarms. Returns the alerts that are new, or whose status changed."""
        news: list[Alert] = []
        for alarm in step.alarms:
            response = step.responses[alarm["row"]]
            if alarm["kind"] == RECOVERY:
                firing = filter(is_open_regression, self.of_subject(response.scale, response.subject))
                news += [self._file(replace(alert, status="resolved")) for alert in firing]
            else:
                sequence = int(step.results.outcomes["sequence"][alarm["row"]])
                news.append(self._file(_alert(alarm, response, sequence, base_url)))
        if self._limit and len(self.alerts) > self._limit:
            for alert in sorted(self.alerts.values(), key=is_open_regression)[
                : len(self.alerts) - self._limit * 9 // 10
            ]:
                self._drop(alert)
        return news

    def of_subject(self, scale: str, subject: str) -> list[Alert]:
        found = (self.alerts[alert_id] for alert_id in self._ids_by_subject.get((scale, subject), ()))
        return sorted(found, key=lambda alert: alert.sequence)

    def has_open_regression(self, scale: str, subject: str) -> bool:
        return any(map(is_open_regression, self.of_subject(scale, subject)))

    def accept(self, alert_id: str) -> Alert:
        return self._file(replace(self.alerts[alert_id], status="accepted"))

    def erase(self, scale: str, subject: str) -> None:
        for alert in self.of_subject(scale, subject):
            self._drop(alert)

    def take_changes(self) -> dict[str, Alert | None]:
        """Alerts to store, and None for those to delete."""
        changed, self._changed = self._changed, set()
        return {alert_id: self.alerts.get(alert_id) for alert_id in changed}

    def _file(self, alert: Alert) -> Alert:
        self.alerts[alert.id] = alert
        self._ids_by_subject.setdefault((alert.scale, alert.name), set()).add(alert.id)
        self._changed.add(alert.id)
        return alert

    def _drop(self, alert: Alert) -> None:
        del self.alerts[alert.id]
        ids = self._ids_by_subject[alert.scale, alert.name]
        ids.remove(alert.id)
        if not ids:
            del self._ids_by_subject[alert.scale, alert.name]
        self._changed.add(alert.id)
