"""Gathers a log's samples under all their metrics, and makes a run of one metric."""

import math
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ogive.formats.text.cells import digest, fitted
from ogive.schema.events import GRADER_FAILED, UNSCORED

from .names import Model
from .runs import Meaning, Run, RunInfo, Status, Tool

MAX_ERROR_LENGTH = 200


class GraderFailure(NamedTuple):
    """Stands for the score that a grader could not give. Tools often log that as a wrong answer."""

    cause: str


class Samples:
    """The samples of one run of one task, in a few bytes each."""

    def __init__(self, task: str) -> None:
        self._task = task
        self._items: list[str] = []
        self._skills: list[str | None] = []
        self._sample_ids: dict[str, int | str] = {}
        self._errors: dict[int, str] = {}
        self._grader_errors: dict[str, dict[int, str]] = defaultdict(dict)  # by metric
        self._details: dict[str, dict[int, str | float]] = defaultdict(dict)
        self._metrics: dict[str, tuple[array[int], array[float]]] = {}  # rows, and their scores

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(self._metrics)

    def add(
        self,
        item: str,
        skill: str | None,
        scores: Mapping[str, object],
        error: str | GraderFailure | None = None,
        sample_id: int | str | None = None,
        **details: str | float | None,
    ) -> None:
        """Scores that are no numbers are left out. An error counts where the chosen metric is absent."""
        row = len(self._items)
        item = sys.intern(fitted(item))  # kept once, however many runs have it
        self._items.append(item)
        self._skills.append(sys.intern(fitted(skill)) if skill else None)
        if sample_id is not None:
            self._sample_ids.setdefault(item, sample_id)
        if error is not None:
            self._errors[row] = _error_text(error)
        for name, detail in details.items():
            if detail is not None:
                self._details[name][row] = fitted(detail) if isinstance(detail, str) else detail
        for metric, value in scores.items():
            if isinstance(value, int | float | GraderFailure):
                self._score(row, metric, value)

    def _score(self, row: int, metric: str, value: float | GraderFailure) -> None:
        if metric not in self._metrics:
            self._metrics[metric] = array("I"), array("d")
        if isinstance(value, GraderFailure):
            self._grader_errors[metric][row] = _error_text(value)
        elif abs(value) < 1e300:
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
        model: Model,
        settings: Mapping[str, str],
        time: float,
        metric: str | None,
        planned: int | None,
        meaning: Meaning | None = None,
        judge: str | None = None,
        metrics: tuple[str, ...] = (),
        status: Status = "finished",
        limited: bool = False,
        notes: tuple[str, ...] = (),
    ) -> Run:
        """`judge` graded every sample. `metrics` are those on offer, if they are not just these samples'."""
        meaning = meaning or Meaning()
        rows, values = self._metrics.get(metric or "", ((), ()))
        scores = array("d", [math.nan]) * len(self._items)
        for row, value in zip(rows, values, strict=True):
            scores[row] = value
        causes = self._errors | self._grader_errors.get(metric or "", {})
        unscored = f"{UNSCORED} no {fitted(metric or 'metric')}"
        errors: dict[int, str | float] = {
            row: causes.get(row, unscored) for row, score in enumerate(scores) if math.isnan(score)
        }
        errored = len(errors.keys() & causes.keys())
        details = {**self._details, "error": errors}
        if judge:
            details["judge"] = dict.fromkeys(range(len(scores)), fitted(judge))
        judges = tuple(sorted(map(str, set(details.get("judge", {}).values()))))
        info = RunInfo(
            tool=tool,
            path=str(path),
            task=fitted(self._task),
            model=model.subject,
            subject=fitted(model.subject),
            version=fitted(model.version),
            step=model.step,
            release=model.release,
            time=time,
            settings=settings,
            metric=metric,
            metrics=metrics or self.metrics,
            lower_is_better=bool(meaning.lower_is_better),
            judges=judges,
            status=status,
            limited=limited,
            planned=planned,
            scored=len(values),
            errored=errored,
            unscored=len(errors) - errored,
            mean=math.fsum(values) / len(values) if values else None,
            notes=notes,
            sample_ids=self._sample_ids,
        )
        key = digest(key, self._task, model.subject, settings)
        return Run(info, key, meaning, self._items, self._skills, scores, details)


def _error_text(error: str | GraderFailure) -> str:
    kind, cause = (GRADER_FAILED, error.cause) if isinstance(error, GraderFailure) else ("failed:", error)
    return f"{kind} {cause[:MAX_ERROR_LENGTH].encode(errors='replace').decode()}"
