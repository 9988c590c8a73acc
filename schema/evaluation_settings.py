"""The setting `evaluations`: how OpenTelemetry's evaluations, and other tools' scores, become responses.

Readers of files import this, so it does without Pydantic, which is slow to import.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from .events import MAX_TAGS, Points

Field = Literal[
    "subject",
    "version",
    "scale",
    "item",
    "skill",
    "session",
    "group",
    "cluster",
    "judge",
    "judge_version",
    "output",
    "step",
    "link",
]


class ScoreSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """What the scores of one evaluation mean."""

    min_score: Points | None = None
    max_score: Points | None = None
    lower_is_better: bool | None = None
    labels: dict[str, Points] = {}


class EvaluationSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """
    >>> EvaluationSettings.parse({"scores": {"coherence": {"max_score": 5}}}).scores["coherence"].max_score
    5.0
    """

    tags: Annotated[tuple[str, ...], Meta(max_length=MAX_TAGS)] = ()  # attributes to keep as tags
    fields: dict[Field, str] = {}  # the attribute that holds each field
    link: str = "{trace_id}"
    join_minutes: Annotated[float, Meta(ge=1, le=60 * 24 * 30)] = 60
    scores: dict[str, ScoreSettings] = {}  # by the evaluation's name

    @classmethod
    def parse(cls, setting: object) -> "EvaluationSettings":
        """Takes the setting as TOML or JSON gives it. Raises `ValueError` naming the entry at fault."""
        return msgspec.convert(setting, cls, strict=False)
