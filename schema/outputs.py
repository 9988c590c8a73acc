"""What users get back: decisions, alerts and summaries."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Places = float | str | Iterable[float | str]  # what a forecast is asked for


def each_of(places: Places | None) -> list[float | str]:
    if places is None:
        return []
    return [places] if isinstance(places, str) or not isinstance(places, Iterable) else list(places)


Status = Literal["new", "repeat", "replaced", "voided"]
AlertStatus = Literal["firing", "resolved", "accepted", "withdrawn"]


class SkillEstimate(Struct, gc=False):
    theta: float
    se: float


class Decision(Struct, omit_defaults=True, gc=False):
    """What is known about a subject after a response, and what to ask next.

    (`scale`, `subject`, `sequence`) identifies it, so a consumer can drop one that is delivered twice.
    """

    scale: str
    subject: str
    sequence: int
    id: str | None
    theta: float
    se: float
    estimates: list[float]
    skills: dict[str, SkillEstimate]
    next_item: str | None
    done: bool
    reason: str | None
    bank_version: int
    status: Status | None = None  # what became of the response; None where there was none
    note: str | None = None  # why a correction could not be made
    # Only on a scale with judges, pairs or tutors:
    next_judge: str | None = None
    second_grade: bool | None = None
    next_opponent: str | None = None
    probe: bool | None = None


Basis = Literal["stream", "rerun", "canary", "errors", "joint", "ambiguous", "item", "contamination"]


class Alert(Struct, kw_only=True):
    """A change in one party. It is sent again, with the same `id`, when its status or severity changes."""

    id: str
    scale: str
    role: Literal["subject", "judge", "tutor", "item"] = "subject"
    name: str
    kind: Literal["regression", "improvement", "drift"]
    skill: str | None = None
    time: str | None  # ISO 8601; None in a file without times
    since: str | None
    sequence: int  # of the response that raised it
    since_sequence: int
    step: float | None
    change: float
    low: float
    high: float
    points: float = 0.0  # of expected score, out of 100
    basis: Basis = "stream"
    items: list[str] = []  # those that moved most
    version: str | None
    status: AlertStatus = "firing"
    severity: Literal["info", "warning", "critical"]
    url: str | None
    message: str


class Claim(Struct):
    alert: Alert
    is_sure: bool  # one that is not keeps its alert firing, but raises none


class Verdict(Struct):
    """Every change that the joint solve now sees in one party."""

    scale: str
    role: str
    name: str
    claims: list[Claim]


class VersionEstimate(Struct):
    theta: float
    se: float
    responses: int


class SubjectSummary(Struct):
    scale: str
    subject: str
    responses: int
    errors: int
    theta: float
    se: float
    estimates: list[float]
    skills: dict[str, SkillEstimate]
    versions: dict[str, VersionEstimate] = {}


class ItemResult(Struct):
    """How one version did on one item."""

    item: str
    skill: str | None
    score: float | None  # the mean share, turned if lower is better; None if there were only errors
    samples: int  # those with a score
    errors: int


class TrajectoryPoint(Struct):
    time: float  # on the trajectory's axis
    mean: float
    sd: float


class Trajectory(Struct):
    """The posterior of a subject's ability over time, given its first `sequence` responses."""

    scale: str
    subject: str
    sequence: int
    axis: Literal["time", "step", "order"]
    points: list[TrajectoryPoint]
    forecast: list[TrajectoryPoint]


class ForecastPoint(Struct):
    """Ability, and the expected score as a share of the range, each with its 90% interval."""

    time: float  # on the subject's axis
    mean: float
    sd: float
    low: float
    high: float
    score: float
    score_low: float
    score_high: float


class Goal(Struct):
    """When ability first reaches a level. A time that lies past the horizon is None."""

    ability: float
    score: float  # the expected share at that ability
    horizon: float
    chance: float  # of reaching it by then
    time: float | None  # the median, then its 90% interval
    earliest: float | None
    latest: float | None


class Forecast(Struct):
    scale: str
    subject: str
    axis: Literal["time", "step", "order"]
    now: ForecastPoint  # at the last response
    points: list[ForecastPoint]
    goal: Goal | None


class Sitting(Struct):
    time: float
    items: int


class Plan(Struct):
    axis: Literal["time", "step", "order"]
    sittings: list[Sitting]
    error: float  # the trajectory's expected root mean squared error, in logits
    unmeasured_error: float


class RegisteredForecast(Struct):
    made: float
    time: float
    mean: float
    sd: float
    measured: float | None = None  # these three once it is scored
    covered: bool | None = None
    log_score: float | None = None


class ForecastRecord(Struct):
    registered: int
    scored: int
    covered: int
    log_score: float | None  # the mean


class Estimate(Struct):
    """With its 95% interval."""

    value: float
    low: float
    high: float


class JudgeSummary(Struct, kw_only=True):
    name: str
    version: str | None
    responses: int
    severity: Estimate | None
    position_bias: Estimate | None  # in pairs, towards the subject over the opponent
    scale_use: Estimate  # 1 is typical; below it, the judge's grades lie closer together
    reliability: float | None  # how its view of an output correlates with other judges'
    length_bias: Estimate | None  # logits per doubling of length
    self_preference: Estimate | None
    axis: Literal["time", "step", "order"]
    trajectory: list[TrajectoryPoint]  # of its severity or its position bias


class TutorSummary(Struct, kw_only=True):
    name: str
    responses: int
    help: Estimate  # logits on the item at hand
    pace: Estimate  # lasting logits per 100 aided responses
    axis: Literal["time", "step", "order"]
    trajectory: list[TrajectoryPoint]  # of its help


class Ranked(Struct):
    subject: str
    group: int
    rank: int
    best_rank: int
    worst_rank: int
    ability: Estimate
    responses: int
