"""Reads the assigned partitions in rounds: claim, seek, fetch, and wait until all of it is committed."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError, NoOffsetForPartitionError, OffsetOutOfRangeError

from ogive.state.format import StoreError
from ogive.streams.worker.faust_app import App
from ogive.streams.worker.messages import Fetch, ReplyTo
from ogive.streams.worker.partition import Partition
from ogive.streams.worker.worker import Worker

from .consumer import GroupMember
from .identity import TopicIdentity, TopicLookup, TopicUnknownError
from .offsets import StoredOffsets
from .store_integrity import HaltError, StoreIntegrityCheck, UnfitError, commit_metadata
from .topics import Bounds

log = logging.getLogger("Ogive")

REPLY_TO_HEADER = "ogive-ticket"
_POLL_MILLISECONDS = 250
_SMALL_FETCH = 200  # records, which take a few milliseconds
_REPORT_SECONDS = 1.0
_RETRY_SECONDS = 1.0
_CHECK_SECONDS = 2.0
_IDENTIFY_SECONDS = 0.1  # less than it takes to delete a topic, make it again and fill it
_SILENCE_SECONDS = 15.0  # after which the brokers count as gone
_LOG_HALT_SECONDS = 30.0
_REBALANCING = KafkaError, IllegalStateError, AssertionError  # what aiokafka raises during a rebalance

Offsets = dict[TopicPartition, int]
GroupOffsets = dict[TopicPartition, tuple[int, str]]  # with their metadata
Fetched = dict[TopicPartition, list[ConsumerRecord]]

_decode_reply_to = msgspec.msgpack.Decoder(ReplyTo).decode


def fetch_of(partition: int, records: Sequence[ConsumerRecord], topic_id: str | None) -> Fetch:
    reply_tos = {}
    all_headers = [record.headers for record in records]
    for row, headers in enumerate(all_headers if any(all_headers) else ()):
        for name, value in headers:
            if name == REPLY_TO_HEADER:
                with suppress(ValueError, TypeError):
                    reply_tos[row] = _decode_reply_to(value)
    stamps = np.array([record.timestamp for record in records], np.float64) / 1000
    now = time.time()
    # A producer sets the stamp, and may leave it out or have a wrong clock.
    arrivals = np.where((stamps > 0) & (stamps < now), stamps, now)
    offsets: Sequence[int] = range(records[0].offset, records[-1].offset + 1)
    if len(offsets) > len(records):  # transactions leave offsets that hold no record
        offsets = [record.offset for record in records]
    values = [record.value or b"" for record in records]
    return Fetch(partition, values, arrivals, offsets, reply_tos, topic_id)


async def poll(consumer: AIOKafkaConsumer) -> Fetched:
    """The records of the next round. It fetches ahead only if there is a backlog.

    A fetch that was made ahead would hold only the few records that are there now, and those that arrive
    while this round is processed would wait for a round more.
    """
    consumer.resume(*consumer.paused())
    fetched: Fetched = await consumer.getmany(timeout_ms=_POLL_MILLISECONDS)
    unread = sum((consumer.highwater(source) or 0) - own[-1].offset - 1 for source, own in fetched.items())
    if unread <= _SMALL_FETCH < sum(map(len, fetched.values())):
        consumer.pause(*consumer.assignment())
    return fetched


class Reader:
    """Feeds the agent. Where it reads is set by the store's offsets, and not by those of the group."""

    def __init__(
        self,
        worker: Worker,
        app: App,
        member: GroupMember,
        integrity: StoreIntegrityCheck,
        lookup: TopicLookup,
    ) -> None:
        self._worker = worker
        self._app = app
        self._member = member
        self._integrity = integrity
        self._lookup = lookup
        self._offsets = StoredOffsets(worker, integrity)
        self._generation: int | None = None  # the group's at the last seek; None if a seek is due
        self._positioned: dict[int, Partition] = {}  # the claims whose offsets the consumer is reading from
        self._identity: TopicIdentity | None = None  # of the topic that those offsets lie in
        self._committed: GroupOffsets = {}
        self._report: asyncio.Task[None] | None = None
        self._halted_by: str | None = None
        self._reported_at = self._checked_at = self._identified_at = -math.inf
        self._broker_answered_at = self._halt_logged_at = -math.inf

    @property
    def is_reading(self) -> bool:
        return self._is_positioned and self._member.reaches_group

    @property
    def _is_positioned(self) -> bool:
        return self._generation is not None and self._generation == self._member.generation

    @property
    def _must_seek(self) -> bool:
        return not self._is_positioned or any(each.is_lost for each in self._positioned.values())

    def hindrance(self) -> str | None:
        """Why the worker is not ready, if the cause lies with Kafka or with the check of the store."""
        if self._is_positioned and time.monotonic() - self._broker_answered_at > _SILENCE_SECONDS:
            return "Kafka does not answer for this worker's partitions"
        return self._halted_by

    async def run(self) -> None:
        while True:
            try:
                await self._prepare()
            except OSError as error:
                # With no poll it leaves the group in time, for workers that may still reach the store.
                await self._pause(error)
                continue
            try:
                # This also raises the group's fatal errors, which would otherwise leave the consumer idle.
                fetched = await self._member.call(poll)
            except (NoOffsetForPartitionError, OffsetOutOfRangeError):
                self._generation = None  # the next seek finds out what is missing, and reports it
                continue
            if self._is_positioned:
                await self._process(fetched)
                self._report_progress()

    async def _prepare(self) -> None:
        """Checks the store now and then, and claims and seeks after a rebalance or a failure."""
        if self._worker.is_stopping:
            self._generation = None
            return
        if not self._must_seek and time.monotonic() - self._checked_at < _CHECK_SECONDS:
            return
        try:
            rebuilding = await self._integrity.check()
            self._worker.unfit = rebuilding or self._worker.unfit
            if self._must_seek:
                await self._position()
            else:
                await self._pass_transaction_markers()
            self._worker.unfit = rebuilding
            self._halted_by = None
            self._checked_at = time.monotonic()
        except HaltError as error:
            await self._halt(error)
        except (TopicUnknownError, *_REBALANCING) as error:
            await self._pause(error)

    async def _pause(self, error: Exception) -> None:
        log.warning("partitions could not be claimed, and will be tried again: %s", error)
        self._generation = None
        await asyncio.sleep(_RETRY_SECONDS)

    async def _halt(self, error: HaltError) -> None:
        cause = str(error)
        is_unfit = isinstance(error, UnfitError)
        if cause != self._halted_by or time.monotonic() - self._halt_logged_at > _LOG_HALT_SECONDS:
            log.log(logging.ERROR if is_unfit else logging.WARNING, "not reading: %s", cause)
            self._halt_logged_at = time.monotonic()
        self._halted_by = cause
        self._worker.unfit = cause if is_unfit else None
        await self._worker.release_all()
        self._generation = None
        await asyncio.sleep(_RETRY_SECONDS)

    async def _process(self, fetched: Fetched) -> None:
        if not fetched:
            return
        are_unread = all(self._is_unread(source, records[0].offset) for source, records in fetched.items())
        if not are_unread or not await self._is_same_topic():
            self._generation = None
            return
        assert self._identity
        commits = []
        while fetched:
            source, records = fetched.popitem()
            fetch = fetch_of(source.partition, records, self._identity.topic_id)
            commits.append(await self._app.queue_fetch(fetch))
        outcomes = [await committed for committed in commits]
        self._integrity.note_offsets(self._positioned.values(), self._identity)
        if not all(outcomes):
            self._generation = None
            await asyncio.sleep(_RETRY_SECONDS)  # time enough to hear that the group has moved on

    def _is_unread(self, source: TopicPartition, offset: int) -> bool:
        """The consumer goes back by itself after a rebalance."""
        partition = self._positioned.get(source.partition)
        return partition is not None and offset >= (partition.offset or 0)

    async def _is_same_topic(self) -> bool:
        """aiokafka fetches by name. So this is asked after a fetch, and before its records count."""
        if time.monotonic() - self._identified_at < _IDENTIFY_SECONDS:
            return True
        self._identified_at = time.monotonic()
        try:
            return await self._lookup.identify() == self._identity
        except TopicUnknownError:
            return False

    async def _position(self) -> None:
        """Claims the assigned partitions, releases the others, and seeks to the stored offsets."""
        self._generation = None
        generation = self._member.generation
        if generation is None:
            return
        worker = self._worker
        assigned = self._member.assigned_partitions
        identity = await self._identify()
        for partition in [each for each in worker.partitions.values() if each.number not in assigned]:
            await worker.release(partition)
        for outcome in await asyncio.gather(*map(worker.claim, assigned), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        self._positioned = dict(worker.partitions)
        await self._seek(assigned, identity)
        self._identity = identity
        self._generation = generation
        self._committed = {}
        self._broker_answered_at = time.monotonic()
        log.info("reading partitions %s", assigned)

    async def _identify(self) -> TopicIdentity:
        topic = self._worker.settings.responses_topic
        expected = self._worker.transport.partitions
        self._identified_at = time.monotonic()
        identity = await self._lookup.identify()
        if not identity.partitions:
            raise HaltError(f"{topic} has been deleted: make it again with {expected} partitions")
        if identity.partitions != expected:
            raise StoreError(
                f"{topic} now has {identity.partitions} partitions, not {expected}, so subjects have moved"
            )
        return identity

    async def _seek(self, assigned: list[int], identity: TopicIdentity) -> None:
        sources = [self._source(number) for number in assigned]

        async def find_bounds(consumer: AIOKafkaConsumer) -> tuple[Offsets, Offsets]:
            return await asyncio.gather(consumer.beginning_offsets(sources), consumer.end_offsets(sources))

        firsts, ends = await self._member.call(find_bounds) if sources else ({}, {})
        offsets = {}
        for source in sources:
            partition = self._positioned.get(source.partition)
            if partition is None or partition.offset is None:
                raise OSError(f"{source.topic}:{source.partition} was lost while it was being claimed")
            bounds = Bounds(firsts[source], ends[source])
            offsets[source] = await self._offsets.resume(partition, identity, bounds)

        async def seek(consumer: AIOKafkaConsumer) -> None:
            for source, offset in offsets.items():
                consumer.seek(source, offset)

        await self._member.call(seek)

    async def _pass_transaction_markers(self) -> None:
        """Markers and aborted records take up offsets, and no fetch holds them. They would count as lag."""

        async def find_positions(consumer: AIOKafkaConsumer) -> dict[int, int]:
            async with asyncio.timeout(_RETRY_SECONDS):  # after a rebalance it would wait for a seek
                return {number: await consumer.position(self._source(number)) for number in self._positioned}

        try:
            positions = await self._member.call(find_positions)
        except (TimeoutError, *_REBALANCING):
            return
        for number, position in positions.items():
            partition = self._positioned[number]
            if not self._must_seek and position > (partition.offset or 0):
                await self._offsets.move(partition, position)

    def _report_progress(self) -> None:
        is_under_way = self._report is not None and not self._report.done()
        if is_under_way or time.monotonic() - self._reported_at < _REPORT_SECONDS:
            return
        offsets = {}
        for partition in self._positioned.values():
            if not partition.is_lost:
                metadata = commit_metadata(self._worker.settings, partition.advance_watermarks())
                offsets[self._source(partition.number)] = partition.offset or 0, metadata
        self._reported_at = time.monotonic()
        self._report = asyncio.create_task(self._send_report(offsets))

    async def _send_report(self, offsets: GroupOffsets) -> None:
        """For lag tools and `StoreIntegrityCheck`. Reading goes by the store's offsets."""

        async def commit_and_find_lag(consumer: AIOKafkaConsumer) -> dict[int, int]:
            if offsets and offsets != self._committed:
                await consumer.commit(offsets)
                self._committed = offsets
            lag = {}
            for source in offsets:
                end = consumer.last_stable_offset(source) or 0
                lag[source.partition] = max(end - await consumer.position(source), 0)
            return lag

        with suppress(*_REBALANCING):
            self._worker.metrics.lag = await self._member.call(commit_and_find_lag)
        with suppress(KafkaError):  # with no leader, a fetch just finds nothing
            await self._member.call(lambda consumer: consumer.end_offsets([*offsets] or [self._source(0)]))
            self._broker_answered_at = time.monotonic()

    def _source(self, number: int) -> TopicPartition:
        return TopicPartition(self._worker.settings.responses_topic, number)
