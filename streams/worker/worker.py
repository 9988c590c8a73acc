"""A worker: the partitions that it has claimed, and what they share."""

import asyncio
import logging
import time
from bisect import bisect_left
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from ogive.schema.events import InvalidResponseError
from ogive.schema.outputs import Alert
from ogive.schema.settings import Settings
from ogive.state.stores import FencedError, Store
from ogive.state.subjects import Subjects

from .context import WorkerContext
from .messages import Fetch, Transport
from .partition import Partition, StepError
from .scale_cache import ScaleCache

log = logging.getLogger("Ogive")

STUCK_SECONDS = 30  # for one fetch
_FAILING_SECONDS = 10  # a failure makes the worker unready for so long, or until a fetch succeeds


class Worker(WorkerContext):
    def __init__(self, settings: Settings, store: Store, transport: Transport) -> None:
        super().__init__(settings, store, transport)
        self.partitions: dict[int, Partition] = {}
        self.unfit: str | None = None  # why the store's contents must not be served
        self.hindrance: Callable[[], str | None] = lambda: None  # why the transport is not ready
        self.is_draining = self.is_stopping = False
        self._processed_at = 0.0
        self._failed_at: dict[int, float] = {}
        self._offsets: dict[Partition, int | None] = {}
        self.metrics.stale_posteriors = lambda: sum(len(each.stale) for each in self.partitions.values())
        self.metrics.undelivered = lambda: sum(len(each.undelivered) for each in self.partitions.values())
        self.metrics.firing = self._firing_alerts
        self.metrics.partitions, self.metrics.claimed = transport.partitions, lambda: list(self.partitions)
        self.metrics.is_reading = lambda: transport.is_reading

    async def claim(self, number: int) -> Partition:
        """The partition, claimed anew unless this worker's claim on it stands."""
        if number not in self.partitions:
            partition = await Partition.claim(self, number)
            if self.scales.disown(number, partition.commits):
                await self.scales.refresh()
            self.partitions[number] = partition
        return self.partitions[number]

    async def release(self, partition: Partition) -> None:
        async with self.holding(partition) as is_held:
            if is_held:
                await partition.clear_outbox()
                self._drop(partition)

    async def release_all(self) -> None:
        await asyncio.gather(*map(self.release, list(self.partitions.values())))

    async def finish(self, seconds: float) -> None:
        """Lets the fetches under way be committed, answered and published, and takes no more."""
        self.is_stopping = True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.release_all()

    def start_over(self) -> None:
        """Forgets all that it holds in memory, since the store's contents have been replaced."""
        for partition in list(self.partitions.values()):
            self._drop(partition)
        self.scales = ScaleCache(self.store, self.settings, self.transport.partitions)

    def trouble(self) -> str | None:
        """Why this worker is not ready, as far as it knows without asking the store."""
        if self.is_draining:
            return "this worker is stopping"
        if cause := self.unfit or self.hindrance():
            return cause
        now = time.monotonic()
        for number, failed_at in self._failed_at.items():
            if now - failed_at < _FAILING_SECONDS:
                return f"partition {number} is failing; the log has the cause"
        for each in self.partitions.values():
            if each.lock.locked() and now - each.held_since > STUCK_SECONDS:
                return f"partition {each.number} has been stuck for {now - each.held_since:.0f} seconds"
        return None if self.transport.is_reading else "this worker is not reading its partitions"

    @property
    def is_busy(self) -> bool:
        return time.monotonic() - self._processed_at < 0.2

    @asynccontextmanager
    async def holding(self, partition: Partition) -> AsyncIterator[bool]:
        """Locks a partition, and says whether the claim stands. Any error inside gives up the claim."""
        async with partition.lock:
            partition.held_since = time.monotonic()
            try:
                yield not partition.is_lost
            except BaseException as error:
                self._drop(partition)
                if isinstance(error, FencedError) and not self.transport.is_reading:
                    return  # in a rebalance the next owner may be quicker than this one
                self.metrics.failures += 1
                if not isinstance(error, Exception) or isinstance(error, StepError):
                    raise
                if not isinstance(error, FencedError):
                    self._failed_at[partition.number] = time.monotonic()
                is_expected = isinstance(error, FencedError | OSError)
                log.warning("giving up partition %d: %s", partition.number, error, exc_info=not is_expected)

    async def process(self, fetch: Fetch) -> bool:
        """Processes a fetch. False if the partition must be claimed and read from its stored offset again."""
        if (partition := self.partitions.get(fetch.partition)) is None:
            return False
        # A fetch is sent on whole or not at all, so one that spans a watermark is split there.
        for mark in (partition.watermarks.delivered, partition.watermarks.published):
            if fetch.offsets[0] < mark <= fetch.offsets[-1]:
                return await self._process_in_two(fetch, bisect_left(fetch.offsets, mark))
        try:
            is_committed = await self._process_locked(partition, fetch, None)
        except StepError:
            if len(fetch.values) == 1:
                log.exception("record %d of partition %d is rejected", fetch.offsets[0], fetch.partition)
            return await self._isolate(fetch, partition.offset)
        self._processed_at = time.monotonic()
        self.limit_memory()
        return is_committed

    async def _process_locked(
        self, partition: Partition, fetch: Fetch, rejection: InvalidResponseError | None
    ) -> bool:
        async with self.holding(partition) as is_held:
            if is_held:
                await partition.process(fetch, rejection)
                self._failed_at.pop(partition.number, None)
        return not partition.is_lost

    async def _process_in_two(self, fetch: Fetch, row: int) -> bool:
        return await self.process(fetch.part(0, row)) and await self.process(
            fetch.part(row, len(fetch.values))
        )

    async def _isolate(self, fetch: Fetch, offset: int | None) -> bool:
        """Halves a fetch until the record that breaks the step is found, and rejects that one alone."""
        partition = await self.claim(fetch.partition)
        if partition.offset != offset:
            self._drop(partition)  # another worker has been here meanwhile, or the store has gone back
            return False
        if len(fetch.values) > 1:
            return await self._process_in_two(fetch, len(fetch.values) // 2)
        return await self._process_locked(
            partition, fetch, InvalidResponseError("internal", None, "could not be measured")
        )

    def _drop(self, partition: Partition) -> None:
        partition.is_lost = True
        if self.partitions.get(partition.number) is partition:
            del self.partitions[partition.number]
            self.metrics.lag.pop(partition.number, None)

    def limit_memory(self) -> None:
        """Empties the largest caches of subjects until the rest fit. They are read again as they come."""
        sizes = {each: each.subjects.bytes_used for each in self.partitions.values()}
        excess = sum(sizes.values()) - (self.settings.cache_megabytes << 20)
        for partition in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if excess > 0 and not partition.lock.locked():
                partition.subjects, excess = Subjects(), excess - sizes[partition]

    def _firing_alerts(self) -> list[Alert]:
        registries = (partition.registry.alerts.values() for partition in self.partitions.values())
        return [alert for registry in registries for alert in registry if alert.status == "firing"]

    async def clear_outbox(self) -> None:
        """Clears the outbox of each partition whose offset has not moved since the last call."""
        before, self._offsets = self._offsets, {each: each.offset for each in self.partitions.values()}
        await asyncio.gather(
            *(self._clear_outbox(each) for each, _ in self._offsets.items() & before.items())
        )

    async def _clear_outbox(self, partition: Partition) -> None:
        async with self.holding(partition) as is_held:
            if is_held:
                await partition.clear_outbox()
