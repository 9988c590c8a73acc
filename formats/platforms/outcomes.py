"""What an event turns out to be: the fields of a response, or a reason to count it and pass on."""

from collections import Counter
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from ogive.schema.events import InvalidResponseError

Shape = TypeVar("Shape")

Reason = Literal[
    "total",
    "summary",
    "ungraded",
    "no_maximum",
    "not_an_answer",
    "unidentified",
    "later_attempt",
    "repeat",
    "voided",
    "voiding",
    "filtered",
]
_WORDS: dict[Reason, str] = {
    "total": "totals of a quiz or a course",
    "summary": "rows of averages",
    "ungraded": "answers with no score",
    "no_maximum": "scores with no maximum",
    "not_an_answer": "events that are no answers",
    "unidentified": "scores of no known learner or item",
    "later_attempt": "later attempts at a step",
    "repeat": "second statements of one answer",
    "voided": "voided statements",
    "voiding": "statements that void another",
    "filtered": "records outside the mapping's filter",
}


class Skipped(NamedTuple):
    reason: Reason
    voids: str | None = None  # the id of a response that must not count


Outcome = dict[str, Any] | Skipped


def in_words(skipped: Counter[Reason]) -> str:
    """
    >>> in_words(Counter(["total", "ungraded", "total"]))
    'totals of a quiz or a course: 2; answers with no score: 1'
    """
    return "; ".join(f"{_WORDS[reason]}: {count:,}" for reason, count in skipped.most_common() if count)


def shaped(record: object, shape: type[Shape], noun: str) -> Shape:
    try:
        return msgspec.convert(record, shape, strict=False)
    except (msgspec.ValidationError, RecursionError) as error:
        raise InvalidResponseError("invalid_field", None, f"not a valid {noun}: {str(error)[:200]}") from None
