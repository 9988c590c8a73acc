"""Caliper events, versions 1.1 and 1.2. Only a `GradeEvent` carries a score."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct

from ogive.formats.text.cells import fitted

from .outcomes import Outcome, Skipped, shaped

VERSIONS = ("http://purl.imsglobal.org/ctx/caliper/v1p1", "http://purl.imsglobal.org/ctx/caliper/v1p2")
_ITEM = "AssessmentItem"

# The entities that an envelope describes beside its events, which may then name them by IRI alone.
Described = Mapping[str, Any]


class Envelope(Struct, rename="camel"):
    sensor: str
    send_time: str
    data_version: str
    data: list[dict[str, Any]]


class _Entity(Struct, rename="camel"):
    """A person, an item, an attempt or a score. Wherever one is expected, its IRI may stand."""

    id: str = ""
    type: str | None = None
    assignee: "_Entity | str | None" = None
    assignable: "_Entity | str | None" = None
    is_part_of: "_Entity | str | None" = None
    attempt: "_Entity | str | None" = None
    score_given: float | None = None
    max_score: float | None = None


class _Event(Struct):
    type: str
    action: str | None = None


class _Grade(Struct, rename="camel"):
    id: str
    event_time: str
    object: _Entity | str
    generated: _Entity | str | None = None


def is_event(keys: Collection[str]) -> bool:
    return "actor" in keys and "action" in keys and ("eventTime" in keys or "@context" in keys)


def is_envelope(keys: Collection[str]) -> bool:
    return "sensor" in keys and "data" in keys


def described_in(data: Sequence[object]) -> Described:
    return {each["id"]: each for each in data if isinstance(each, dict) and isinstance(each.get("id"), str)}


def read(record: object, described: Described) -> Outcome:
    """The learner is the attempt's assignee. The actor is whoever graded it."""

    def entity(named: _Entity | str | None) -> _Entity:
        if isinstance(named, str):
            return (
                shaped(described[named], _Entity, "Caliper entity") if named in described else _Entity(named)
            )
        return named or _Entity()

    event = shaped(record, _Event, "Caliper event")
    if event.type != "GradeEvent":
        is_answer = (event.type, event.action) == ("AssessmentItemEvent", "Completed")
        return Skipped("ungraded" if is_answer else "not_an_answer")
    grade = shaped(record, _Grade, "Caliper event")
    score, attempt = entity(grade.generated), entity(grade.object)
    attempt = attempt if attempt.assignee else entity(score.attempt)
    learner, item = entity(attempt.assignee), entity(attempt.assignable)
    # An attempt at an item is part of an attempt at its assessment.
    if not (learner.id and item.id and (item.type or attempt.is_part_of)):
        return Skipped("unidentified")
    if item.type not in (_ITEM, None):
        return Skipped("total")
    most = item.max_score if score.max_score is None else score.max_score
    if score.score_given is None or most == 0:
        return Skipped("ungraded")
    if most is None:
        return Skipped("no_maximum")
    points = min(max(score.score_given, 0.0), most)  # Caliper allows penalties and extra credit
    names = {"subject": fitted(learner.id), "item": fitted(item.id), "id": fitted(grade.id)}
    return names | {"score": points, "max_score": most, "time": grade.event_time}
