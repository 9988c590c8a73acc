"""Finds alerts in the store. There can be 20,000 to a partition, so it reads them in steps."""

import heapq
from collections.abc import Callable

import msgspec
from msgspec import Struct

from ...state.stores import Table
from ..outputs import Alert
from .worker import Worker

_STEP = 500


class Heading(Struct, gc=False):
    """The part of an `Alert` that it is chosen and ordered by. The rest is passed over undecoded."""

    scale: str
    role: str
    name: str
    kind: str
    status: str
    basis: str
    time: str | None
    sequence: int


_decode_heading = msgspec.json.Decoder(Heading).decode
_decode_alert = msgspec.json.Decoder(Alert).decode


async def alerts_as_json(
    worker: Worker, is_wanted: Callable[[Heading], bool], limit: int | None = None
) -> list[bytes]:
    """The newest first."""
    newest: list[tuple[str, int, bytes, bytes]] = []
    seen: set[bytes] = set()
    for partition in range(worker.transport.partitions):
        async for step in worker.store.scan(partition, Table.ALERTS, _STEP):
            for field, value in step.items():
                if is_wanted(heading := _decode_heading(value)) and field not in seen:
                    seen.add(field)
                    keep = heapq.heappushpop if len(newest) == limit else heapq.heappush
                    keep(newest, (heading.time or "", heading.sequence, field, value))
    return [value for *_, value in sorted(newest, reverse=True)]


async def find_alerts(
    worker: Worker, is_wanted: Callable[[Heading], bool], limit: int | None = None
) -> list[Alert]:
    return list(map(_decode_alert, await alerts_as_json(worker, is_wanted, limit)))
