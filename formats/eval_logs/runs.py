"""What every reader returns: one subject's scores on one task."""

import math
import sys
from array import array
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ogive.formats.text.cells import fitted

from .names import Model

MAX_ERROR_LENGTH = 200
_METRICS_SHOWN = 5

Tool = Literal["lm-eval", "Inspect", "HELM", "promptfoo"]
Status = Literal["finished", "cancelled", "failed", "unfinished"]


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    """One subject's run of one task, as its log tells it."""

    tool: Tool
    path: str
    task: str
    subject: str
    version: str
    step: float | None
    time: float  # Unix seconds
    metric: str | None  # the one used; None if no metric could be
    metrics: tuple[str, ...]  # all that score single samples
    lower_is_better: bool = False  # only lm-eval says so
    status: Status = "finished"
    limited: bool = False  # the tool was asked to run only a part of the task
    planned: int | None  # samples, with their repeats; None if the log does not say
    scored: int
    errored: int
    unscored: int
    mean: float | None
    notes: tuple[str, ...] = ()

    @property
    def responses(self) -> int:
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
class Run:
    """A row for each sample. Where a row has no score, `scores` has NaN and `errors` has the cause."""

    info: RunInfo
    key: str  # tells it from every other run, wherever its files are copied
    items: list[str]
    skills: list[str | None]
    scores: "array[float]"
    errors: dict[int, str]


class Samples:
    """Gathers samples under all their metrics, in a few bytes each."""

    def __init__(self) -> None:
        self.items: list[str] = []
        self._skills: list[str | None] = []
        self._errors: dict[int, str] = {}
        self._metrics: dict[str, tuple[array[int], array[float]]] = {}  # rows, and their scores

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(self._metrics)

    def add(
        self, item: str, skill: str | None, scores: Mapping[str, object], error: str | None = None
    ) -> None:
        """Values that are no numbers are left out. An error counts where the chosen metric is absent."""
        row = len(self.items)
        self.items.append(sys.intern(fitted(item)))  # kept once, however many runs have it
        self._skills.append(sys.intern(fitted(skill)) if skill else None)
        if error is not None:
            self._errors[row] = f"failed: {error[:MAX_ERROR_LENGTH].encode(errors='replace').decode()}"
        for metric, value in scores.items():
            if isinstance(value, int | float):
                if metric not in self._metrics:
                    self._metrics[metric] = array("I"), array("d")
                if abs(value) < 1e300:
                    rows, values = self._metrics[metric]
                    rows.append(row)
                    values.append(value)

    def choose(self, preferred: Iterable[str | None]) -> str | None:
        return next((metric for metric in preferred if metric in self._metrics), None)

    def run(
        self,
        *,
        tool: Tool,
        path: Path,
        key: str,
        task: str,
        model: Model,
        time: float,
        metric: str | None,
        planned: int | None,
        metrics: tuple[str, ...] = (),
        status: Status = "finished",
        limited: bool = False,
        lower_is_better: bool = False,
        notes: tuple[str, ...] = (),
    ) -> Run:
        rows, values = self._metrics.get(metric or "", ((), ()))
        scores = array("d", [math.nan]) * len(self.items)
        for row, value in zip(rows, values, strict=True):
            scores[row] = value
        unscored = f"unscored: no {fitted(metric or 'metric')}"
        errors = {row: self._errors.get(row, unscored) for row, score in enumerate(scores) if score != score}
        errored = len(errors.keys() & self._errors.keys())
        info = RunInfo(
            tool=tool,
            path=str(path),
            task=fitted(task),
            subject=fitted(model.subject),
            version=fitted(model.version),
            step=model.step,
            time=time,
            metric=metric,
            metrics=metrics or self.metrics,
            lower_is_better=lower_is_better,
            status=status,
            limited=limited,
            planned=planned,
            scored=len(values),
            errored=errored,
            unscored=len(errors) - errored,
            mean=math.fsum(values) / len(values) if values else None,
            notes=notes,
        )
        return Run(info, key, self.items, self._skills, scores, errors)
