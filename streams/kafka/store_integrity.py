"""Decides whether the store is fit to work on, starts a new one, and notices one that lost its data.

An empty Redis cannot tell that it was once full. So workers also leave each partition's `Watermarks` in
Kafka, as the metadata of their group's offsets. Those expire, but the end of the topic of decisions never
goes back, and it shows at least that a service has run.
"""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from ogive.schema.settings import Settings
from ogive.state.format import StoreError
from ogive.state.stores import Table
from ogive.state.stores.base import RESTORING, WATERMARKS, is_paused
from ogive.state.stores.redis import RedisStore
from ogive.streams.worker.partition import Partition
from ogive.streams.worker.watermarks import Watermarks
from ogive.streams.worker.worker import Worker

from .identity import TopicIdentity
from .topics import Bounds, administering, bounds_of, was_ever_written

log = logging.getLogger("Ogive")

# Fields of a partition's progress:
TOPIC = b"topic"  # the identity of the topic that its offset lies in
REBUILD_END = b"rebuild-end"  # where that topic ended when the store was found empty

_COORDINATOR_SECONDS = 60


class HaltError(OSError):
    """Nothing may be written to the store for now. What it holds can be read."""


class UnfitError(HaltError):
    """Nor may the store be read, since it lacks state that it should have."""


class _Metadata(msgspec.Struct, rename={"watermarks": "trail"}):
    prefix: str
    watermarks: Watermarks


class _Progress(NamedTuple):
    watermarks: Watermarks | None  # None if the partition has not been started, or is lost
    offset: int
    commits: int
    rebuild_end: int
    topic_id: str | None

    @property
    def records_to_rebuild(self) -> int:
        published = self.watermarks.published if self.watermarks else 0
        return max(published, self.rebuild_end, self.offset) - self.offset


def commit_metadata(settings: Settings, watermarks: Watermarks) -> str:
    return msgspec.json.encode(_Metadata(settings.redis_prefix, watermarks)).decode()


async def watermarks_in_kafka(settings: Settings, partitions: int) -> dict[int, Watermarks]:
    """What the group's workers last noted of the store that has this prefix."""
    return _with_prefix(await _group_metadata(settings, partitions), settings.redis_prefix)


def _with_prefix(metadata: Mapping[int, _Metadata], prefix: str) -> dict[int, Watermarks]:
    return {number: each.watermarks for number, each in metadata.items() if each.prefix == prefix}


async def _group_metadata(settings: Settings, partitions: int) -> dict[int, _Metadata]:
    sources = [TopicPartition(settings.responses_topic, number) for number in range(partitions)]
    async with administering(settings) as admin:
        deadline = time.monotonic() + _COORDINATOR_SECONDS
        # While a coordinator is loading, aiokafka hides its error and answers with no partitions.
        while len(offsets := await _group_offsets(admin, settings.group, sources)) < partitions:
            if time.monotonic() > deadline:
                raise OSError(f"Kafka does not tell the offsets of group {settings.group}")
            await asyncio.sleep(0.2)
    found = {}
    for source, (_, metadata) in offsets.items():
        with suppress(ValueError):  # there is no offset, or a tool has set it
            found[source.partition] = msgspec.json.decode(metadata or "", type=_Metadata)
    return found


async def _group_offsets(admin: Any, group: str, sources: list[TopicPartition]) -> Any:
    try:
        return await admin.list_consumer_group_offsets(group, partitions=sources)
    except KafkaError as error:
        if not error.retriable:
            raise
        return {}


class StoreIntegrityCheck:
    def __init__(self, worker: Worker, store: RedisStore) -> None:
        self._worker = worker
        self._store = store
        self._settings = worker.settings
        self._numbers = range(worker.transport.partitions)
        self._tells_of_eviction = True
        self._furthest: dict[tuple[int, str | None], int] = {}  # offsets seen stored, by partition and topic

    async def check(self) -> str | None:
        """Call it while no fetch is being processed. Says what is being rebuilt, or raises `HaltError`."""
        store = self._store
        layout = await store.layout()
        if RESTORING in layout:
            raise UnfitError("a restore into the store has not finished")
        if is_paused(layout):
            raise HaltError("`ogive backup --pause` is copying the store")
        try:
            self._tells_of_eviction = self._tells_of_eviction and await store.check_eviction()
        except StoreError as error:
            raise HaltError(str(error)) from None
        progress = await self._all_progress()
        if not all(each.watermarks for each in progress):
            await self._start_partitions()
            progress = await self._all_progress()
        if layout.get(b"identity") != store.identity.encode():
            await store.open(len(self._numbers), self._settings.responses_topic)
            self._worker.start_over()
            self._furthest.clear()
        for number, each in enumerate(progress):
            self._note_offset(number, each.topic_id, each.offset)
        behind = sum(each.records_to_rebuild for each in progress)
        return f"the store is being rebuilt from the topic, with {behind:,} records to go" if behind else None

    def note_offsets(self, partitions: Iterable[Partition], identity: TopicIdentity) -> None:
        """Remembers how far this worker has committed, for `is_whole`."""
        for partition in partitions:
            self._note_offset(partition.number, identity.topic_id, partition.offset or 0)

    async def is_whole(self, number: int) -> bool:
        """Whether a partition holds, at this moment, all that this worker knows it to have held."""
        furthest = self._furthest.copy()  # first, or a commit in between would look like a loss
        progress = await self._progress(number)
        if progress.watermarks is None or progress.records_to_rebuild:
            return False
        return progress.offset >= furthest.get((number, progress.topic_id), 0)

    async def check_gap(self, source: TopicPartition, offset: int) -> None:
        """For a partition whose next record has left the topic. Raises if the store once counted it."""
        earlier = (await watermarks_in_kafka(self._settings, len(self._numbers))).get(source.partition)
        if earlier and earlier.published > offset:
            raise _beyond_repair(f"{source.topic}:{source.partition} no longer reaches back to {offset}")

    def _note_offset(self, number: int, topic_id: str | None, offset: int) -> None:
        self._furthest[number, topic_id] = max(offset, self._furthest.get((number, topic_id), 0))

    async def _all_progress(self) -> list[_Progress]:
        return await asyncio.gather(*map(self._progress, self._numbers))

    async def _progress(self, number: int) -> _Progress:
        fields = [WATERMARKS, b"offset", b"commits", REBUILD_END, TOPIC]
        watermarks, offset, commits, rebuild_end, topic = await self._store.get(
            number, Table.PROGRESS, fields
        )
        return _Progress(
            Watermarks.from_bytes(watermarks) if watermarks else None,
            int(offset or 0),
            int(commits or 0),
            int(rebuild_end or 0),
            TopicIdentity.from_bytes(topic).topic_id if topic else None,
        )

    async def _start_partitions(self) -> None:
        """Gives every partition its first offset. Workers may do so together, and the first counts."""
        settings = self._settings
        metadata = await _group_metadata(settings, len(self._numbers))
        bounds = await bounds_of(settings, self._numbers)
        has_run_before = await was_ever_written(settings, settings.decisions_topic)
        # Whoever commits has started every partition first, so this order of reading cannot mistake a start.
        is_in_use = any(each.commits for each in await self._all_progress())
        missing = [number for number, each in enumerate(await self._all_progress()) if not each.watermarks]
        if not missing:
            return
        if is_in_use:
            raise UnfitError(
                f"Redis has lost partitions {missing} and kept the others, whose scales count them. "
                f"Delete every key {self._store.prefix}:*, and the store is rebuilt from the topic"
            )
        if has_run_before and not metadata and not settings.new_store:
            raise UnfitError(
                f"Redis is empty, but a service has written to {settings.decisions_topic}, and group "
                f"{settings.group} has no offsets to rebuild from. Check `redis` and `redis_prefix`, or run "
                "`ogive restore`. To begin with an empty store, start once with OGIVE_NEW_STORE=true"
            )
        earlier = _with_prefix(metadata, settings.redis_prefix)
        starts = {number: self._start_of(number, earlier.get(number), bounds[number]) for number in missing}
        if any(watermarks.published > offset for offset, watermarks in starts.values()):
            log.error(
                "Redis has lost its data; rebuilding it from %s. Load again any bank that came over HTTP",
                settings.responses_topic,
            )
        for number, (offset, watermarks) in starts.items():
            entries = {b"offset": b"%d" % offset, WATERMARKS: watermarks.to_bytes()}
            if number in earlier:  # the group's offsets are a second or two behind what was answered
                entries[REBUILD_END] = b"%d" % bounds[number].end
            await self._store.put_missing(number, Table.PROGRESS, entries)

    def _start_of(self, number: int, earlier: Watermarks | None, bounds: Bounds) -> tuple[int, Watermarks]:
        name = f"{self._settings.responses_topic}:{number}"
        if earlier is None:
            offset = bounds.end if self._settings.start == "latest" else bounds.first
            return offset, Watermarks(offset, offset, offset)
        if earlier.origin is None:
            raise _beyond_repair(f"it began from a backup or a deleted topic, whose responses {name} lacks")
        if earlier.origin < min(bounds.first, earlier.published) or earlier.published > bounds.end:
            raise _beyond_repair(f"{name} no longer reaches back to {earlier.origin}")
        return earlier.origin, earlier


def _beyond_repair(cause: str) -> UnfitError:
    return UnfitError(
        f"Redis has lost data that cannot be rebuilt: {cause}. "
        "Run `ogive restore`, or set another `redis_prefix` to start afresh"
    )
