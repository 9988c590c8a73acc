"""Turns responses into the records that the kernel reads."""

import struct
from collections.abc import Sequence
from math import nan

import numpy as np

from ...models.compiled import Array
from ...models.items import ONE_OFF
from ...models.likelihood import SCORE_TYPES
from ...state.format import key_of
from ...state.scale import Scale
from ...state.subjects import Subjects
from ..events import Response
from .columns import ANY_ITEM, Batch, Observation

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
