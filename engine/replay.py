"""Runs the engine over files, in order of time and with every id resolved to its last content.

It goes by the count of responses alone, so it can be repeated exactly.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import IO

import msgspec
import numpy as np
import polars as pl

from ogive.formats.tables.screening import Screened
from ogive.formats.text.writing import write_csv
from ogive.models.compiled import Array
from ogive.models.scoring import PredictionScore
from ogive.schema.events import Rejection
from ogive.schema.response_columns import ResponseColumns, by_scale, where_lower_is_better
from ogive.schema.settings import MAX_SCALES, Settings
from ogive.state.scale.joint_model import NOBODY

from .engine import Engine
from .history.whole_files import in_time_order, resolve_ids
from .runner import LONGEST_STEP
from .scale_processor import Step

# A step costs as much as dozens of responses. So the stretch of the file that is divided among the scales
# grows by one step for every so many scales.
_SCALES_PER_STEP, _MOST_STEPS = 16, 64
_REJECTIONS_KEPT = 20


class Replay:
    """Collects the rows of all files, measures them, and keeps what the outputs need."""

    def __init__(
        self, settings: Settings, predictions: IO[bytes] | None, rejections: IO[bytes] | None
    ) -> None:
        self.engine = Engine(settings=settings, selects=False)
        self.errors = self.duplicates = 0
        self.scored_by_scale: Counter[str] = Counter()
        self.rejected: Counter[str] = Counter()
        self.first_rejections: list[Rejection] = []
        self._partly_credited: set[str] = set()
        self._scores: defaultdict[str, PredictionScore] = defaultdict(PredictionScore)
        self._predictions, self._rejections = predictions, rejections
        self._waiting: list[ResponseColumns] = []

    @property
    def scored(self) -> int:
        return self.scored_by_scale.total()

    @property
    def subjects(self) -> int:
        """With those that were only ever an opponent."""
        slots = self.engine.subjects.slots
        return int(np.count_nonzero(self.engine.subjects.records.heads["sequence"])) + sum(
            name not in slots[scale]
            for scale, processor in self.engine.processors.items()
            for name in processor.scale.joint_model.contenders.names[NOBODY + 1 :]
        )

    @property
    def scores(self) -> dict[str, PredictionScore]:
        """How well answers were predicted, for the scales where each is right or wrong."""
        return {
            name: score for name, score in self._scores.items() if score and name not in self._partly_credited
        }

    def add(self, rows: Screened) -> None:
        if self._rejections:
            self._rejections.write(msgspec.json.Encoder().encode_lines(rows.rejections))
        self.rejected.update(rejection.cause for rejection in rows.rejections)
        self.first_rejections += rows.rejections[: _REJECTIONS_KEPT - len(self.first_rejections)]
        self._waiting.append(rows.responses)

    def finish(self, on_progress: Callable[[float], None] = lambda _: None) -> None:
        rows = ResponseColumns.joined(self._waiting)
        self._waiting = []
        contents, repeats = resolve_ids(rows)
        order = in_time_order(rows.column("time")[contents], rows.column("subject"))
        responses = rows[contents[order]]
        repeats = repeats[order]
        predicted = np.empty((3, len(rows)))
        done = 0
        while done < len(rows):
            end = done + self._stretch(responses[done : done + self._steps_at_once * LONGEST_STEP])
            predicted[:, order[done:end]] = self._measure(responses[done:end], repeats[done:end])
            done = end
            on_progress(done / len(rows))
        if self._predictions and done:
            write_csv(_predictions(rows[contents], *predicted), self._predictions, decimals=6)
        self.engine.finish()

    @property
    def _steps_at_once(self) -> int:
        return min(max(len(self.engine.processors) - 1, 0) // _SCALES_PER_STEP + 1, _MOST_STEPS)

    def _stretch(self, upcoming: ResponseColumns) -> int:
        """How many responses to divide among the scales. Those of a single scale make one step."""
        scales = upcoming[:LONGEST_STEP].values("scale")
        if scales.count(scales[0]) < len(scales):
            return len(upcoming)
        return self.engine.batch_size(upcoming[:LONGEST_STEP], scales[0])

    def _measure(self, responses: ResponseColumns, repeats: Array) -> Array:
        """Returns the expected points, theta and se of each row."""
        predicted = np.empty((3, len(responses)))
        for scale, places, own in by_scale(responses):
            if scale not in self.engine.processors and len(self.engine.processors) >= MAX_SCALES:
                raise ValueError(f"scale {scale!r} would exceed the limit of {MAX_SCALES:,} scales")
            rows = places if len(own) < len(responses) else slice(None)
            steps = self.engine.steps(scale, own, np.nan, repeats[rows] if repeats.any() else None)
            predicted[:, rows] = np.hstack([self._tally(step) for step in steps])
        return predicted

    def _tally(self, step: Step) -> Array:
        outcomes, out_of = step.results.outcomes, step.observations["out_of"]
        is_scored, repeats = ~np.isnan(outcomes["expected"]), np.count_nonzero(step.observations["is_repeat"])
        points = step.observations["points"][is_scored]
        self.scored_by_scale[step.name] += len(points)
        self.duplicates += int(repeats)
        self.errors += len(outcomes) - len(points) - int(repeats)
        if ((points > 0) & (points < out_of[is_scored])).any():
            self._partly_credited.add(step.name)
        self._scores[step.name].add(outcomes["expected"][is_scored], points > 0)
        expected = outcomes["expected"] * out_of
        on_scale = self.engine.processors[step.name].settings.lower_is_better
        expected = np.where(where_lower_is_better(step.responses, on_scale), out_of - expected, expected)
        return np.array([expected, outcomes["theta"], outcomes["se"]])


def _predictions(rows: ResponseColumns, expected: Array, theta: Array, se: Array) -> pl.DataFrame:
    def names(field: str) -> pl.Series:
        column = rows.column(field)
        distinct = pl.Series(column.cells.tolist(), dtype=pl.Categorical(pl.Categories.random()))
        return distinct.gather(column.codes)

    return pl.select(
        subject=names("subject"),
        item=names("item"),
        score=rows.scores,
        expected=expected + rows.column("min_score"),
        theta=theta,
        se=se,
        scale=names("scale"),
    )
