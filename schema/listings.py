"""The service's lists of scales and of subjects."""

from typing import Literal

from msgspec import Struct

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


class ScaleList(Struct):
    total: int
    scales: list[ScaleOverview]


class Standing(Struct):
    rank: int
    subject: str
    theta: float
    se: float
    responses: int


class Standings(Struct):
    """Part of a scale's subjects, as they stood at `time`. `total` counts all that match the search."""

    time: str
    total: int
    subjects: list[Standing]
