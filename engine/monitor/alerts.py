"""Alerts: their wording, and the registry of those raised for one set of subjects."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from urllib.parse import urlencode

from msgspec.structs import replace

from ogive.schema.events import iso_time
from ogive.schema.outputs import Alert, Verdict
from ogive.state.format import key_of

from .findings import AlertSource, Finding, FoundChange, Recovery, Retraction

MAX_ALERTS = 20_000  # in one registry; the oldest go first, and firing regressions last
_WITHDRAWN = "Withdrawn, since the responses that it rested on were corrected. "


def _page_url(base: str, scale: str, role: str, name: str) -> str:
    """A subject's own page. Any other party is shown on its scale's."""
    return f"{base}/?{urlencode({'scale': scale} | ({'subject': name} if role == 'subject' else {}))}"


def in_points(gain: float, lower_is_better: bool) -> str:
    """The gain in words, with the sign that it has in the scores as they were sent."""
    sent = -gain if lower_is_better else gain
    return f"{sent:+.1f} points of expected score{' (lower is better)' * lower_is_better}"


def _message(change: FoundChange, lasted: int) -> str:
    size, low, high = change.logits
    release = [f"version {change.version}"] * bool(change.version) + [f"step {change.step:.15g}"] * (
        change.step >= 0
    )
    who = change.subject + (f" ({', '.join(release)})" if release else "")
    where = f"on scale {change.scale}" + (f", in {change.skill}" if change.skill else "")
    began = f"starting about {lasted:,} response{'s' if lasted > 1 else ''} ago"
    if change.basis == "errors":
        return f"{who} returns more errors {where}, {began}. {change.remark}"
    if change.basis == "contamination":
        return (
            f"{who} may be contaminated {where}: it scores {change.points:.1f} points higher on exposed "
            f"items than on fresh ones as difficult, or {size:+.2f} logits (95% interval {low:+.2f} to "
            f"{high:+.2f}). That gain is not counted as ability."
        )
    verb = {"regression": "got worse", "improvement": "improved"}.get(change.kind)
    verb = verb or f"has been drifting {'down' if size < 0 else 'up'}"
    return " ".join(
        [
            f"{who} {verb} {where}: {in_points(change.points, change.lower_is_better)},",
            f"or {size:+.2f} logits",
            f"(95% interval {low:+.2f} to {high:+.2f})"
            + (f", {began}." if change.basis == "stream" else "."),
            *filter(None, [change.remark]),
        ]
    )


def _alert(change: FoundChange, base_url: str | None) -> Alert:
    size, low, high = (round(value, 3) for value in change.logits)
    time, since = (iso_time(round(at, 3)) if at == at else None for at in (change.time, change.since))
    is_bad = size < 0 or change.basis == "contamination"
    source_key = key_of(repr((change.scale, change.subject, change.skill, change.basis, time)))
    return Alert(
        id=f"{source_key:016x}-{change.sequence}",
        scale=change.scale,
        name=change.subject,
        kind=change.kind,
        skill=change.skill,
        time=time,
        since=since,
        sequence=change.sequence,
        since_sequence=change.since_sequence,
        step=change.step if change.step >= 0 else None,
        change=size,
        low=low,
        high=high,
        points=round(change.points, 2),
        basis=change.basis,
        items=change.items,
        version=change.version,
        severity="critical" if change.pages else "warning" if is_bad else "info",
        url=base_url and _page_url(base_url, change.scale, "subject", change.subject),
        message=_message(change, change.sequence - change.since_sequence + 1),
    )


def _deserves_another_page(change: FoundChange, alerts: list[Alert]) -> bool:
    """Whether no alert on it is critical yet, or the fall is now over twice what they report."""
    reported_points = sum(alert.points for alert in alerts)
    return all(alert.severity != "critical" for alert in alerts) or change.points < 2 * reported_points


def _escalated(alert: Alert, change: FoundChange) -> Alert:
    """The same alert, now critical, with its size as it is now known."""
    now = _alert(dataclasses.replace(change, kind=alert.kind, since_sequence=alert.since_sequence), None)
    fields = "change", "low", "high", "points", "severity", "message"
    return replace(alert, **{name: getattr(now, name) for name in fields})


def is_open_regression(alert: Alert) -> bool:
    """A fall, sudden or slow, or a fault, that is neither resolved nor accepted."""
    return (alert.change < 0 or alert.basis in ("item", "contamination")) and alert.status == "firing"


def is_output_of(listed: str, subject: str) -> bool:
    return listed.startswith(f"{subject}: ")


def _concerns(alert: Alert, party: AlertSource) -> bool:
    if alert.role != "subject":
        return False
    if party.basis == "canary":
        return alert.basis == "canary" and alert.version == party.version
    if "contamination" in (alert.basis, party.basis):
        return alert.basis == party.basis
    return alert.skill == party.skill and (alert.basis == "errors") == (party.basis == "errors")


def _may_be_one_change(old: Alert, new: Alert) -> bool:
    """An alert that has ended does not stand for a change that began after it was raised."""
    if old.status == "withdrawn":
        return False
    is_later = old.status not in ("firing", new.status) and new.since_sequence > old.sequence
    if new.basis == "item":
        # A recomputed scale numbers its findings anew.
        return old.id == new.id or new.since_sequence <= old.sequence
    is_alike = old.basis == new.basis or (old.basis, old.status, new.basis) == ("canary", "firing", "joint")
    return is_alike and old.change * new.change > 0 and not is_later


def counterparts(before: Sequence[Alert], after: Sequence[Alert]) -> list[tuple[Alert | None, Alert | None]]:
    """Pairs a party's alerts from before and after a recomputation, where they tell of one change."""
    candidates = [(old, new) for old in before for new in after if _tell_of_one_change(old, new)]
    candidates.sort(key=lambda pair: (pair[0].id != pair[1].id, abs(pair[0].sequence - pair[1].sequence)))
    unpaired_old = {alert.id: alert for alert in before}
    unpaired_new = {alert.id: alert for alert in after}
    pairs: list[tuple[Alert | None, Alert | None]] = []
    for old, new in candidates:
        if old.id in unpaired_old and new.id in unpaired_new:
            pairs.append((unpaired_old.pop(old.id), unpaired_new.pop(new.id)))
    pairs += [(old, None) for old in unpaired_old.values()]
    return pairs + [(None, new) for new in unpaired_new.values()]


def _tell_of_one_change(old: Alert, new: Alert) -> bool:
    if old.id == new.id:
        return True
    if any(
        getattr(old, name) != getattr(new, name) for name in ("role", "basis", "skill", "version", "step")
    ):
        return False
    overlaps = old.since_sequence <= new.sequence and new.since_sequence <= old.sequence
    # Voided responses shift the counts of those after them, but not their times.
    if old.since and old.time and new.since and new.time:
        overlaps |= old.since <= new.time and new.since <= old.time
    return overlaps and old.change * new.change > 0


def _of_version(alert: Alert, version: str | None) -> Alert:
    """The joint solve knows a subject by its name alone."""
    if alert.role != "subject" or not version:
        return alert
    message = alert.message.replace(alert.name, f"{alert.name} (version {version})", 1)
    return replace(alert, version=version, message=message)


class AlertRegistry:
    """The alerts of one partition or one `Engine`. It remembers which have changed since the last commit."""

    def __init__(self, alerts: Iterable[Alert] = (), *, limit: int | None = MAX_ALERTS) -> None:
        self.alerts: dict[str, Alert] = {}
        self._ids_by_subject: dict[tuple[str, str], set[str]] = {}
        self._limit = limit
        self._changed: set[str] = set()
        for alert in sorted(alerts, key=lambda alert: alert.time or ""):
            self._put(alert)
        self._changed.clear()

    def record(self, findings: Iterable[Finding], base_url: str | None) -> list[Alert]:
        """Returns the alerts that are new, or whose status or severity changed."""
        changed: list[Alert] = []
        for finding in findings:
            if isinstance(finding, FoundChange):
                changed.append(self._put(_alert(finding, base_url)))
                continue
            if isinstance(finding, Retraction):
                changed += self._retract(finding)
                continue
            own = filter(is_open_regression, self.of_subject(finding.scale, finding.subject))
            concerned = [alert for alert in own if _concerns(alert, finding)]
            if isinstance(finding, Recovery):
                changed += [self._put(replace(alert, status="resolved")) for alert in concerned]
            elif concerned and _deserves_another_page(finding.change, concerned):
                changed.append(self._put(_escalated(concerned[0], finding.change)))
        if self._limit and len(self.alerts) > self._limit:
            for alert in sorted(self.alerts.values(), key=is_open_regression)[
                : len(self.alerts) - self._limit * 9 // 10
            ]:
                self._drop(alert)
        return changed

    def _retract(self, finding: Retraction) -> list[Alert]:
        remark = "Withdrawn, since the gain lies in exposed items alone."
        return [
            self._put(replace(alert, status="resolved", message=f"{remark} {alert.message}"))
            for alert in self.of_subject(finding.scale, finding.subject)
            if (alert.role, alert.status) == ("subject", "firing")
            and not is_open_regression(alert)
            and alert.sequence >= finding.since_sequence
        ]

    def reconcile(self, verdict: Verdict, base_url: str | None, version: str | None = None) -> list[Alert]:
        """Brings a party's alerts in line with a verdict, which may come twice. Returns the changes.

        `version` is a subject's newest.
        """
        unclaimed = [
            alert
            for alert in self.of_subject(verdict.scale, verdict.name)
            if alert.role == verdict.role and alert.basis in ("joint", "ambiguous", "item", "canary")
        ]
        changed = []
        for claim in sorted(verdict.claims, key=lambda claim: not claim.is_sure):
            new = replace(
                claim.alert, url=base_url and _page_url(base_url, verdict.scale, verdict.role, verdict.name)
            )
            alike = [old for old in unclaimed if _may_be_one_change(old, new)]
            if old := min(alike, key=lambda old: abs(old.since_sequence - new.since_sequence), default=None):
                unclaimed.remove(old)
                if claim.is_sure:
                    status = "accepted" if old.status == "accepted" else new.status
                    raised = {"id": old.id, "time": old.time, "sequence": old.sequence, "step": old.step}
                    # The onset's count may by now include rows that came late.
                    raised["since_sequence"] = min(new.since_sequence, old.sequence)
                    severity = "critical" if "critical" in (old.severity, new.severity) else old.severity
                    new = _of_version(new, old.version)
                    new = self._put(replace(new, **raised, status=status, severity=severity))
                    changed += [new] * ((old.status, old.severity) != (status, severity))
            elif claim.is_sure:
                changed.append(self._put(_of_version(new, version)))
        ended = [old for old in unclaimed if old.status == "firing" and old.basis != "canary"]
        return changed + [self._put(replace(old, status="resolved")) for old in ended]

    def add(self, alerts: Iterable[Alert]) -> None:
        for alert in alerts:
            self._put(alert)

    def supersede(
        self, scale: str, name: str, recomputed: Sequence[Alert], known: Collection[str], base_url: str | None
    ) -> list[Alert]:
        """Makes a party's alerts those of its corrected history. Returns the changes.

        `known` has the ids of the alerts that it had when that history was read. Later ones stay.
        """
        changed = []
        for old, new in counterparts(self.of_subject(scale, name), recomputed):
            if new is None:
                if old and old.id in known and old.status != "withdrawn":
                    changed.append(
                        self._put(replace(old, status="withdrawn", message=_WITHDRAWN + old.message))
                    )
                continue
            new = replace(new, url=base_url and _page_url(base_url, scale, new.role, name))
            if old is None:
                changed.append(self._put(new))
                continue
            status = "accepted" if old.status == "accepted" else new.status
            # Only a recent change pages, so an old one would otherwise lose its severity.
            severity = "critical" if old.severity == "critical" else new.severity
            new = self._put(replace(new, id=old.id, url=old.url, status=status, severity=severity))
            if (old.status, old.severity) != (status, severity):
                changed.append(new)
        return changed

    def of_scale(self, scale: str) -> list[Alert]:
        return [alert for alert in self.alerts.values() if alert.scale == scale]

    def of_subject(self, scale: str, subject: str) -> list[Alert]:
        found = (self.alerts[alert_id] for alert_id in self._ids_by_subject.get((scale, subject), ()))
        return sorted(found, key=lambda alert: alert.sequence)

    def has_open_regression_like(self, alert: Alert) -> bool:
        party = AlertSource(scale=alert.scale, subject=alert.name, basis=alert.basis, skill=alert.skill)
        return any(
            is_open_regression(other) and _concerns(other, party)
            for other in self.of_subject(alert.scale, alert.name)
        )

    def accept(self, alert_id: str) -> Alert:
        return self._put(replace(self.alerts[alert_id], status="accepted"))

    def erase(self, scale: str, subject: str) -> None:
        """A judge or a tutor of the same name keeps its alerts."""
        for alert in self.of_subject(scale, subject):
            if alert.role == "subject":
                self._drop(alert)

    def discard(self, alerts: Iterable[Alert]) -> None:
        for alert in alerts:
            self._drop(alert)

    def redact(self, alert_id: str, subject: str) -> None:
        """Takes a subject's outputs off an alert's list of those to grade again."""
        if alert := self.alerts.get(alert_id):
            self._put(replace(alert, items=[each for each in alert.items if not is_output_of(each, subject)]))

    def drain_changes(self) -> dict[str, Alert | None]:
        """Alerts to store, and None for those to delete."""
        changed, self._changed = self._changed, set()
        return {alert_id: self.alerts.get(alert_id) for alert_id in changed}

    def _put(self, alert: Alert) -> Alert:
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
