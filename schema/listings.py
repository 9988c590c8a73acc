"""The service's lists of scales, subjects and responses."""

from typing import Any, Literal

from msgspec import Struct

from .events import Response

Order = Literal["highest", "lowest"]


class ScaleOverview(Struct):
    """`low` and `high` bound the middle 80% of its subjects' abilities."""

    name: str
    responses: int
    subjects: int
    items: int
    low: float | None = None
    median: float | None = None
    high: float | None = None


class ScaleStatus(Struct):
    """`settled` is true once all reads and alerts cover every committed response and correction."""

    name: str
    responses: int  # with a score
    subjects: int
    items: int
    corrections: int  # that are in force
    bank_version: int
    settled: bool
    settings: dict[str, Any]


class ScaleList(Struct):
    total: int
    scales: list[ScaleOverview]


class SubjectRank(Struct):
    rank: int
    subject: str
    theta: float
    se: float
    responses: int


class SubjectList(Struct):
    """Part of a scale's subjects, as they stood at `time`. `total` counts all that match the search."""

    time: str
    total: int
    subjects: list[SubjectRank]


class KeptResponse(Response, kw_only=True):
    """A response as it now stands, and when it first arrived."""

    received: str


class ResponsePage(Struct):
    """Part of a subject's responses, in the order that they arrived.

    `total` counts all that match the filters. `summarised` counts older ones of which only a summary is kept.
    """

    total: int
    summarised: int
    responses: list[KeptResponse]


class ExportSummary(Struct):
    """The count of rows in each table of an export, and the cursor from which the next can go on."""

    rows: dict[str, int]
    cursor: str
