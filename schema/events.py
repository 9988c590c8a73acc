"""What users send, and the one place where a response is checked."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from ogive.models.bank import MAX_SKILLS, ScoreType

from .column_names import RESPONSE_COLUMNS, find_columns, plain_name

MAX_NAME_LENGTH = 256
MAX_CANDIDATES = 10_000
MAX_TAGS = 100
MAX_TEXT_LENGTH = 2048  # of a tag, a link or a choice
MAX_RESPONSE_BYTES = 512 * 1024
MAX_RESPONSES_PER_REQUEST = 10_000
MAX_REQUEST_BYTES = 16 * 1024 * 1024
EARLIEST_TIME = datetime(1900, 1, 1, tzinfo=UTC).timestamp()
LATEST_TIME = datetime(2100, 1, 1, tzinfo=UTC).timestamp()
# How an `error` starts if the subject answered, and the answer got no grade.
GRADER_FAILED = "grader failed:"
UNSCORED = "unscored:"

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
Text = Annotated[str, Meta(min_length=1, max_length=MAX_TEXT_LENGTH)]
Points = Annotated[float, Meta(ge=-1e9, le=1e9)]
Length = Annotated[float, Meta(ge=0, le=1e9)]


class Response(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """One answer by one subject. docs/reference.md explains every field.

    Args:
        subject: Who answered.
        score: How well, from `min_score` to `max_score`. It may be left out with an `error` or `void`.
        item: What was answered. Leave it out for a prompt that is never asked again.
        scale: The scale that the response is measured on.
        id: Makes the response safe to send twice. Other content under a known id replaces the response.
        time: ISO 8601 or Unix seconds. After construction it is in Unix seconds.
        skill: One name or several. By default, the item's.
        min_score: The worst score that can be had.
        max_score: The best.
        score_type: `grade`, `fraction` or `count`. By default the item's, and else the scale's.
        error: Why the run or the grading failed. Such a response is counted, and never scored. One that
            starts with `grader failed:` or `unscored:` is not held against the subject.
        version: A model's release.
        step: Its training step.
        session: The sitting. By default, a long gap starts a new one.
        feedback: False marks a probe that teaches nothing. Text names the kind, such as "hint".
        candidates: The items from which the next may be chosen.
        judge: Who graded it.
        judge_version: That judge's release.
        output: The id of what was graded, which links two judges' grades of it.
        opponent: Makes it a pairwise comparison, in which 1 is a win.
        tutor: Who helped.
        family: The subject's family of models, for a judge's self-preference.
        judge_family: The judge's.
        length: That of the output, for a judge's length bias.
        opponent_length: That of the opponent's output.
        tags: Each is `name=value` or plain.
        group: The subject's class or cohort.
        cluster: Names the responses that share their luck, such as the questions on one passage.
        link: The URL of the trace or transcript.
        seconds: How long the answer took.
        choice: The option that was chosen.
        mode: The activity, such as "placement".
        parent: The subject or version that this one was forked from.
        revision: Orders the sendings of one `id`. The highest stands.
        void: Withdraws the response that has this `id`.
        lower_is_better: In place of the scale's setting, for this score.

    Raises:
        ValueError: The score is missing or out of bounds, or the time cannot be read.

    >>> Response("007", score=1, item="q1", time="1970-01-02").time
    86400.0
    """

    subject: Name
    score: float | None = None
    item: Name | None = None
    scale: Name = "default"
    id: Name | None = None
    time: float | str | None = None
    skill: Name | Annotated[tuple[Name, ...], Meta(max_length=MAX_SKILLS)] | None = None
    min_score: Points = 0.0
    max_score: Points = 1.0
    score_type: ScoreType | None = None
    error: Annotated[str, Meta(min_length=1)] | None = None
    version: Name | None = None
    step: Annotated[float, Meta(ge=0, le=1e18)] | None = None
    session: Name | None = None
    feedback: bool | Name = True
    candidates: Annotated[tuple[Name, ...], Meta(max_length=MAX_CANDIDATES)] | None = None
    judge: Name | None = None
    judge_version: Name | None = None
    output: Name | None = None
    opponent: Name | None = None
    tutor: Name | None = None
    family: Name | None = None
    judge_family: Name | None = None
    length: Length | None = None
    opponent_length: Length | None = None
    tags: Annotated[tuple[Text, ...], Meta(max_length=MAX_TAGS)] | None = None
    group: Name | None = None
    cluster: Name | None = None
    link: Text | None = None
    seconds: Length | None = None
    choice: Text | None = None
    mode: Name | None = None
    parent: Name | None = None
    revision: Annotated[int, Meta(ge=0, le=2**53)] | None = None
    void: bool = False
    lower_is_better: bool | None = None

    def __post_init__(self) -> None:
        if self.void:
            if self.id is None:
                raise InvalidResponseError(
                    "missing_field", "id", "is required, to say which response is void"
                )
        elif self.error is None and not (
            self.score is not None and self.min_score <= self.score <= self.max_score != self.min_score
        ):
            raise self._score_fault()
        if self.time is not None:
            self.time = unix_seconds(self.time)
        if self.opponent == self.subject:
            raise OwnOpponentError("invalid_field", "opponent", "is the subject itself")

    def _score_fault(self) -> "InvalidResponseError":
        if self.score is None:
            return InvalidResponseError("missing_field", "score", "is required, unless there is an `error`")
        if not self.min_score < self.max_score:
            return InvalidResponseError("out_of_range", "max_score", "must be above `min_score`")
        if self.score != self.score:
            return InvalidResponseError("invalid_field", "score", "is not a number")
        bounds = f"{self.min_score:g} to {self.max_score:g}; set `min_score` and `max_score` to widen that"
        return InvalidResponseError("out_of_range", "score", f"{self.score:g} is outside {bounds}")


def is_ungraded(error: str | None) -> bool:
    """Whether an `error` lies with the grading, and so is no fault of the subject."""
    return error is not None and error.startswith((GRADER_FAILED, UNSCORED))


Cause = Literal[
    "not_json", "missing_field", "invalid_field", "out_of_range", "too_large", "limit", "internal"
]


class Rejection(Struct):
    """A response that could not be used.

    Attributes:
        cause: The kind of fault, such as `missing_field`.
        field: The field at fault, if it is one field.
        message: The fault in words.
        source: Where the response stood: `topic:partition:offset`, or `file:line`.
        original: Its bytes, which JSON carries as Base64.

    >>> fault = InvalidResponseError("missing_field", "subject", "is required")
    >>> fault.rejection("answers.csv:7", b"{}").message
    '`subject` is required'
    """

    cause: Cause
    field: str | None
    message: str
    source: str
    original: bytes


class Problem(Struct):
    """The body of an HTTP error. `index` is the place of a bad response in an array."""

    error: str
    cause: str | None = None
    field: str | None = None
    index: int | None = None


class InvalidResponseError(ValueError):
    def __init__(self, cause: Cause, field: str | None, problem: str) -> None:
        super().__init__(f"`{field}` {problem}" if field else problem)
        self.cause: Cause = cause
        self.field = field

    def rejection(self, source: str, original: bytes) -> Rejection:
        return Rejection(self.cause, self.field, str(self), source, original[:MAX_RESPONSE_BYTES])


class OwnOpponentError(InvalidResponseError):
    """Arenas log such games. A stream rejects them one by one, and a whole table keeps them for its job."""


def unix_seconds(time: float | str | datetime) -> float:
    if isinstance(time, datetime):
        time = time.isoformat()
    if isinstance(time, str):
        time = float(time) if _NUMBER.fullmatch(time) else _parse_iso(time)
    if not EARLIEST_TIME <= time <= LATEST_TIME:
        problem = f"{time:.15g} is outside the years 1900 to 2100; send Unix seconds, not milliseconds"
        raise InvalidResponseError("out_of_range", "time", problem)
    return time


def _parse_iso(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        problem = f"{text[:40]!r} is neither ISO 8601 nor Unix seconds"
        raise InvalidResponseError("invalid_field", "time", problem) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


_NUMBER = re.compile(r"-?\d+(\.\d*)?([eE][+-]?\d+)?")
_FIELD_IN_MESSAGE = re.compile(r"(?: - at `\$\.|missing required field `)(\w+)[^`]*`$")
_TEXT_FIELDS = {"subject", "item", "scale", "id", "skill", "version", "session", "candidates"}
_TEXT_FIELDS |= {"judge", "judge_version", "output", "opponent", "tutor", "family", "judge_family"}
_TEXT_FIELDS |= {"group", "cluster", "link", "choice", "mode", "parent"}
_FIELD_NAMES = {field: RESPONSE_COLUMNS[field] for field in Response.__struct_fields__}
# It refuses a field that it does not know, which may be a known one under another spelling.
_decode_exact = msgspec.json.Decoder(Response).decode
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_EMPTY = msgspec.Raw(b"null"), msgspec.Raw(b'""')


def parse_response(raw: bytes) -> Response:
    """Decodes one JSON response, or raises `InvalidResponseError`.

    >>> parse_response(b'{"subject": 7, "score": true, "item": ""}').subject
    '7'
    """
    if len(raw) > MAX_RESPONSE_BYTES:
        raise InvalidResponseError("too_large", None, f"a response may have {MAX_RESPONSE_BYTES:,} bytes")
    try:
        return _decode_exact(raw)
    except (ValueError, RecursionError):
        return _parse_loose(raw)


def parse_responses(raws: Sequence[bytes]) -> tuple[list[Response], dict[int, InvalidResponseError]]:
    """The usable responses in order, and by position what is wrong with the others."""
    if max(map(len, raws), default=0) <= MAX_RESPONSE_BYTES:
        with suppress(ValueError, RecursionError):
            return list(map(_decode_exact, raws)), {}
    responses, faults = [], {}
    for row, raw in enumerate(raws):
        try:
            responses.append(parse_response(raw))
        except InvalidResponseError as fault:
            faults[row] = fault
    return responses, faults


def check_response(response: Response | Mapping[str, Any]) -> Response:
    """Holds a Python value to the rules of `parse_response`. NumPy's numbers and arrays count as Python's."""
    try:
        return parse_response(encode(response))
    except (TypeError, UnicodeError) as error:
        raise InvalidResponseError("invalid_field", None, str(error)) from None


def check_responses(responses: Iterable[Response | Mapping[str, Any]]) -> list[Response]:
    if isinstance(responses, Mapping | str | bytes) or not isinstance(responses, Iterable):
        raise ValueError(f"expected a list of responses, not a {type(responses).__name__}")
    checked: list[Response] = []
    for response in responses:
        try:
            checked.append(check_response(response))
        except InvalidResponseError as fault:
            fault.args = (f"response {len(checked)}: {fault}",)
            raise
    return checked


def _plain(value: Any) -> Any:
    """What JSON can hold of a value of NumPy, pandas or PyTorch."""
    if isinstance(value, Mapping):
        return dict(value)
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas is slow to import
        return None
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if type(value).__name__ == "datetime64":
        return value.astype("datetime64[us]").item()
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} cannot be part of a response")
    return value.tolist()


encode = msgspec.json.Encoder(enc_hook=_plain).encode


def _parse_loose(raw: bytes) -> Response:
    """Accepts other spellings of fields, numbers as names, text as scores, and empty fields."""
    try:
        fields = _decode_object(raw)
    except msgspec.ValidationError:
        raise InvalidResponseError("not_json", None, "a response must be a JSON object") from None
    except (ValueError, RecursionError) as error:
        raise explain_malformed(raw, error) from None
    present = {name: value for name, value in fields.items() if value not in _EMPTY}
    while True:
        keys = _keys_of_fields(tuple(present))
        try:
            return msgspec.convert(_by_field(present, keys), Response, strict=False)
        except msgspec.ValidationError as error:
            fault = explain_invalid(error)
        key = keys[fault.field][0] if fault.field in keys else None
        if key is None or plain_name(key) == plain_name(fault.field or ""):
            raise fault
        # A word such as `date` or `question` that does not fit the field was meant as something else.
        del present[key]


@lru_cache(256)
def _keys_of_fields(keys: tuple[str, ...]) -> dict[str, list[str]]:
    """The keys that stand for each field, by the rules for the columns of a file."""
    columns = find_columns(keys, _FIELD_NAMES)
    return {field: [keys[position] for position in positions] for field, positions in columns.items()}


def _by_field(given: dict[str, msgspec.Raw], keys: dict[str, list[str]]) -> dict[str, Any]:
    fields = {}
    for field, (key, *others) in keys.items():
        for other in others:
            if given[other] != given[key]:
                raise InvalidResponseError(
                    "invalid_field", field, f"is given twice, as {key!r} and {other!r}"
                )
        try:
            fields[field] = _loosen(field, msgspec.json.decode(given[key]))
        except (ValueError, RecursionError) as error:
            raise InvalidResponseError("not_json", None, f"not JSON: {error}") from None
    return fields


def _loosen(name: str, value: Any) -> Any:
    if name in _TEXT_FIELDS:
        return [_as_text(part) for part in value] if isinstance(value, list) else _as_text(value)
    if name == "tags":
        return as_tags(value) or None
    if name == "error":
        return str(value) if value else None
    return float(value) if name == "score" and isinstance(value, bool) else value


def as_tags(value: Any) -> list[Any]:
    """
    >>> as_tags({"language": "ko", "turn": 3, "paid": True, "region": None})
    ['language=ko', 'turn=3', 'paid=true']
    """
    if not isinstance(value, dict):
        return [_as_text(tag) for tag in (value if isinstance(value, list) else [value])]
    tags = []
    for name, given in value.items():
        for each in given if isinstance(given, list) else [given]:
            if each is not None:
                text = each if isinstance(each, str) else msgspec.json.encode(each).decode()
                tags.append(f"{name}={text}")
    return tags


def _as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def explain_malformed(raw: bytes, error: Exception) -> InvalidResponseError:
    # Python's own encoder writes NaN and Infinity, which JSON does not have.
    if found := re.search(rb'"(\w{1,40})"\s*:\s*(NaN|-?Infinity)', raw):
        return InvalidResponseError("invalid_field", found[1].decode(), f"is {found[2].decode()}")
    return InvalidResponseError("not_json", None, f"not JSON: {error}")


def explain_invalid(error: msgspec.ValidationError) -> InvalidResponseError:
    if isinstance(error.__cause__, InvalidResponseError):
        return error.__cause__
    found = _FIELD_IN_MESSAGE.search(str(error))
    field = found[1] if found else None
    if "missing required" in str(error):
        return InvalidResponseError("missing_field", field, "is required")
    problem = str(error).split(" - at")[0][:200]  # it may quote a value of any length
    return InvalidResponseError("invalid_field", field, f"is not valid: {problem}")
