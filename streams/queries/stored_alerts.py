"""Finds alerts in the store. There can be 20,000 to a partition, so it reads them in steps."""

import heapq
from collections import Counter
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from ogive.schema.outputs import Alert
from ogive.state.stores import Table
from ogive.streams.worker.worker import Worker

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


async def _scan(worker: Worker, table: Table) -> AsyncIterator[list[tuple[Heading, bytes]]]:
    for partition in range(worker.transport.partitions):
        seen: set[bytes] = set()
        async for step in worker.store.scan(partition, table, _STEP):
            yield [(_decode_heading(value), value) for field, value in step.items() if field not in seen]
            seen.update(step)


async def alerts_as_json(
    worker: Worker,
    is_wanted: Callable[[Heading], bool],
    limit: int | None = None,
    table: Table = Table.ALERTS,
) -> list[bytes]:
    """The newest first."""
    newest: list[tuple[str, int, bytes]] = []
    async for step in _scan(worker, table):
        for heading, value in step:
            if is_wanted(heading):
                keep = heapq.heappushpop if len(newest) == limit else heapq.heappush
                keep(newest, (heading.time or "", heading.sequence, value))
    return [value for *_, value in sorted(newest, reverse=True)]


async def find_alerts(
    worker: Worker, is_wanted: Callable[[Heading], bool], table: Table = Table.ALERTS
) -> list[Alert]:
    return list(map(_decode_alert, await alerts_as_json(worker, is_wanted, table=table)))


class Digest(NamedTuple):
    """The newest of the alerts that need attention, and then of the others."""

    alerts: list[Alert]
    total: int
    open_by_scale: Counter[str]


async def digest(worker: Worker, is_wanted: Callable[[Heading], bool], limit: int) -> Digest:
    first: list[tuple[bool, str, int, bytes]] = []
    total, open_by_scale = 0, Counter[str]()
    async for step in _scan(worker, Table.ALERTS):
        for alert, value in step:
            if is_wanted(alert):
                total += 1
                open_by_scale[alert.scale] += (is_open := needs_attention(alert))
                first.append((is_open, alert.time or "", alert.sequence, value))
        first = heapq.nlargest(limit, first)
    return Digest([_decode_alert(value) for *_, value in first], total, open_by_scale)


def needs_attention(alert: Alert | Heading) -> bool:
    return alert.status == "firing" and alert.kind != "improvement"
