"""A worker: the partitions that it has claimed, and what they share."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ...state.stores import FencedError, Store
from ...state.subjects import Subjects
from ..events import InvalidResponseError
from ..outputs import Alert
from ..settings import Settings
from .exchange import Exchange
from .messages import Fetch, Transport
from .metrics import Metrics
from .partition import Partition, StepError
from .scales import Scales

log = logging.getLogger("Ogive")


class Worker:
    def __init__(self, settings: Settings, store: Store, transport: Transport) -> None:
        self.settings, self.store, self.transport = settings, store, transport
        self.partitions: dict[int, Partition] = {}
        self.scales = Scales(store, settings, transport.partitions)
        self.exchange = Exchange(transport)
        self.metrics = Metrics()
        self._taken_at = 0.0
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
                await partition.tidy()
                self._drop(partition)

    async def release_all(self) -> None:
        await asyncio.gather(*map(self.release, list(self.partitions.values())))

    @property
    def is_busy(self) -> bool:
        return time.monotonic() - self._taken_at < 0.2

    @asynccontextmanager
    async def holding(self, partition: Partition) -> AsyncIterator[bool]:
        """Locks a partition, and says whether the claim stands. Any error inside gives up the claim."""
        async with partition.lock:
            try:
                yield not partition.is_lost
            except BaseException as error:
                self._drop(partition)
                if isinstance(error, FencedError) and not self.transport.is_reading:
                    return  # in a rebalance the next owner may be quicker than this one
                self.metrics.failures += 1
                if not isinstance(error, Exception) or isinstance(error, StepError):
                    raise
                is_plain = isinstance(error, FencedError | OSError)
                log.warning("giving up partition %d: %s", partition.number, error, exc_info=not is_plain)

    async def take(self, fetch: Fetch) -> bool:
        """Processes a fetch. False if the partition must be claimed and read from its stored offset again."""
        try:
            taken = await self._take(fetch, None)
        except StepError:
            if len(fetch.values) == 1:
                log.exception("record %d of partition %d is rejected", fetch.offsets[0], fetch.partition)
            return await self._isolate(fetch)
        self._taken_at = time.monotonic()
        self.limit_memory()
        return taken

    async def _take(self, fetch: Fetch, refuse: InvalidResponseError | None) -> bool:
        if (partition := self.partitions.get(fetch.partition)) is None:
            return False
        async with self.holding(partition) as is_held:
            if is_held:
                await partition.take(fetch, refuse)
        return not partition.is_lost

    async def _isolate(self, fetch: Fetch) -> bool:
        """Halves a fetch until the record that breaks the step is found, and rejects that one alone."""
        partition = await self.claim(fetch.partition)
        if (partition.offset or 0) > fetch.offsets[0]:
            return False  # another worker has been here meanwhile
        if len(fetch.values) == 1:
            return await self._take(fetch, InvalidResponseError("internal", None, "could not be measured"))
        middle = len(fetch.values) // 2
        return await self.take(fetch.part(0, middle)) and await self.take(
            fetch.part(middle, len(fetch.values))
        )

    def _drop(self, partition: Partition) -> None:
        partition.is_lost = True
        if self.partitions.get(partition.number) is partition:
            del self.partitions[partition.number]
            self.metrics.lag.pop(partition.number, None)

    def limit_memory(self) -> None:
        """Empties the largest cache of subjects. They are read again as they come."""
        sizes = {each: each.subjects.bytes_used for each in self.partitions.values()}
        idle = [each for each in sizes if not each.lock.locked()]
        if idle and sum(sizes.values()) > self.settings.cache_megabytes << 20:
            max(idle, key=sizes.__getitem__).subjects = Subjects()

    def _firing_alerts(self) -> list[Alert]:
        books = (partition.book.alerts.values() for partition in self.partitions.values())
        return [alert for book in books for alert in book if alert.status == "firing"]

    async def tidy(self) -> None:
        """Tidies the partitions that have taken nothing since the last call."""
        before, self._offsets = self._offsets, {each: each.offset for each in self.partitions.values()}
        await asyncio.gather(*(self._tidy(each) for each, _ in self._offsets.items() & before.items()))

    async def _tidy(self, partition: Partition) -> None:
        async with self.holding(partition) as is_held:
            if is_held:
                await partition.tidy()
