"""Runs the engine over files. It goes by the count of responses alone, so it can be repeated exactly."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import IO

import msgspec
import numpy as np
import polars as pl

from ..models.coupled.verdicts import SUBJECT, Party
from ..models.dynamics.prior import AXES
from ..models.dynamics.trajectory import Point, posteriors
from ..models.scoring import PredictionScore
from ..state.format import key_of
from ..state.panel import NOBODY, Panel
from .coupled.verdicts import who_is
from .engine import Engine
from .events import InvalidResponseError, Rejection, Response, parse_responses
from .files import Chunk, write_csv
from .settings import MAX_SCALES, Settings
from .step.instrument import by_scale
from .views import history_of

_BATCH = 2048  # items are watched, and refits made, between batches
_SUBJECTS_PER_FRAME = 20_000
_REJECTIONS_KEPT = 20
_MEASURES = {"subject": "ability", "judge": "severity", "tutor": "help"}


def _describe(panel: Panel, party: Party) -> tuple[str, str, str, str | None]:
    role, name, judge = who_is(panel, party)
    measure = "position_bias" if judge and judge.on_pairs else _MEASURES[role]
    return role, name, measure, judge.version or None if judge else None


def _joint_trajectories(scale: str, panel: Panel) -> pl.DataFrame:
    """Abilities, judges' severities and tutors' help, each beside the mean `score` of `weight` responses."""
    own = [party.trajectory for party in panel.parties]
    points, whose = np.concatenate(own), np.repeat(np.arange(len(own)), list(map(len, own)))
    schema = dict.fromkeys(("role", "name", "measure", "version"), pl.String)
    parties = pl.DataFrame([_describe(panel, party) for party in panel.parties], schema, orient="row")
    sign = pl.when(measure="position_bias").then(-1).otherwise(1)  # it is kept as a severity
    frame = (
        parties[whose]
        .with_columns(weight=points["responses"].astype(np.int64))
        .select(
            scale=pl.lit(scale),
            role="role",
            name="name",
            time=points["position"].copy(),
            mean=sign * pl.Series(points["mean"].astype(float)),
            sd=points["sd"].astype(float),
            axis=pl.lit(AXES[panel.axis]),
            responses=pl.col("weight").sum().over("role", "name", "measure"),
            measure="measure",
            version="version",
            score=points["score"].astype(float),
            weight="weight",
        )
    )
    return frame.sort("time", maintain_order=True)


class Replay:
    """Writes predictions and rejections as it goes, and keeps what the other outputs need."""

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
        self._waiting: list[Response] = []

    @property
    def scored(self) -> int:
        return self.scored_by_scale.total()

    @property
    def subjects(self) -> int:
        """With those that were only ever an opponent."""
        slots = self.engine.subjects.slots
        return len(self.engine.subjects.fields) + sum(
            name not in slots[scale]
            for scale, instrument in self.engine.instruments.items()
            for name in instrument.scale.panel.contenders.names[NOBODY + 1 :]
        )

    @property
    def scores(self) -> dict[str, PredictionScore]:
        """How well answers were predicted, for the scales where each is right or wrong."""
        return {
            name: score for name, score in self._scores.items() if score and name not in self._partly_credited
        }

    def add(self, source: str, chunk: Chunk) -> None:
        responses, faults = parse_responses(chunk.lines)
        for index, fault in faults.items():
            self._reject(
                chunk.faults.get(chunk.rows[index], fault),
                f"{source}:{chunk.rows[index]}",
                chunk.lines[index],
            )
        self._waiting += responses
        while len(self._waiting) >= _BATCH:
            self._measure_next()

    def finish(self) -> None:
        while self._waiting:
            self._measure_next()
        self.engine.finish()

    def _measure_next(self) -> None:
        size = self.engine.batch_size(self._waiting[:_BATCH])
        self._measure(self._waiting[:size])
        del self._waiting[:size]

    def trajectories(self) -> Iterator[pl.DataFrame]:
        """Each subject's posterior in time order, a part of the subjects at a time."""
        subjects = self.engine.subjects
        for scale, instrument in self.engine.instruments.items():
            panel = instrument.scale.panel
            if panel.parties:
                yield _joint_trajectories(scale, panel)
            followed = {party.key for party in panel.parties if party.role == SUBJECT}
            everyone = [
                (name, slot)
                for name, slot in subjects.slots[scale].items()
                if not followed or key_of(name) not in followed
            ]
            for start in range(0, len(everyone), _SUBJECTS_PER_FRAME):
                names, slots = zip(*everyone[start : start + _SUBJECTS_PER_FRAME], strict=True)
                histories = [history_of(subjects, slot, instrument.scale) for slot in slots]
                found = posteriors(histories, instrument.scale.fitted["dynamics"][0], with_torch=False)
                points = np.frombuffer(b"".join(each.points.tobytes() for each in found), Point.dtype)
                whose = np.repeat(np.arange(len(slots)), [len(each.points) for each in found])
                heads = subjects.records.heads
                yield pl.DataFrame({"name": pl.Series(names).gather(whose)}).select(
                    scale=pl.lit(scale),
                    role=pl.lit("subject"),
                    name="name",
                    time=points["position"].copy(),
                    mean=points["mean"].astype(float),
                    sd=points["sd"].astype(float),
                    axis=pl.Series(AXES).gather(heads["axis"][list(slots)][whose]),
                    responses=heads["sequence"][list(slots)][whose].astype(np.int64),
                    measure=pl.lit(_MEASURES["subject"]),
                    version=pl.lit(None, pl.String),
                    score=pl.lit(None, pl.Float64),
                    weight=pl.lit(None, pl.Int64),
                )

    def _reject(self, fault: InvalidResponseError, place: str, line: bytes) -> None:
        rejection = fault.rejection(place, line)
        if self._rejections:
            self._rejections.write(msgspec.json.encode(rejection) + b"\n")
        self.rejected[rejection.cause] += 1
        self.first_rejections += [rejection][: _REJECTIONS_KEPT - len(self.first_rejections)]

    def _measure(self, responses: Sequence[Response]) -> None:
        expected, theta, se = np.empty((3, len(responses)))
        for scale, rows, own in by_scale(responses):
            if scale not in self.engine.instruments and len(self.engine.instruments) >= MAX_SCALES:
                raise ValueError(f"scale {scale!r} would exceed the limit of {MAX_SCALES:,} scales")
            step = self.engine.step(scale, own, np.full(len(own), np.nan))
            outcomes, points, out_of = (
                step.results.outcomes,
                step.observations["points"],
                step.observations["out_of"],
            )
            places = np.asarray(rows) if len(own) < len(responses) else slice(None)
            expected[places], theta[places], se[places] = (
                outcomes["expected"] * out_of,
                outcomes["theta"],
                outcomes["se"],
            )
            if self.engine.instruments[scale].settings.lower_is_better:
                expected[places] = out_of - expected[places]
            is_scored = ~np.isnan(outcomes["expected"])
            self.scored_by_scale[scale] += int(is_scored.sum())
            self.duplicates += int(outcomes["is_repeat"].sum())
            self.errors += int((~is_scored & ~outcomes["is_repeat"]).sum())
            if (is_scored & (points > 0) & (points < out_of)).any():
                self._partly_credited.add(scale)
            self._scores[scale].add(outcomes["expected"][is_scored], points[is_scored] > 0)
        if not self._predictions:
            return
        table = pl.DataFrame(
            {
                "subject": [r.subject for r in responses],
                "item": pl.Series([r.item for r in responses], dtype=pl.String),
                "score": pl.Series([None if r.error else r.score for r in responses], dtype=pl.Float64),
                "expected": expected + [r.min_score for r in responses],
                "theta": theta,
                "se": se,
                "scale": [r.scale for r in responses],
            }
        )
        write_csv(table, self._predictions, header=self._predictions.tell() == 0, decimals=6)
