"""What every tool's records are first turned into: evaluations, and the spans that they are about."""

from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

Attributes = dict[str, Any]  # under OpenTelemetry's names, whichever tool they come from


class Evaluation(Struct, kw_only=True, omit_defaults=True):
    """One grader's result for one output, on one criterion."""

    id: str  # the same however often it is exported
    name: str
    value: float | None = None
    label: str | None = None
    error: str | None = None
    time: float | str | None = None
    seconds: float | None = None  # that the answer took
    revision: int = 0  # when it was last changed, in microseconds, if its tool can change it

    # Where its tool says what the value means:
    min_score: float | None = None
    max_score: float | None = None
    lower_is_better: bool | None = None
    has_placeholder: bool = False  # the value is 0, which may stand for no value

    # What was evaluated:
    trace_id: str = ""
    span_id: str = ""  # empty where it is a whole trace or a conversation
    response_id: str = ""
    attributes: Attributes = {}
    resource: Attributes = {}  # of the program that reported it


class Span(Struct, kw_only=True, omit_defaults=True):
    """As much of a span as may describe an evaluation."""

    trace_id: str
    span_id: str
    parent_id: str = ""
    response_id: str = ""
    start: float = 0
    end: float = 0
    is_evaluator: bool = False
    attributes: Attributes = {}
    resource: Attributes = {}


@dataclass
class Findings:
    """What an export holds."""

    evaluations: list[Evaluation] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # one for each evaluation that is malformed
    others: int = 0  # records that hold no evaluation
