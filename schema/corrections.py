"""Corrections of responses that were sent earlier, and the record of them."""

import math
import re
import secrets
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

import msgspec
from msgspec import Meta, Struct

from .events import InvalidResponseError, Name, Text, explain_malformed, unix_seconds

MAX_CORRECTIONS = 10_000  # on one scale

Shape = TypeVar("Shape")
Action = Literal["void", "rescore", "merge", "rename"]


class Where(Struct, omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    """Chooses the responses that match every field that is given.

    `since` and `until` go by a response's `time`, or by its arrival if it has none. `until` is the first
    moment that is left out. After construction both are in Unix seconds.
    """

    subject: Name | None = None
    id: Name | None = None
    item: Name | None = None
    skill: Name | None = None
    version: Name | None = None
    step: float | None = None
    session: Name | None = None
    judge: Name | None = None
    tag: Text | None = None
    since: float | str | None = None
    until: float | str | None = None

    def __post_init__(self) -> None:
        self.since = _moment("since", self.since)
        self.until = _moment("until", self.until)
        if self.since is not None and self.until is not None and self.since >= self.until:
            raise ValueError("`since` must be before `until`, which is the first moment that is left out")

    def given(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in Where.__struct_fields__}
        return {name: value for name, value in values.items() if value is not None}


def _moment(field: str, given: float | str | None) -> float | None:
    if re.fullmatch(r"(19|20)\d\d(\d\d){0,2}", str(given)):
        raise ValueError(
            f"`{field}` could be a date or Unix seconds: write a date as 2026-01-31, or {given}.0"
        )
    try:
        return None if given is None else unix_seconds(given)
    except InvalidResponseError as error:
        raise ValueError(str(error).replace("`time`", f"`{field}`")) from None


class Correction(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A change to the responses of one scale that were sent before it.

    Args:
        action: `void` withdraws the responses, `rescore` gives an item's responses other scores, `merge`
            gives a subject's responses to another, and `rename` gives a skill or an item another name.
        where: The responses that it concerns, as a mapping with any of `subject`, `id`, `item`, `skill`,
            `version`, `step`, `session`, `judge`, `tag`, `since` and `until`.
        scores: For `rescore`, the new score for each old one.
        choice: For `rescore`, the right option or options. Other choices get the lowest score.
        into: For `merge`, the subject that gets the responses.
        to: For `rename`, the new name.
        dry_run: Only count the responses.
        reason: A note for the record.
        id: Makes the correction safe to send twice.

    Raises:
        ValueError: The action lacks a field that it needs, or has one that it cannot use.

    >>> Correction("rescore", {"item": "q7"}, scores={0: 1, 1: 0}).score_map()
    {0.0: 1.0, 1.0: 0.0}
    """

    action: Action
    where: Where
    scores: Annotated[dict[str, float], Meta(min_length=1, max_length=1000)] | None = None
    choice: Text | Annotated[tuple[Text, ...], Meta(min_length=1, max_length=100)] | None = None
    into: Name | None = None
    to: Name | None = None
    dry_run: bool = False
    reason: Text | None = None
    id: Name | None = None

    def __post_init__(self) -> None:
        if isinstance(self.where, Mapping):
            self.where = _converted(_loosened(self.where), Where)
        if self.scores:
            self.scores = {str(old): new for old, new in self.scores.items()}
            self.score_map()
        self._check_fields()

    def score_map(self) -> dict[float, float]:
        try:
            found = {float(old): float(new) for old, new in (self.scores or {}).items()}
        except ValueError:
            raise ValueError('`scores` maps each old score to a new one, such as {"0": 1, "1": 0}') from None
        if len(found) < len(self.scores or {}) or not all(map(math.isfinite, [*found, *found.values()])):
            raise ValueError("`scores` must name each old score once, and hold only finite numbers")
        return found

    def with_id(self) -> Self:
        """With a random id, if it has none."""
        return self if self.id else msgspec.structs.replace(self, id=secrets.token_hex(8))

    def subjects(self) -> list[str]:
        """Those that it names."""
        return [name for name in (self.where.subject, self.into) if name]

    def _check_fields(self) -> None:
        chosen = self.where.given().keys()
        given = {name for name in ("scores", "choice", "into", "to") if getattr(self, name) is not None}
        if not chosen:
            raise ValueError("`where` is empty: say which responses are meant")
        match self.action:
            case "void" if given:
                raise ValueError(f"`void` takes no `{min(given)}`")
            case "rescore" if given not in ({"scores"}, {"choice"}) or "item" not in chosen:
                raise ValueError("`rescore` needs `where.item`, and either `scores` or the right `choice`")
            case "merge" if given != {"into"} or "subject" not in chosen:
                raise ValueError("`merge` needs `where.subject`, and the subject to merge it `into`")
            case "merge" if self.into == self.where.subject:
                raise ValueError("`into` is the subject itself")
            case "rename" if given != {"to"} or chosen not in ({"item"}, {"skill"}):
                raise ValueError("`rename` needs the new name in `to`, and only `item` or `skill` in `where`")
            case "rename" if self.to in (self.where.item, self.where.skill):
                raise ValueError("`to` is the name that it has already")
            case _ if self.action not in ("void", "rescore", "merge", "rename"):
                raise ValueError("`action` must be void, rescore, merge or rename")


class CorrectionRecord(Struct, kw_only=True):
    """A correction that was made, or with no `id` one that a dry run has counted.

    Attributes:
        id: What undoes it.
        scale: The scale's name.
        action: `void`, `rescore`, `merge` or `rename`.
        correction: As it was sent. None once a subject that it named has been erased.
        responses: How many it changed. For one that came through Kafka, None until they have been counted.
        summarised: How many it may concern but cannot change, because only a summary of them is kept.
        note: Says that in words, if there are any.
        by: The name of the token that sent it.
        time: When it was made, in ISO 8601.
        undone_by: The name of the token that took it back.
        undone_time: When it was taken back. None while it is in force.

    >>> from ogive.streams import Engine
    >>> engine = Engine()
    >>> _ = engine.respond({"subject": "ada", "score": 1})
    >>> record = engine.correct({"action": "void", "where": {"subject": "ada"}, "dry_run": True})
    >>> record.id, record.responses
    (None, 1)
    """

    id: str | None
    scale: str
    action: str
    correction: Correction | None
    responses: int | None
    summarised: int = 0
    note: str | None = None
    by: str | None = None
    time: str | None = None
    undone_by: str | None = None
    undone_time: str | None = None


class CorrectionMessage(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A correction, or the id of one to undo, as a record on the topic of responses."""

    scale: Name = "default"
    correction: Correction | None = None
    undo: Name | None = None
    by: Name | None = None
    responses: int | None = None  # where the sender has counted them
    summarised: int = 0

    def __post_init__(self) -> None:
        if (self.correction is None) == (self.undo is None):
            raise ValueError("give either a `correction` or the id of one to `undo`")
        if self.correction and self.correction.dry_run:
            raise ValueError("a dry run needs a reply, so ask for it over HTTP")


def voiding_of(statement_id: str) -> Correction:
    """What an xAPI statement that voids another asks for. It does not name the learner."""
    return Correction(
        "void", Where(id=statement_id[:200]), reason="voided by xAPI", id=f"xapi-{statement_id[:200]}"
    )


def parse_correction(raw: bytes) -> Correction:
    """Raises `ValueError`, which names the field."""
    return _converted(_loosened(_object_in(raw)), Correction)


def check_correction(correction: Correction | Mapping[str, Any]) -> Correction:
    """Holds a Python value to the rules of `parse_correction`."""
    try:
        return parse_correction(msgspec.json.encode(correction, enc_hook=_plain))
    except TypeError as error:
        raise ValueError(f"the correction is not valid: {error}") from None


def check_where(filters: Mapping[str, Any]) -> Where:
    return _converted(_loosened(msgspec.json.decode(msgspec.json.encode(filters, enc_hook=_plain))), Where)


def parse_message(raw: bytes) -> CorrectionMessage | None:
    """None for a record that is not meant as one. Raises `InvalidResponseError` for a faulty one."""
    try:
        fields = _object_in(raw)
    except ValueError:
        return None
    if "subject" in fields or not fields.keys() & {"correction", "undo"}:
        return None
    try:
        return _converted(_loosened(fields), CorrectionMessage)
    except ValueError as error:
        raise InvalidResponseError("invalid_field", None, str(error)) from None


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be part of it")


def _object_in(raw: bytes) -> dict[str, Any]:
    try:
        fields = msgspec.json.decode(raw)
    except (ValueError, RecursionError) as error:
        raise explain_malformed(raw, error) from None
    if not isinstance(fields, dict):
        raise ValueError("a correction must be a JSON object")
    return fields


_NAMES = {
    "scale",
    "subject",
    "id",
    "item",
    "skill",
    "version",
    "session",
    "judge",
    "tag",
    "choice",
    "into",
    "to",
}


def _loosened(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A whole number stands for a name, as it does in a response."""
    loose = dict(fields)
    for name, value in fields.items():
        if name in ("correction", "where") and isinstance(value, Mapping):
            loose[name] = _loosened(value)
        elif name in _NAMES and isinstance(value, list):
            loose[name] = [str(each) if type(each) is int else each for each in value]
        elif name in _NAMES and type(value) is int:
            loose[name] = str(value)
    return loose


def _converted(fields: Mapping[str, Any], shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(fields, shape)
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("`$.", "`")[:300]) from None
