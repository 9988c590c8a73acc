"""What every reader returns: one subject's scores on one task."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

_METRICS_SHOWN = 5

Tool = Literal["lm-eval", "Inspect", "HELM", "promptfoo"]
Status = Literal["finished", "cancelled", "failed", "unfinished"]


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    """One subject's run of one task, as its log tells it. `describe` returns these.

    Attributes:
        tool: Which tool wrote the log.
        path: Where the log is.
        task: The task, scenario or suite of tests.
        model: The model, adapter or provider.
        subject: The `model`. If it ran the task under several settings, those that differ follow in brackets.
        version: The `release`, or else the run's own id or time stamp.
        step: The training step, if the release has one in its name.
        release: The revision or checkpoint, if the log names one.
        time: When it ran, in Unix seconds.
        settings: What else makes this run the thing it is, such as shots or effort. Secrets are left out.
        metric: The metric that gives the scores; None if none could.
        metrics: All that are on offer.
        lower_is_better: The direction of one sample's score.
        judges: The graders that the log names for the metric.
        status: `finished`, `cancelled`, `failed` or `unfinished`.
        limited: The tool was asked to run only a part of the task.
        planned: How many responses the run set out to give; None if the log does not say.
        scored: How many responses have a score.
        errored: How many failed, in the model or in its grader.
        unscored: How many have neither a score nor an error.
        mean: The mean of the scores; None if there are none.
        notes: What a user should know of how the log was read.
        sample_ids: For each item, the id that the tool gave its question in this run.

    >>> run = RunInfo(tool="HELM", path="runs/a", task="quiz", subject="m", version="v1", step=None, time=0,
    ...     metric="exact_match", metrics=(), planned=10, scored=7, errored=1, unscored=0, mean=0.5)
    >>> run.shortfall
    'it has 8 of 10 planned samples'
    """

    tool: Tool
    path: str
    task: str
    model: str = ""
    subject: str
    version: str
    step: float | None
    release: str | None = None
    time: float
    settings: Mapping[str, str] = field(default_factory=dict, hash=False)
    metric: str | None
    metrics: tuple[str, ...]
    lower_is_better: bool = False
    judges: tuple[str, ...] = ()
    status: Status = "finished"
    limited: bool = False
    planned: int | None
    scored: int
    errored: int
    unscored: int
    mean: float | None
    notes: tuple[str, ...] = ()
    sample_ids: Mapping[str, int | str] = field(default_factory=dict, repr=False, compare=False)

    @property
    def responses(self) -> int:
        """How many responses the run becomes, with or without a score."""
        return self.scored + self.errored + self.unscored

    @property
    def shortfall(self) -> str | None:
        """Why the log holds less than the run set out to do, or None. A limit is no shortfall."""
        reasons = [] if self.status == "finished" else [f"its status is {self.status}"]
        if self.planned is not None and self.responses < self.planned:
            reasons.append(f"it has {self.responses:,} of {self.planned:,} planned samples")
        elif not self.responses:
            reasons.append("it has no samples")
        return " and ".join(reasons) or None

    def remarks(self) -> list[str]:
        """What a user should be told. Runs that are alike give equal lines, so that each is told once."""
        lines = [f"{self.tool}: {note}" for note in self.notes]
        if self.metric:
            others = [metric for metric in self.metrics if metric != self.metric]
            listed = "; ".join(others[:_METRICS_SHOWN]) + ("; ..." if len(others) > _METRICS_SHOWN else "")
            choice = f" (other metrics: {listed})" if others else ""
            direction = ", where lower is better" if self.lower_is_better else ""
            lines.append(f"{self.tool}: scores are {self.metric}{direction}{choice}")
        place = f"{self.path}: {self.subject} on {self.task}"
        if self.shortfall:
            lines.append(f"{place} is incomplete: {self.shortfall}")
        if self.errored or self.unscored:
            lines.append(f"{place} has {self.errored:,} errored and {self.unscored:,} unscored samples")
        return lines


@dataclass(frozen=True)
class Meaning:
    """How to read one sample's score."""

    low: float = 0.0
    high: float = 1.0
    lower_is_better: bool | None = None  # None leaves it to the scale's setting


@dataclass(frozen=True)
class Run:
    """A row for each sample. Where a row has no score, `scores` has NaN and its `error` has the cause."""

    info: RunInfo
    key: str  # tells it from every other run, wherever its files are copied
    meaning: Meaning
    items: list[str]
    skills: list[str | None]
    scores: "array[float]"
    details: dict[str, dict[int, str | float]]  # `cost` and further fields of a response, each by row
