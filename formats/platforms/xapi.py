"""xAPI statements, versions 1.0 and 2.0. Only the parts that measurement needs are read and checked."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from sys import intern
from typing import Any, NamedTuple
from uuid import UUID, uuid5

import msgspec
from msgspec import Struct, field

from ogive.formats.text.cells import as_choice, fitted
from ogive.schema.events import InvalidResponseError

from .outcomes import Outcome, Skipped, shaped
from .repeats import Report

# Verbs and types of activity are IRIs of many vocabularies, which agree in their last part.
_ANSWERING = ("answered", "responded")
_QUESTIONS = ("cmi.interaction", "interaction", "question")
_COLLECTIONS = ("assessment", "school-assignment", "quiz", "attempt", "lesson", "module", "course")
_VOIDED = "http://adlnet.gov/expapi/verbs/voided"
_WITH_OPTIONS = ("choice", "true-false", "likert")  # in other interactions the response is typed text
_KEYS_OF_EXPORTS = ("statement", "_source", "event")  # Learning Locker's, and those of Ralph's backends
_OTHER_THAN_A_PROBLEM = re.compile(r"\+type@(?!problem\+)")  # in the id of an Open edX block
_DURATION = re.compile(r"P(?:(\d+)D)?T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?")
_SECONDS_IN = (86_400, 3600, 60, 1)
_MOST_SECONDS = 1e9
_ID_NAMESPACE = UUID("6f676976-6500-4000-8000-000078617069")


class ScoredStatement(NamedTuple):
    """A statement that holds the score of one item."""

    fields: dict[str, Any]  # of a response
    report: Report


class _Account(Struct, rename="camel"):
    home_page: str
    name: str | int


class _Actor(Struct):
    kind: str = field(name="objectType", default="Agent")
    account: _Account | None = None
    mbox: str | None = None
    openid: str | None = None
    mbox_sha1sum: str | None = None

    def __post_init__(self) -> None:
        if self.kind != "Group" and not self.identifier:
            raise ValueError("an agent needs an `account`, `mbox`, `openid` or `mbox_sha1sum`")

    @property
    def identifier(self) -> str | None:
        if self.account:  # a name is unique only within its site
            return f"{self.account.name}@{self.account.home_page.rstrip('/')}"
        if self.mbox:
            return self.mbox.removeprefix("mailto:")
        return self.openid or (self.mbox_sha1sum and self.mbox_sha1sum.lower())


class _Verb(Struct):
    id: str


class _Definition(Struct, rename="camel"):
    type: str = ""
    interaction_type: str | None = None


class _Object(Struct):
    kind: str = field(name="objectType", default="Activity")
    id: str = ""
    definition: _Definition | None = None

    def __post_init__(self) -> None:
        if self.kind in ("Activity", "StatementRef") and not self.id:
            raise ValueError("an activity or a reference needs an `id`")


class _Score(Struct):
    scaled: float | None = None
    raw: float | None = None
    min: float | None = None
    max: float | None = None

    @property
    def fault(self) -> str | None:
        if self.scaled is not None and not -1 <= self.scaled <= 1:
            return "`scaled` is outside -1 to 1"
        ordered = [number for number in (self.min, self.raw, self.max) if number is not None]
        return None if ordered == sorted(ordered) else "`raw` must lie from `min` to `max`"


class _Result(Struct):
    score: _Score | None = None
    success: bool | None = None
    response: Any = None
    duration: Any = None


class _Statement(Struct):
    actor: _Actor
    verb: _Verb
    object: _Object
    id: str | None = None
    result: _Result | None = None
    timestamp: str | None = None
    stored: str | None = None
    context: Any = None


def is_statement(keys: Collection[str]) -> bool:
    return "actor" in keys and "verb" in keys


def statement_in(record: dict[str, Any]) -> dict[str, Any] | None:
    """The statement that a record store has exported under a key of its own."""
    for key in _KEYS_OF_EXPORTS if may_wrap_statements(record) else ():
        inner = record.get(key)
        if isinstance(inner, str):  # ClickHouse keeps it as text
            with suppress(ValueError, RecursionError):
                inner = msgspec.json.decode(inner)
        if isinstance(inner, dict) and is_statement(inner):
            return inner
    return None


def may_wrap_statements(keys: Collection[str]) -> bool:
    """A key `event` alone is too common to slow the reading down for."""
    is_of_clickhouse = "event" in keys and "event_id" in keys
    return is_of_clickhouse or any(key in keys for key in ("statements", "statement", "_source"))


def derived_id(statement: dict[str, Any]) -> str | None:
    """An id that is the same whenever the statement is sent. Moodle gives its statements none.

    Without a time stamp there is none, since a retry could not be told from a second answer.
    """
    if not statement.get("timestamp"):
        return None
    parts = [statement.get(key) for key in ("actor", "result", "timestamp")]
    parts += [_member(statement, key, "id") for key in ("verb", "object")]
    return str(uuid5(_ID_NAMESPACE, json.dumps(parts, sort_keys=True)))


def read(record: dict[str, Any]) -> ScoredStatement | Skipped:
    """
    >>> read({
    ...     "actor": {"mbox": "mailto:ada@example.org"},
    ...     "verb": {"id": "http://adlnet.gov/expapi/verbs/answered"},
    ...     "object": {"id": "urn:q1"},
    ...     "result": {"score": {"raw": 3, "max": 4}},
    ... }).fields
    {'subject': 'ada@example.org', 'item': 'urn:q1', 'score': 3.0, 'min_score': 0.0, 'max_score': 4.0}
    """
    statement = shaped(record, _Statement, "xAPI statement")
    if statement.verb.id == _VOIDED:
        return Skipped("voiding", statement.object.id.lower())
    result = statement.result or _Result()
    score = _score(result)
    if not _is_of_one_item(statement):
        is_total = score != Skipped("ungraded") and statement.object.kind == "Activity"
        return Skipped("total" if is_total else "not_an_answer")
    # Only now, since Moodle's totals can exceed their maximum, and one of them must not refuse a batch.
    if result.score and result.score.fault:
        raise InvalidResponseError("invalid_field", None, f"not a valid xAPI statement: {result.score.fault}")
    if isinstance(score, Skipped):
        return score if statement.result or _is_answer(statement) else Skipped("not_an_answer")
    if not (subject := statement.actor.identifier):
        return Skipped("unidentified")
    fields: dict[str, Any] = {"subject": fitted(subject), "item": fitted(statement.object.id), **score}
    definition = statement.object.definition or _Definition()
    optional = {
        "id": statement.id.lower() if statement.id else derived_id(record),
        "time": statement.timestamp or statement.stored,
        "seconds": _seconds(result.duration),
        "choice": as_choice(result.response) if definition.interaction_type in _WITH_OPTIONS else None,
    }
    fields |= {name: value for name, value in optional.items() if value is not None}
    report = Report(
        id=fields.get("id"),
        subject=intern(fields["subject"]),  # a file's reports are all held to its end
        item=intern(fields["item"]),
        verb=intern(_last_part(statement.verb.id)),
        timestamp=statement.timestamp,
        score=fields["score"],
        parents=_parents(statement.context),
        is_echo=_is_echo(statement),
    )
    return ScoredStatement(fields, report)


def _is_echo(statement: _Statement) -> bool:
    """Open edX tells of a graded problem as `evaluated`, and again as an `attempted` question."""
    kind = _last_part((statement.object.definition or _Definition()).type)
    is_attempted_question = kind == "question" and _last_part(statement.verb.id) == "attempted"
    return is_attempted_question and not _OTHER_THAN_A_PROBLEM.search(statement.object.id)


def _parents(context: object) -> tuple[str, ...]:
    parents = _member(context, "contextActivities", "parent")
    names = [_member(parent, "id") for parent in (parents if isinstance(parents, list) else [parents])]
    return tuple(intern(fitted(name)) for name in names if isinstance(name, str))


def _member(value: Any, *keys: str) -> Any:
    """For the parts that need not be valid. PHP writes an empty object as `[]`."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _seconds(duration: object) -> float | None:
    """
    >>> _seconds("PT1M2.5S"), _seconds("soon")
    (62.5, None)
    """
    if not (isinstance(duration, str) and (found := _DURATION.fullmatch(duration))):
        return None
    seconds = sum(float(count or 0) * unit for count, unit in zip(found.groups(), _SECONDS_IN, strict=True))
    return seconds if seconds <= _MOST_SECONDS else None


def _is_answer(statement: _Statement) -> bool:
    return _last_part(statement.verb.id) in _ANSWERING


def _is_of_one_item(statement: _Statement) -> bool:
    definition = statement.object.definition or _Definition()
    kind = _last_part(definition.type)
    # H5P calls a set of questions a compound interaction.
    if (
        statement.object.kind != "Activity"
        or kind in _COLLECTIONS
        or definition.interaction_type == "compound"
    ):
        return False
    return kind in _QUESTIONS or bool(definition.interaction_type) or _is_answer(statement)


def _score(result: _Result) -> Outcome:
    """Points come first: some platforms scale them to -1..1, and others to 0..1. A penalty counts as 0."""
    score = result.score or _Score()
    if score.raw is not None and score.max is not None:
        low = score.min or 0.0
        if score.max <= low:
            return Skipped("ungraded")
        return {"score": max(score.raw, low), "min_score": low, "max_score": score.max}
    if score.scaled is not None:
        return {"score": max(score.scaled, 0.0)}
    if result.success is not None:
        return {"score": float(result.success)}
    return Skipped("ungraded" if score.raw is None else "no_maximum")


def _last_part(iri: str) -> str:
    return iri.rpartition("/")[2].rpartition("#")[2].lower()


def voiding_statement(statement_id: str) -> dict[str, Any]:
    """The least statement that voids another.

    >>> read(voiding_statement("0b8f6a52-4c1e-4d57-9a3b-7e2f10c4d968")).voids
    '0b8f6a52-4c1e-4d57-9a3b-7e2f10c4d968'
    """
    return {
        "actor": {"objectType": "Group", "member": []},
        "verb": {"id": _VOIDED},
        "object": {"objectType": "StatementRef", "id": statement_id},
    }
