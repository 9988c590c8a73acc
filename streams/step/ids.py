"""Remembers a subject's response ids, so that a retry counts once."""

from ...models.compiled import subkernel
from ...models.keyed import find
from ...state.shelf import Shelf, append, keyed, reindex, reserve, touch_from

MAX_IDS = 1 << 20  # per subject; the list holds up to twice as many between clear-outs


@subkernel
def was_seen(ids: Shelf, slot: int, key: int) -> bool:
    return key != 0 and find(keyed(ids, slot), key) >= 0


@subkernel
def remember(ids: Shelf, slot: int, key: int, now: float) -> None:
    if key != 0:
        row = append(ids, slot, key)
        keyed(ids, slot).rows[row].arrival = int(now)


@subkernel
def make_room_for_id(ids: Shelf, slot: int, expiry: float) -> bool:
    """A full list drops its older half if all of that has expired, and otherwise doubles."""
    span, rows = ids.spans[slot], keyed(ids, slot).rows
    half = span.size // 2
    if 0 < span.size == span.capacity and (half >= MAX_IDS or rows[half - 1].arrival < expiry):
        for row in range(half):
            rows[row] = rows[half + row]
        span.size = half
        reindex(ids, slot)
        touch_from(ids, slot, 0)
    return reserve(ids, slot, 1)
