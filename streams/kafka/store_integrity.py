"""Decides whether the store is fit to work on, starts a new one, and notices one that lost its data.

An empty Redis cannot tell that it was once full. So workers also leave each partition's `Watermarks` in
Kafka, as the metadata of their group's offsets.
"""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from ogive.schema.settings import Settings
from ogive.state.format import StoreError
from ogive.state.stores import Table
from ogive.state.stores.base import RESTORING, is_paused
from ogive.state.stores.redis import RedisStore
from ogive.streams.worker.watermarks import Watermarks
from ogive.streams.worker.worker import Worker

from .topics import Bounds, administering, bounds_of

log = logging.getLogger("Ogive")

_COORDINATOR_SECONDS = 60


class HaltError(OSError):
    """Nothing may be written to the store for now. What it holds can be read."""


class UnfitError(HaltError):
    """Nor may the store be read, since it lacks state that it should have."""


class _Note(msgspec.Struct, rename={"watermarks": "trail"}):
    prefix: str
    watermarks: Watermarks


class _Progress(NamedTuple):
    watermarks: Watermarks | None
    offset: int
    commits: int


def note_of(settings: Settings, watermarks: Watermarks) -> str:
    return msgspec.json.encode(_Note(settings.redis_prefix, watermarks)).decode()


async def watermarks_in_kafka(settings: Settings, partitions: int) -> dict[int, Watermarks]:
    """What the group's workers last noted of the store that has this prefix."""
    places = [TopicPartition(settings.responses_topic, number) for number in range(partitions)]
    async with administering(settings) as admin:
        deadline = time.monotonic() + _COORDINATOR_SECONDS
        # While a coordinator is loading, aiokafka hides its error and answers with no partitions.
        while len(offsets := await _group_offsets(admin, settings.group, places)) < partitions:
            if time.monotonic() > deadline:
                raise OSError(f"Kafka does not tell the offsets of group {settings.group}")
            await asyncio.sleep(0.2)
    all_watermarks = {}
    for place, (_, metadata) in offsets.items():
        with suppress(ValueError):  # a tool has set this offset
            note = msgspec.json.decode(metadata or "", type=_Note)
            if note.prefix == settings.redis_prefix:
                all_watermarks[place.partition] = note.watermarks
    return all_watermarks


async def _group_offsets(admin: Any, group: str, places: list[TopicPartition]) -> Any:
    try:
        return await admin.list_consumer_group_offsets(group, partitions=places)
    except KafkaError as error:
        if not error.retriable:
            raise
        return {}


class StoreIntegrityCheck:
    def __init__(self, worker: Worker, store: RedisStore) -> None:
        self._worker, self._store, self._settings = worker, store, worker.settings
        self._numbers = range(worker.transport.partitions)
        self._tells_of_eviction = True

    async def check(self) -> str | None:
        """Call it while no fetch is being taken. Says what is being rebuilt, or raises `HaltError`."""
        store, layout = self._store, await self._store.layout()
        if RESTORING in layout:
            raise UnfitError("a restore into the store has not finished")
        if is_paused(layout):
            raise HaltError("`ogive backup --pause` is copying the store")
        try:
            self._tells_of_eviction = self._tells_of_eviction and await store.check_eviction()
        except StoreError as error:
            raise HaltError(str(error)) from None
        progress = await self._progress()
        if not all(each.watermarks for each in progress):
            await self._begin()
            progress = await self._progress()
        if layout.get(b"identity") != store.identity.encode():
            await store.open(len(self._numbers), self._settings.responses_topic)
            self._worker.start_over()
        behind = sum(max(each.watermarks.published - each.offset, 0) for each in progress if each.watermarks)
        return f"the store is being rebuilt from the topic, with {behind:,} records to go" if behind else None

    async def check_gap(self, place: TopicPartition, offset: int, first: int) -> None:
        """For a partition whose next record has left the topic."""
        earlier = (await watermarks_in_kafka(self._settings, len(self._numbers))).get(place.partition)
        if earlier and earlier.published > offset:
            raise self._beyond_repair(f"{place.topic}:{place.partition} no longer reaches back to {offset}")
        log.error("%s:%d dropped offsets %d to %d before they were read", *place, offset, first - 1)

    async def _progress(self) -> list[_Progress]:
        fields = [b"trail", b"offset", b"commits"]
        found = await asyncio.gather(
            *(self._store.get(each, Table.PROGRESS, fields) for each in self._numbers)
        )
        return [
            _Progress(
                Watermarks.from_bytes(watermarks) if watermarks else None, int(offset or 0), int(commits or 0)
            )
            for watermarks, offset, commits in found
        ]

    async def _begin(self) -> None:
        """Gives every partition its first offset. Workers may do so together, and the first counts."""
        earlier = await watermarks_in_kafka(self._settings, len(self._numbers))
        bounds = await bounds_of(self._settings, self._numbers)
        # Whoever commits has begun every partition first, so this order of reading cannot mistake a start.
        is_in_use = any(each.commits for each in await self._progress())
        missing = [number for number, each in enumerate(await self._progress()) if not each.watermarks]
        if not missing:
            return
        if is_in_use:
            raise UnfitError(
                f"Redis has lost partitions {missing} and kept the others, whose scales count them. "
                f"Delete every key {self._store.prefix}:*, and the store is rebuilt from the topic"
            )
        starts = {number: self._start_of(number, earlier, bounds[number]) for number in missing}
        if any(watermarks.published > offset for offset, watermarks in starts.values()):
            log.error(
                "Redis has lost its data; rebuilding it from %s. Load again any bank that came over HTTP",
                self._settings.responses_topic,
            )
        for number, (offset, watermarks) in starts.items():
            entries = {b"offset": b"%d" % offset, b"trail": watermarks.to_bytes()}
            await self._store.put_missing(number, Table.PROGRESS, entries)

    def _start_of(
        self, number: int, earlier: Mapping[int, Watermarks], bounds: Bounds
    ) -> tuple[int, Watermarks]:
        watermarks, name = earlier.get(number), f"{self._settings.responses_topic}:{number}"
        if watermarks is None:
            offset = bounds.end if self._settings.start == "latest" else bounds.first
            return offset, Watermarks(offset, offset, offset)
        if watermarks.origin is None:
            raise self._beyond_repair(f"it began from a backup, whose responses {name} does not hold")
        if watermarks.origin < min(bounds.first, watermarks.published) or watermarks.published > bounds.end:
            raise self._beyond_repair(f"{name} no longer reaches back to {watermarks.origin}")
        return watermarks.origin, watermarks

    def _beyond_repair(self, cause: str) -> UnfitError:
        return UnfitError(
            f"Redis has lost data that cannot be rebuilt: {cause}. "
            "Run `ogive restore`, or set another `redis_prefix` to start afresh"
        )
