"""Finds each response's judge, tutor or opponent, and afterwards the evidence that the batch left of them."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, compress, repeat
from typing import Any

import numpy as np

from ogive.models.compiled import Array
from ogive.models.coupled.cells import POOLED, Cell
from ogive.models.dynamics.prior import ORDER, STEP, TIME
from ogive.models.items import ONE_OFF
from ogive.schema.events import Response
from ogive.schema.response_columns import ResponseColumns, has_any, values_of
from ogive.state.format import key_of
from ogive.state.scale.joint_model import (
    MAX_CONTENDERS,
    MAX_GRADED_CONTENDERS,
    MAX_JUDGES,
    MAX_TUTORS,
    NOBODY,
    OTHERS,
    GradedOutput,
    JointEvidence,
    JointModelState,
    JudgeName,
    Streak,
)
from ogive.state.scale.parameter_table import ParameterTable

from .facets import Facets, ResponseFacets
from .records import ObservationBatch

_SAMPLES_PER_BATCH = 8

Values = Callable[[str], list[Any]]  # of one field, for each response


NO_FACETS = Facets(
    ResponseFacets.zeros(0),
    Cell.zeros(0),
    *(table.terms for table in JointModelState().tables.values()),
)


def has_facets(responses: Sequence[Response]) -> bool:
    if type(responses) is ResponseColumns:
        return any(has_any(responses, field) for field in ("judge", "opponent", "tutor"))
    return any(r.judge or r.opponent or r.tutor for r in responses)


def _judge_names(values: Values, is_pair: list[bool]) -> list[str | None]:
    parts = list(zip(values("judge"), values("judge_version"), is_pair, strict=True))
    names = {each: each[0] and str(JudgeName(each[0], each[1] or "", each[2])) for each in set(parts)}
    return list(map(names.__getitem__, parts))


def _admit(table: ParameterTable, names: Iterable[str | None], limit: int) -> None:
    new = [name for name in dict.fromkeys(names) if name and name not in table.rows]
    if new and len(table) <= limit:
        table.extend(new[: limit + 1 - len(table)])


def _admitted(
    table: ParameterTable, names: list[str | None], limit: int, stand_in: Callable[[str], str]
) -> list[str | None]:
    """The names, with a stand-in for each that finds no room."""
    _admit(table, names, limit)
    if len(table) > limit:
        names = [name if not name or name in table.rows else stand_in(name) for name in names]
        _admit(table, names, limit + 2)
    return names


def _other_judges(name: str) -> str:
    return str(JudgeName(OTHERS, "", JudgeName.parse(name).on_pairs))


def _note_clumping(streak: Streak, items: Array, readings: Array) -> None:
    """In a file sorted by item, a subject's own offset on the item at hand must not pass for a change."""
    repeats = items == np.append(streak.item, items[:-1])
    in_streak = (repeats | np.append(repeats[1:], True)) & (items != ONE_OFF)
    streak.item = items[-1] if len(items) else streak.item
    if not in_streak.any():
        return
    weights = (readings["weight"] * (readings["link"] == 0)).tolist()
    subjects, opponents, clumping = (
        readings["subject"].tolist(),
        readings["opponent"].tolist(),
        readings["clumping"],
    )
    for row in np.flatnonzero(in_streak).tolist():
        if not repeats[row]:
            streak.weights.clear()
        for key in (sides := [key for key in (subjects[row], opponents[row]) if key > POOLED]):
            clumping[row] += weights[row] * streak.weights[key] / len(sides)
            streak.weights[key] += weights[row]


def _log_length(length: float | None, opponent: str | None, opponent_length: float | None) -> float:
    if length is None or (opponent and opponent_length is None):
        return math.nan
    return math.log1p(length) - (math.log1p(opponent_length or 0) if opponent else 0)


def _output_key(judge: str | None, output: str | None, *rest: Any) -> int:
    """`rest` is the item, opponent, version and step, by which an output with no name is known."""
    if judge and output:
        return key_of(repr((output, rest[1])))
    return key_of(repr(rest)) if judge and rest[0] else 0


def _contexts(joint_model: JointModelState, responses: Sequence[Response]) -> Array:
    """Parties that are new get their rows on the way."""
    values, contexts = partial(values_of, responses), ResponseFacets.zeros(len(responses))
    subjects, opponents, tutors = values("subject"), values("opponent"), values("tutor")

    def fill(field: str, cells: Iterable[Any]) -> None:
        contexts[field] = np.fromiter(cells, ResponseFacets.dtype[field], len(contexts))

    def find(field: str, table: ParameterTable, names: list[str | None]) -> None:
        if len(table) > NOBODY + 1:
            fill(field, map(table.rows.get, names, repeat(NOBODY)))

    if any(opponents):
        fill("is_pair", map(bool, opponents))
        pairs = compress(zip(subjects, opponents, strict=True), opponents)
        _admit(joint_model.contenders, chain.from_iterable(pairs), MAX_CONTENDERS)
        find("opponent", joint_model.contenders, opponents)
    if any(tutors):
        fill("is_aided", map(bool, tutors))
        find("tutor", joint_model.tutors, _admitted(joint_model.tutors, tutors, MAX_TUTORS, lambda _: OTHERS))
    if has_any(responses, "judge"):
        judges = _judge_names(values, contexts["is_pair"].tolist())
        find("judge", joint_model.judges, _admitted(joint_model.judges, judges, MAX_JUDGES, _other_judges))
        known_by = map(values, ("output", "item", "opponent", "version", "step"))
        fill("output", map(_output_key, judges, *known_by))
    if joint_model.is_joint:
        _admit(joint_model.contenders, subjects, MAX_GRADED_CONTENDERS)
        find("subject", joint_model.contenders, subjects)
    if has_any(responses, "judge_family"):
        families = zip(values("judge_family"), values("family"), strict=True)
        fill("is_kin", (bool(judges) and judges == own for judges, own in families))
    if has_any(responses, "output"):
        fill("names_output", map(bool, values("output")))
    contexts["log_length"] = math.nan
    if (lengths := values("length")).count(None) < len(lengths):
        fill("log_length", map(_log_length, lengths, opponents, values("opponent_length")))
    contexts["judge_key"] = joint_model.judges.keys[contexts["judge"]]
    contexts["tutor_key"] = joint_model.tutors.keys[contexts["tutor"]]
    return contexts


def _positions(joint_model: JointModelState, batch: ObservationBatch) -> Array:
    """Where the responses lie on the joint model's one axis, which the first of them decides."""
    observations = batch.observations
    times = np.where(np.isnan(observations["time"]), batch.arrivals, observations["time"])
    if joint_model.responses == 0:
        joint_model.axis = (
            TIME if np.isfinite(times[0]) else STEP if np.isfinite(observations["step"][0]) else ORDER
        )
    if joint_model.axis == ORDER:
        return np.arange(len(times)) + (joint_model.responses + 1.0)
    given = times if joint_model.axis == TIME else observations["step"]
    return np.nan_to_num(given, nan=max(joint_model.latest, np.nanmax(given, initial=0.0)))


class FacetBatch:
    """One batch's judges, tutors and opponents, and afterwards the evidence that it left."""

    def __init__(
        self, joint_model: JointModelState, responses: Sequence[Response], batch: ObservationBatch
    ) -> None:
        self._joint_model, self._responses = joint_model, responses
        self._items = batch.observations["item"].copy()
        last_judge = len(joint_model.judges) - 1  # judges are numbered as they come
        contexts = _contexts(joint_model, responses)
        contexts["position"] = _positions(joint_model, batch)
        batch.observations["is_joint"] = joint_model.is_joint
        batch.observations["judge"] = contexts["judge_key"]
        judges_so_far = np.maximum.accumulate(np.maximum(contexts["judge"], last_judge)) - NOBODY
        batch.observations["has_sole_judge"] = judges_so_far <= 1
        for field in ("item", "skill_set"):  # both sides of a pair had the same item, so it cancels
            batch.observations[field][contexts["is_pair"]] = ONE_OFF
        self.facets = Facets(
            contexts,
            Cell.zeros(len(contexts)),
            *(table.terms for table in joint_model.tables.values()),
        )
        fields = ("subject", "opponent"), ("judge",), ("tutor",)
        counts = (np.bincount(np.concatenate([contexts[field] for field in own])) for own in fields)
        rows = [NOBODY + 1 + np.flatnonzero(own[NOBODY + 1 :]) for own in counts]
        self._before = [
            (r, own, r.numbers[own]) for r, own in zip(joint_model.tables.values(), rows, strict=True)
        ]

    def finish(self) -> JointEvidence:
        """Adds the batch's readings to the joint model."""
        joint_model, (contexts, readings, *_) = self._joint_model, self.facets
        for field, table in (
            ("subject", joint_model.contenders),
            ("opponent", joint_model.contenders),
            ("tutor", joint_model.tutors),
        ):
            readings[field] |= table.keys[contexts[field]]
        _note_clumping(joint_model.streak, self._items, readings)
        graded = np.flatnonzero(
            (readings["weight"] > 0) & (contexts["output"] != 0) & (readings["link"] == 0)
        )
        samples = [
            GradedOutput(float(contexts["position"][row]), r.subject, r.output or r.item or "")
            for row in graded[:: len(graded) // _SAMPLES_PER_BATCH + 1].tolist()
            if contexts["subject"][row] != NOBODY and (r := self._responses[row])
        ]
        readings = readings.compress(readings["weight"] > 0)
        joint_model.add(readings, samples)
        gains = [table.evidence_since(rows, before) for table, rows, before in self._before]
        return JointEvidence(joint_model.axis, gains, readings.tobytes(), samples)
