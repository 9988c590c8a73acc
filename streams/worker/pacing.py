"""Keeps long chores and reads from holding decisions up."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TypeVar

from ogive.state.scale.scale import Scale
from ogive.state.subject.packing import ITEMS, RESULTS
from ogive.state.subjects import Subjects

Part = TypeVar("Part")
View = TypeVar("View")

_SHORTEST_TURN = 0.002  # seconds
_LONG_RECORD = 5000  # rows, which take some milliseconds


async def paced(parts: Iterable[Part]) -> AsyncIterator[Part]:
    """Gives the event loop to others between parts.

    A turn lasts half as long as the others just took, so the chore keeps up with a backlog of large batches.
    """
    turn_ends = time.monotonic() + _SHORTEST_TURN
    for part in parts:
        if (paused := time.monotonic()) > turn_ends:
            await asyncio.sleep(0)
            resumed = time.monotonic()
            turn_ends = resumed + max((resumed - paused) / 2, _SHORTEST_TURN)
        yield part


async def viewed(
    view: Callable[[Subjects, int, Scale], View], subjects: Subjects, slot: int, scale: Scale
) -> View:
    """For subjects that nobody else holds. A long record goes to a thread, with a copy of the scale."""
    rows = len(subjects.rows(slot, RESULTS)) + len(subjects.rows(slot, ITEMS))
    if rows < max(_LONG_RECORD, len(scale.items) / 4):  # or copying would take longer than the view
        return view(subjects, slot, scale)
    stored = scale.to_bytes()
    return await asyncio.to_thread(lambda: view(subjects, slot, Scale.from_bytes(stored)))
