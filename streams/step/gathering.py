"""Finds each response's judge, tutor or opponent, and afterwards the evidence that the batch left of them."""

import math
import struct
from collections.abc import Callable, Sequence

import numpy as np

from ...models.compiled import Array
from ...models.coupled.cells import CROWD, Cell
from ...models.dynamics.prior import ORDER, STEP, TIME
from ...models.items import ONE_OFF
from ...state.format import key_of
from ...state.panel import (
    MAX_CONTENDERS,
    MAX_GRADED_CONTENDERS,
    MAX_JUDGES,
    MAX_TUTORS,
    NOBODY,
    OTHERS,
    JudgeName,
    Panel,
    PanelEvidence,
    Sample,
    Streak,
)
from ...state.roster import Roster
from ..events import Response
from .columns import Batch
from .company import Company, Context

_SAMPLES_PER_BATCH = 8


_pack = struct.Struct("<iiii???dq?qqd").pack
ALONE = Company(Context.zeros(0), Cell.zeros(0), *(roster.terms for roster in Panel().rosters.values()))


def has_company(responses: Sequence[Response]) -> bool:
    return any(r.judge or r.opponent or r.tutor for r in responses)


def judge_name(response: Response) -> str | None:
    return response.judge and str(
        JudgeName(response.judge, response.judge_version or "", bool(response.opponent))
    )


def _admit(roster: Roster, names: Sequence[str | None], limit: int) -> None:
    new = [name for name in dict.fromkeys(names) if name and name not in roster.rows]
    if new and len(roster) <= limit:
        roster.extend(new[: limit + 1 - len(roster)])


def _admitted(
    roster: Roster, names: list[str | None], limit: int, stand_in: Callable[[str], str]
) -> list[str | None]:
    """The names, with a stand-in for each that finds no room."""
    _admit(roster, names, limit)
    if len(roster) > limit:
        names = [name if not name or name in roster.rows else stand_in(name) for name in names]
        _admit(roster, names, limit + 2)
    return names


def _other_judges(name: str) -> str:
    return str(JudgeName(OTHERS, "", JudgeName.parse(name).on_pairs))


def _note_clumping(streak: Streak, items: Array, readings: Array) -> None:
    """In a file sorted by item, a subject's knack for the item at hand must not pass for a change."""
    repeats = items == np.append(streak.item, items[:-1])
    in_streak = (repeats | np.append(repeats[1:], True)) & (items != ONE_OFF)
    weights = (readings["weight"] * (readings["link"] == 0)).tolist()
    subjects, opponents, clumping = (
        readings["subject"].tolist(),
        readings["opponent"].tolist(),
        readings["clumping"],
    )
    for row in np.flatnonzero(in_streak).tolist():
        if not repeats[row]:
            streak.weights.clear()
        for key in (sides := [key for key in (subjects[row], opponents[row]) if key > CROWD]):
            clumping[row] += weights[row] * streak.weights[key] / len(sides)
            streak.weights[key] += weights[row]
    streak.item = items[-1] if len(items) else streak.item


def _log_length(response: Response) -> float:
    if response.length is None or (response.opponent and response.opponent_length is None):
        return math.nan
    return math.log1p(response.length) - (
        math.log1p(response.opponent_length or 0) if response.opponent else 0
    )


def _output_key(response: Response) -> int:
    if response.output:
        return key_of(repr((response.output, response.opponent)))
    return (
        key_of(repr((response.item, response.opponent, response.version, response.step)))
        if response.item
        else 0
    )


def _positions(panel: Panel, batch: Batch) -> Array:
    """Where the responses lie on the panel's one axis, which the first of them decides."""
    observations = batch.observations
    times = np.where(np.isnan(observations["time"]), batch.arrivals, observations["time"])
    if panel.responses == 0:
        panel.axis = (
            TIME if np.isfinite(times[0]) else STEP if np.isfinite(observations["step"][0]) else ORDER
        )
    if panel.axis == ORDER:
        return np.arange(len(times)) + (panel.responses + 1.0)
    given = times if panel.axis == TIME else observations["step"]
    return np.nan_to_num(given, nan=max(panel.latest, np.nanmax(given, initial=0.0)))


class Gathering:
    """One batch's company, and afterwards the evidence that it left."""

    def __init__(self, panel: Panel, responses: Sequence[Response], batch: Batch) -> None:
        self._panel, self._responses = panel, responses
        self._items = batch.observations["item"].copy()
        judges = _admitted(panel.judges, [judge_name(r) for r in responses], MAX_JUDGES, _other_judges)
        tutors = _admitted(panel.tutors, [r.tutor for r in responses], MAX_TUTORS, lambda _: OTHERS)
        _admit(
            panel.contenders,
            [name for r in responses if r.opponent for name in (r.subject, r.opponent)],
            MAX_CONTENDERS,
        )
        if panel.is_joint:
            _admit(panel.contenders, [r.subject for r in responses], MAX_GRADED_CONTENDERS)

        contender, judge, tutor = (roster.rows.get for roster in panel.rosters.values())
        packed = [
            _pack(
                contender(r.subject, NOBODY),
                contender(r.opponent, NOBODY),
                judge(name, NOBODY),
                tutor(helper, NOBODY),
                r.opponent,
                r.tutor,
                r.judge_family and r.family == r.judge_family,
                _log_length(r),
                _output_key(r) if name else 0,
                r.output,
                0,
                0,
                position,
            )
            for r, name, helper, position in zip(
                responses, judges, tutors, _positions(panel, batch).tolist(), strict=True
            )
        ]
        contexts = np.frombuffer(bytearray().join(packed), Context.dtype)
        contexts["judge_key"], contexts["tutor_key"] = (
            panel.judges.keys[contexts["judge"]],
            panel.tutors.keys[contexts["tutor"]],
        )
        batch.observations["is_joint"] = panel.is_joint
        for field in ("item", "skill_set"):  # both sides of a pair had the same item, so it cancels
            batch.observations[field][contexts["is_pair"]] = ONE_OFF
        self.company = Company(
            contexts, Cell.zeros(len(contexts)), *(roster.terms for roster in panel.rosters.values())
        )
        fields = ("subject", "opponent"), ("judge",), ("tutor",)
        rows = [np.setdiff1d([contexts[field] for field in own], NOBODY).astype(np.int64) for own in fields]
        self._before = [(r, own, r.numbers[own]) for r, own in zip(panel.rosters.values(), rows, strict=True)]

    def finish(self) -> PanelEvidence:
        """Adds the batch's readings to the panel."""
        panel, (contexts, readings, *_) = self._panel, self.company
        for field, roster in (
            ("subject", panel.contenders),
            ("opponent", panel.contenders),
            ("tutor", panel.tutors),
        ):
            readings[field] |= roster.keys[contexts[field]]
        _note_clumping(panel.streak, self._items, readings)
        graded = np.flatnonzero(
            (readings["weight"] > 0) & (contexts["output"] != 0) & (readings["link"] == 0)
        )
        samples = [
            Sample(float(contexts["position"][row]), r.subject, r.output or r.item or "")
            for row in graded[:: len(graded) // _SAMPLES_PER_BATCH + 1].tolist()
            if contexts["subject"][row] != NOBODY and (r := self._responses[row])
        ]
        readings = readings[readings["weight"] > 0]
        panel.add(readings, samples)
        gains = [roster.evidence_since(rows, before) for roster, rows, before in self._before]
        return PanelEvidence(panel.axis, gains, readings.tobytes(), samples)
