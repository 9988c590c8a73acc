"""Turns responses into the records that the kernel reads."""

from collections.abc import Callable, Mapping, Sequence
from itertools import filterfalse
from math import nan
from typing import Any

import numpy as np

from ogive.models.compiled import Array
from ogive.models.items import ONE_OFF
from ogive.models.likelihood import SCORE_TYPES
from ogive.schema.events import Response, is_ungraded
from ogive.schema.response_columns import ResponseColumns, has_any, values_of
from ogive.state.format import key_of
from ogive.state.scale.scale import Scale
from ogive.state.subjects import Subjects

from .records import ANY_ITEM, Observation, ObservationBatch

_pack = Observation.packer(
    "slot",
    "item",
    "skill_set",
    "points",
    "is_ungraded",
    "out_of",
    "score_type",
    "time",
    "step",
    "version",
    "session",
    "feedback",
    "candidate_count",
)
_NO_CANDIDATES = np.zeros(0, np.int64)

Numbers = Mapping[Any, int]  # from a name to its row


def batch_of(
    responses: Sequence[Response], arrivals: Array, name: str, scale: Scale, subjects: Subjects
) -> ObservationBatch:
    """Subjects, items and skills that are new get their rows on the way."""
    slots = subjects.slots.setdefault(name, {})
    known = scale.items.rows
    observe: Callable[..., Array] = _by_column if type(responses) is ResponseColumns else _by_row
    try:
        observations = observe(responses, slots, known, scale.skill_set_numbers)
    except KeyError:
        for subject in filterfalse(slots.__contains__, values_of(responses, "subject")):
            subjects.add(name, subject)
        items = values_of(responses, "item")
        skills = values_of(responses, "skill")
        if new := {item: skill for item, skill in zip(items, skills, strict=True) if item not in known}:
            scale.learn_items(new)
        if not known.keys() >= new.keys():  # the scale has no room for more items
            known = {item: known.get(item, ONE_OFF) for item in items}
        skill_sets = {skill: scale.skill_set(skill) for skill in dict.fromkeys(skills)}
        observations = observe(responses, slots, known, skill_sets)
    return ObservationBatch(observations, _candidate_rows(responses, scale), np.array(arrivals, np.float64))


def _by_row(responses: Sequence[Response], slots: Numbers, items: Numbers, skill_sets: Numbers) -> Array:
    packed = [
        _pack(
            slots[r.subject],
            items[r.item],
            skill_sets[r.skill],
            nan if r.score is None or r.error else r.score - r.min_score,
            is_ungraded(r.error),
            r.max_score - r.min_score,
            SCORE_TYPES[r.score_type],
            nan if r.time is None else r.time,
            nan if r.step is None else r.step,
            0 if r.version is None else key_of(r.version),
            0 if r.session is None else key_of(r.session),
            r.feedback,
            ANY_ITEM if r.candidates is None else len(r.candidates),
        )
        for r in responses
    ]
    return np.frombuffer(bytearray().join(packed), Observation.dtype)


def _by_column(columns: ResponseColumns, slots: Numbers, items: Numbers, skill_sets: Numbers) -> Array:
    """The same records as `_by_row`."""
    observations = Observation.zeros(len(columns))
    for target, field, convert in (
        ("slot", "subject", slots.__getitem__),
        ("item", "item", items.__getitem__),
        ("skill_set", "skill", skill_sets.__getitem__),
        ("score_type", "score_type", SCORE_TYPES.__getitem__),
        ("version", "version", _key_or_zero),
        ("session", "session", _key_or_zero),
        ("feedback", "feedback", bool),
        ("is_ungraded", "error", is_ungraded),
        ("candidate_count", "candidates", _candidate_count),
    ):
        observations[target] = columns.numbers(field, convert)
    lowest = columns.column("min_score")
    observations["points"] = columns.scores - lowest
    observations["out_of"] = columns.column("max_score") - lowest
    observations["time"] = columns.column("time")
    observations["step"] = columns.column("step")
    return observations


def _key_or_zero(name: str | None) -> int:
    return 0 if name is None else key_of(name)


def _candidate_count(names: Sequence[str] | None) -> int:
    return ANY_ITEM if names is None else len(names)


def _candidate_rows(responses: Sequence[Response], scale: Scale) -> Array:
    if not has_any(responses, "candidates"):
        return _NO_CANDIDATES
    names = [name for own in values_of(responses, "candidates") if own for name in own]
    known = scale.items.rows
    if new := [name for name in names if name not in known]:
        scale.learn_items(dict.fromkeys(new))
    return np.array([known.get(name, ONE_OFF) for name in names], np.int64)
