"""xAPI statements, versions 1.0 and 2.0. Only the parts that measurement needs are read and checked."""

from collections.abc import Collection
from typing import Any

from msgspec import Struct, field

from ogive.formats.text.cells import fitted

from .outcomes import Outcome, Skipped, shaped

# Verbs and types of activity are IRIs of many vocabularies, which agree in their last part.
_ANSWERING = ("answered", "responded")
_QUESTIONS = ("cmi.interaction", "interaction", "question")
_COLLECTIONS = ("assessment", "school-assignment", "quiz", "attempt", "lesson", "module", "course")
_VOIDED = "http://adlnet.gov/expapi/verbs/voided"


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

    def __post_init__(self) -> None:
        if self.scaled is not None and not -1 <= self.scaled <= 1:
            raise ValueError("`scaled` is outside -1 to 1")
        ordered = [number for number in (self.min, self.raw, self.max) if number is not None]
        if ordered != sorted(ordered):
            raise ValueError("`raw` must lie from `min` to `max`")


class _Result(Struct):
    score: _Score | None = None
    success: bool | None = None


class _Statement(Struct):
    actor: _Actor
    verb: _Verb
    object: _Object
    id: str | None = None
    result: _Result | None = None
    timestamp: str | None = None
    stored: str | None = None


def is_statement(keys: Collection[str]) -> bool:
    return "actor" in keys and "verb" in keys


def read(record: object) -> Outcome:
    """
    >>> read({
    ...     "actor": {"mbox": "mailto:ada@example.org"},
    ...     "verb": {"id": "http://adlnet.gov/expapi/verbs/answered"},
    ...     "object": {"id": "urn:q1"},
    ...     "result": {"score": {"raw": 3, "max": 4}},
    ... })
    {'subject': 'ada@example.org', 'item': 'urn:q1', 'score': 3.0, 'min_score': 0.0, 'max_score': 4.0}
    """
    statement = shaped(record, _Statement, "xAPI statement")
    if statement.verb.id == _VOIDED:
        return Skipped("voiding", statement.object.id.lower())
    score = _score(statement.result or _Result())
    if not _is_of_one_item(statement):
        is_total = score != Skipped("ungraded") and statement.object.kind == "Activity"
        return Skipped("total" if is_total else "not_an_answer")
    if isinstance(score, Skipped):
        return score if statement.result or _is_answer(statement) else Skipped("not_an_answer")
    if not (subject := statement.actor.identifier):
        return Skipped("unidentified")
    fields: dict[str, Any] = {"subject": fitted(subject), "item": fitted(statement.object.id), **score}
    if statement.id:
        fields["id"] = statement.id.lower()
    if time := statement.timestamp or statement.stored:
        fields["time"] = time
    return fields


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
