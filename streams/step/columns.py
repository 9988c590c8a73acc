"""Turns responses into the records that the kernel reads, and names the records that it writes."""

import struct
from collections.abc import Sequence
from math import nan
from typing import NamedTuple

import numpy as np

from ...models.compiled import F64, I32, I64, U8, Array, Flag, Record
from ...models.likelihood import SCORE_TYPES
from ...state.format import key_of
from ...state.scale import ONE_OFF, Scale
from ...state.subjects import Subjects
from ..events import Response

ANY_ITEM = -1


class Observation(Record):
    slot: I32
    item: I32
    skill_set: I32  # 0: the item's own
    points: F64  # above the lowest score; NaN for an error
    out_of: F64
    score_type: U8  # 0: the item's or the scale's
    time: F64  # NaN where absent, as is `step`
    step: F64
    id: I64  # 0 where absent, as are `version` and `session`
    version: I64
    session: I64
    feedback: Flag
    candidate_count: I32  # or ANY_ITEM
    is_joint: Flag  # measured through a judge or an opponent, or on a scale where others are


class Outcome(Record):
    sequence: I64
    is_repeat: Flag
    expected: F64  # the share of the item's range, as predicted before the response
    theta: F64
    se: F64
    skill_set: I32
    reason: U8
    aided_streak: U8
    next_item: I64
    chosen_before: I64  # for a repeat or a query: the item that the subject was already given


class Batch(NamedTuple):
    observations: Array
    candidates: Array  # every response's candidate items, end to end
    arrivals: Array  # Unix seconds, or NaN for a file


_pack = struct.Struct("<iiiddBddqqq?ix").pack
_NO_CANDIDATES = np.zeros(0, np.int64)


def batch_of(
    responses: Sequence[Response], arrivals: Array, name: str, scale: Scale, subjects: Subjects
) -> Batch:
    """Subjects, items and skills that are new get their rows on the way."""
    slots = subjects.slots.setdefault(name, {})
    try:
        packed = _packed(responses, slots, scale.items.rows, scale.skill_set_numbers)
    except KeyError:
        for subject in dict.fromkeys(r.subject for r in responses if r.subject not in slots):
            subjects.add(name, subject)
        known = scale.items.rows
        scale.learn_items({r.item: r.skill for r in responses if r.item is not None and r.item not in known})
        items = {r.item: known.get(r.item, ONE_OFF) for r in responses}
        packed = _packed(
            responses,
            slots,
            items,
            {s: scale.skill_set(s) for s in dict.fromkeys(r.skill for r in responses)},
        )
    return Batch(
        np.frombuffer(packed, Observation.dtype),
        _candidate_rows(responses, scale),
        np.array(arrivals, np.float64),
    )


def _packed(
    responses: Sequence[Response],
    slots: dict[str, int],
    items: dict[str | None, int],
    skill_sets: dict[str | tuple[str, ...] | None, int],
) -> bytearray:
    return bytearray().join(
        [
            _pack(
                slots[r.subject],
                items[r.item],
                skill_sets[r.skill],
                nan if r.score is None or r.error else r.score - r.min_score,
                r.max_score - r.min_score,
                SCORE_TYPES[r.score_type],
                nan if r.time is None else r.time,
                nan if r.step is None else r.step,
                0 if r.id is None else key_of(r.id),
                0 if r.version is None else key_of(r.version),
                0 if r.session is None else key_of(r.session),
                r.feedback,
                ANY_ITEM if r.candidates is None else len(r.candidates),
            )
            for r in responses
        ]
    )


def _candidate_rows(responses: Sequence[Response], scale: Scale) -> Array:
    names = [name for r in responses if r.candidates for name in r.candidates]
    if not names:
        return _NO_CANDIDATES
    known = scale.items.rows
    if new := [name for name in names if name not in known]:
        scale.learn_items(dict.fromkeys(new))
    return np.array([known.get(name, ONE_OFF) for name in names], np.int64)
