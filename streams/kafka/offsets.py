"""Where to read a claimed partition from, and what to say when records are missing before that point."""

import logging

from aiokafka import TopicPartition

from ogive.state.format import StoreError
from ogive.state.stores import Commit, Table
from ogive.state.stores.base import WATERMARKS
from ogive.streams.worker.metrics import Metrics
from ogive.streams.worker.partition import Partition
from ogive.streams.worker.watermarks import Watermarks
from ogive.streams.worker.worker import Worker

from .identity import TopicIdentity
from .store_integrity import REBUILD_END, TOPIC, StoreIntegrityCheck
from .topics import Bounds

log = logging.getLogger("Ogive")


def report_dropped(metrics: Metrics, source: TopicPartition, offset: int, first: int) -> None:
    """For a partition that begins at `first`, where `offset` was to be read next."""
    log.error("%s:%d dropped offsets %d to %d before they were read", *source, offset, first - 1)
    metrics.gaps["retention",] += 1
    metrics.missed_records += first - offset


class StoredOffsets:
    """Moves a partition's stored offset where no fetch does: over a gap, or to the start of a new topic."""

    def __init__(self, worker: Worker, integrity: StoreIntegrityCheck) -> None:
        self._worker = worker
        self._integrity = integrity
        self._topic = worker.settings.responses_topic

    async def resume(self, partition: Partition, identity: TopicIdentity, bounds: Bounds) -> int:
        """Returns the offset to seek to. Raises `StoreError` if the store does not fit the topic."""
        await self._check_identity(partition, identity)
        offset = partition.offset or 0
        if offset > bounds.end:
            raise StoreError(
                f"{self._topic}:{partition.number} ends at offset {bounds.end}, and the store has read it "
                f"up to {offset}: the topic was made anew or cut short"
            )
        if offset < bounds.first:
            source = TopicPartition(self._topic, partition.number)
            await self._integrity.check_gap(source, offset)
            report_dropped(self._worker.metrics, source, offset, bounds.first)
            await self.move(partition, bounds.first)
        return max(offset, bounds.first)

    async def move(self, partition: Partition, offset: int, changes: Commit | None = None) -> None:
        """Raises `OSError` if the claim has been lost."""
        changes = changes or Commit()
        changes.puts[Table.PROGRESS][b"offset"] = b"%d" % offset
        async with self._worker.holding(partition) as is_held:
            if is_held:
                await partition.commit(changes)
                partition.offset = offset
        if partition.is_lost:
            raise OSError(f"{self._topic}:{partition.number} was lost while its offset was being moved")

    async def _check_identity(self, partition: Partition, identity: TopicIdentity) -> None:
        if identity.topic_id is None:
            return
        store = self._worker.store
        (stored,) = await store.get(partition.number, Table.PROGRESS, [TOPIC])
        if stored is None:
            await store.put_missing(partition.number, Table.PROGRESS, {TOPIC: identity.to_bytes()})
            return
        earlier = TopicIdentity.from_bytes(stored)
        if earlier.topic_id == identity.topic_id:
            return
        if earlier.cluster_id != identity.cluster_id:
            raise StoreError(
                f"the store has read {self._topic} on another Kafka cluster, and this one may hold copies of "
                "the same responses. Back up and restore, which asks where to start"
            )
        log.error(
            "%s was deleted and made again. Any records of its partition %d from offset %d on were never "
            "read. Reading the new topic from its beginning",
            self._topic,
            partition.number,
            partition.offset,
        )
        self._worker.metrics.gaps["topic_deleted",] += 1
        watermarks = Watermarks(None, 0, 0)  # the state now holds responses that the topic never did
        changes = Commit()
        changes.puts[Table.PROGRESS] = {TOPIC: identity.to_bytes(), WATERMARKS: watermarks.to_bytes()}
        changes.drops[Table.PROGRESS].append(REBUILD_END)
        await self.move(partition, 0, changes)
        partition.watermarks = watermarks
