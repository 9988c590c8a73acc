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

    Attributes:
        scale: The scale's name.
        subject: The subject's name.
        sequence: Counts the subject's new responses, errors included. It never goes down.
        id: That of the response.
        theta: The ability, in logits. It is the mean of `estimates`.
        se: Its standard error.
        estimates: The RAT set.
        skills: The ability in each skill that was just answered.
        next_item: What to ask. None when the test is done, and after a one-off prompt.
        done: Whether the test has ended.
        reason: Why it has: `length`, `standard_error`, `reliability`, `pass`, `fail` or `exhausted`.
        bank_version: Counts the banks that the scale has loaded.
        status: What became of the response: `new`, `repeat`, `replaced` or `voided`. None if there was none.
        note: Why the response could not take effect, where that needs saying.
        next_judge: After a grade, the best known other judge.
        second_grade: Whether that judge's grade of the same output is worth having.
        next_opponent: After a pair, the opponent whose result would tell most.
        probe: On a scale with tutors, whether the next item should be answered unaided.

    >>> from ogive.streams import Engine
    >>> decision = Engine().respond({"subject": "ada", "score": 1})
    >>> decision.sequence, decision.status, decision.theta > 0
    (1, 'new', True)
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
    status: Status | None = None
    note: str | None = None
    next_judge: str | None = None
    second_grade: bool | None = None
    next_opponent: str | None = None
    probe: bool | None = None


Basis = Literal["stream", "rerun", "canary", "errors", "joint", "ambiguous", "item", "contamination"]


class Alert(Struct, kw_only=True):
    """A change in one party. It is sent again, with the same `id`, when its status or severity changes.

    Attributes:
        id: Stays the same for as long as the alert exists.
        scale: The scale's name.
        role: What kind of party changed.
        name: The party's name.
        kind: A fall, a rise, or `drift` for a slow change and for one in a judge, a tutor or an item.
        skill: The skill that changed, if only one did.
        time: When it was raised, in ISO 8601. None in a file without times.
        since: The estimated onset, likewise.
        sequence: That of the response that raised it.
        since_sequence: That of the response at the onset.
        step: The training step, if the responses have one.
        change: Its size in logits.
        low: The lower end of its 95% interval.
        high: The upper end.
        points: Its size in points of expected score, out of 100.
        basis: The test that raised it.
        items: Those that moved most.
        version: The version that it concerns.
        status: `firing`, `resolved`, `accepted`, or `withdrawn` after a correction.
        severity: `critical` is meant to page someone.
        url: The party's page on the service.
        message: All of that in a sentence or two.

    >>> from ogive.streams import Engine
    >>> engine = Engine()
    >>> scores = [1, 1, 1, 1, 0] * 200 + [0, 0, 0, 0, 1] * 40
    >>> _ = engine.respond_many({"subject": "m", "score": score} for score in scores)
    >>> [(alert.name, alert.kind, alert.status) for alert in engine.alerts]
    [('m', 'regression', 'firing')]
    """

    id: str
    scale: str
    role: Literal["subject", "judge", "tutor", "item"] = "subject"
    name: str
    kind: Literal["regression", "improvement", "drift"]
    skill: str | None = None
    time: str | None
    since: str | None
    sequence: int
    since_sequence: int
    step: float | None
    change: float
    low: float
    high: float
    points: float = 0.0
    basis: Basis = "stream"
    items: list[str] = []
    version: str | None
    status: AlertStatus = "firing"
    severity: Literal["info", "warning", "critical"]
    url: str | None
    message: str


class ProposedAlert(Struct):
    alert: Alert
    is_sure: bool  # one that is not keeps its alert firing, but raises none


class Verdict(Struct):
    """Every change that the joint solve now sees in one party."""

    scale: str
    role: str
    name: str
    claims: list[ProposedAlert]


class VersionEstimate(Struct):
    theta: float
    se: float
    responses: int


class SubjectSummary(Struct):
    """What is known of a subject now.

    Attributes:
        scale: The scale's name.
        subject: The subject's name.
        responses: How many of its responses count, errors included.
        errors: How many of them are errors.
        theta: Its ability, in logits.
        se: The standard error of that.
        estimates: The RAT set.
        skills: Its ability in each skill that it has met.
        versions: The ability of each of its versions.

    >>> from ogive.streams import Engine
    >>> engine = Engine()
    >>> _ = engine.respond_many([{"subject": "m", "score": 1}, {"subject": "m", "error": "timeout"}])
    >>> engine.subject("m").responses, engine.subject("m").errors
    (2, 1)
    """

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
    """The posterior of a subject's ability over time, given its first `sequence` responses.

    Attributes:
        scale: The scale's name.
        subject: The subject's name.
        sequence: That of the last response that it covers.
        axis: What `time` is in the points: Unix seconds, a training step, or a count of responses.
        points: The mean and standard deviation in logits, in order along the axis.
        forecast: The same at the later positions that were asked for.

    >>> from ogive.streams import Engine
    >>> engine = Engine()
    >>> _ = engine.respond_many({"subject": "m", "score": 1, "step": step} for step in (100, 200))
    >>> [point.time for point in engine.trajectory("m", with_torch=False).points]
    [100.0, 200.0]
    """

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
    """A subject's ability and expected score, now and ahead.

    Attributes:
        scale: The scale's name.
        subject: The subject's name.
        axis: What `time` is in the points: Unix seconds, a training step, or a count of responses.
        now: At its last response.
        points: At each place that was asked for.
        goal: When it will reach the goal, if one was given.

    >>> from ogive.streams import Engine
    >>> engine = Engine()
    >>> _ = engine.respond({"subject": "m", "score": 1, "step": 100})
    >>> [point.time for point in engine.forecast("m", at=[200, 400]).points]
    [200.0, 400.0]
    """

    scale: str
    subject: str
    axis: Literal["time", "step", "order"]
    now: ForecastPoint
    points: list[ForecastPoint]
    goal: Goal | None


class Sitting(Struct):
    time: float
    items: int


class Plan(Struct):
    """When to measure a subject, within a budget of items.

    Attributes:
        axis: What `time` is in the sittings: Unix seconds, a training step, or a count of responses.
        sittings: When to ask, and how many items.
        error: The trajectory's expected root mean squared error under the plan, in logits.
        unmeasured_error: The same if nothing more is asked.

    >>> from ogive.streams import Engine
    >>> engine = Engine()
    >>> _ = engine.respond({"subject": "ada", "score": 1, "time": "2026-03-02"})
    >>> plan = engine.plan("ada", budget=20, ahead="60d")
    >>> plan.error < plan.unmeasured_error
    True
    """

    axis: Literal["time", "step", "order"]
    sittings: list[Sitting]
    error: float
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


class IntervalEstimate(Struct):
    """With its 95% interval."""

    value: float
    low: float
    high: float


class JudgeSummary(Struct, kw_only=True):
    name: str
    version: str | None
    responses: int
    severity: IntervalEstimate | None
    position_bias: IntervalEstimate | None  # in pairs, towards the subject over the opponent
    scale_use: IntervalEstimate  # 1 is typical; below it, the judge's grades lie closer together
    reliability: float | None  # how its view of an output correlates with other judges'
    length_bias: IntervalEstimate | None  # logits per doubling of length
    self_preference: IntervalEstimate | None
    axis: Literal["time", "step", "order"]
    trajectory: list[TrajectoryPoint]  # of its severity or its position bias


class TutorSummary(Struct, kw_only=True):
    name: str
    responses: int
    help: IntervalEstimate  # logits on the item at hand
    pace: IntervalEstimate  # lasting logits per 100 aided responses
    axis: Literal["time", "step", "order"]
    trajectory: list[TrajectoryPoint]  # of its help


class Ranked(Struct):
    subject: str
    group: int
    rank: int
    best_rank: int
    worst_rank: int
    ability: IntervalEstimate
    responses: int
