"""Reads the assigned partitions in rounds: claim, seek, fetch, and wait until all of it is committed."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError

from ...state.format import StoreError
from ...state.stores import Commit, Table
from ..service.agents import Agents
from ..service.messages import Fetch, Ticket
from ..service.partition import Partition
from ..service.worker import Worker
from .consumer import Link

log = logging.getLogger("Ogive")

TICKET_HEADER = "ogive-ticket"
_POLL_MILLISECONDS = 250
_REPORT_SECONDS = 1.0
_RETRY_SECONDS = 1.0

Offsets = dict[TopicPartition, int]

_decode_ticket = msgspec.msgpack.Decoder(Ticket).decode


def fetch_of(partition: int, records: Sequence[ConsumerRecord]) -> Fetch:
    first, last, tickets = records[0].offset, records[-1].offset, {}
    all_headers = [record.headers for record in records]
    for row, headers in enumerate(all_headers if any(all_headers) else ()):
        for name, value in headers:
            if name == TICKET_HEADER:
                with suppress(ValueError, TypeError):
                    tickets[row] = _decode_ticket(value)
    stamps = np.array([record.timestamp for record in records], np.float64) / 1000
    now = time.time()
    # A producer sets the stamp, and may leave it out or have a wrong clock.
    arrivals = np.where((stamps > 0) & (stamps < now), stamps, now)
    offsets = range(first, last + 1) if last - first + 1 == len(records) else [r.offset for r in records]
    return Fetch(partition, [record.value or b"" for record in records], arrivals, offsets, tickets)


class Reader:
    def __init__(self, worker: Worker, agents: Agents, link: Link) -> None:
        self._worker, self._agents, self._link = worker, agents, link
        self._generation: int | None = None
        self._positioned: dict[int, Partition] = {}  # the claims whose offsets the consumer is reading from
        self._committed: Offsets = {}
        self._report: asyncio.Task[None] | None = None
        self._reported_at = 0.0

    @property
    def is_reading(self) -> bool:
        return self._is_positioned and self._link.reaches_group

    @property
    def _is_positioned(self) -> bool:
        return self._generation is not None and self._generation == self._link.generation

    async def run(self) -> None:
        while True:
            if not self._is_positioned or any(each.is_lost for each in self._positioned.values()):
                await self._position()
            # This also raises the group's fatal errors, which would otherwise leave the consumer idle.
            fetched = await self._link.call(lambda consumer: consumer.getmany(timeout_ms=_POLL_MILLISECONDS))
            if self._is_positioned:
                await self._process(fetched)
                self._report_progress()

    async def _process(self, fetched: dict[TopicPartition, list[ConsumerRecord]]) -> None:
        if not all(self._is_unread(place, records[0].offset) for place, records in fetched.items()):
            self._generation = None
            return
        handed = []
        while fetched:
            place, records = fetched.popitem()
            handed.append(await self._agents.hand_over(fetch_of(place.partition, records)))
        if not all([await taken for taken in handed]):
            self._generation = None
            await asyncio.sleep(_RETRY_SECONDS)  # time enough to hear that the group has moved on

    def _is_unread(self, place: TopicPartition, offset: int) -> bool:
        """The consumer goes back by itself after a rebalance, or if the topic has been made anew."""
        partition = self._positioned.get(place.partition)
        return partition is not None and offset >= (partition.offset or 0)

    async def _position(self) -> None:
        self._generation, generation = None, self._link.generation
        if generation is None:
            return
        worker, assigned = self._worker, self._link.assignment
        if assigned and assigned[-1] >= worker.transport.partitions:
            raise StoreError(
                f"{worker.settings.responses_topic} has gained partitions, so its subjects have moved"
            )
        try:
            for partition in [each for each in worker.partitions.values() if each.number not in assigned]:
                await worker.release(partition)
            for outcome in await asyncio.gather(*map(worker.claim, assigned), return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
            self._positioned = dict(worker.partitions)
            await self._seek(assigned)
        except (KafkaError, IllegalStateError, OSError, AssertionError) as error:
            log.warning("partitions could not be claimed, and will be tried again: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            self._generation = generation
            log.info("reading partitions %s", assigned)

    async def _seek(self, assigned: list[int]) -> None:
        places = [self._place(number) for number in assigned]

        async def bounds(consumer: AIOKafkaConsumer) -> tuple[Offsets, Offsets]:
            return await asyncio.gather(consumer.beginning_offsets(places), consumer.end_offsets(places))

        firsts, ends = await self._link.call(bounds) if places else ({}, {})
        offsets = {place: await self._offset_of(place, firsts[place], ends[place]) for place in places}

        async def seek(consumer: AIOKafkaConsumer) -> None:
            for place, offset in offsets.items():
                consumer.seek(place, offset)

        await self._link.call(seek)

    async def _offset_of(self, place: TopicPartition, first: int, end: int) -> int:
        """Where to read from, in a partition that holds the offsets from `first` up to `end`."""
        partition, name = self._positioned.get(place.partition), f"{place.topic}:{place.partition}"
        if partition and partition.offset is None:
            await self._start(partition, end if self._worker.settings.start == "latest" else first)
        if partition is None or partition.offset is None:
            raise OSError(f"{name} was lost while it was being claimed")
        if partition.offset > end:
            raise StoreError(
                f"{name} ends at offset {end}, and the store has read it up to {partition.offset}: "
                "the topic was made anew or cut short"
            )
        if partition.offset < first:
            log.error("%s dropped offsets %d to %d before they were read", name, partition.offset, first - 1)
        return max(partition.offset, first)

    async def _start(self, partition: Partition, offset: int) -> None:
        """Stores the first offset at once, or a restart before the first record would skip to a later end."""
        changes = Commit()
        changes.puts[Table.PROGRESS][b"offset"] = b"%d" % offset
        async with self._worker.holding(partition) as is_held:
            if is_held:
                await partition.commit(changes)
                partition.offset = offset

    def _report_progress(self) -> None:
        if time.monotonic() - self._reported_at > _REPORT_SECONDS and (
            self._report is None or self._report.done()
        ):
            self._reported_at, self._report = time.monotonic(), asyncio.create_task(self._commit_offsets())

    async def _commit_offsets(self) -> None:
        """Only so that Kafka's tools can show the lag. The store's offsets are the ones that count."""
        offsets = {
            self._place(each.number): each.offset or 0
            for each in self._positioned.values()
            if not each.is_lost
        }

        async def report(consumer: AIOKafkaConsumer) -> dict[int, int]:
            if offsets and offsets != self._committed:
                await consumer.commit(offsets)
                self._committed = offsets
            return {
                place.partition: max(
                    (consumer.last_stable_offset(place) or 0) - await consumer.position(place), 0
                )
                for place in offsets
            }

        with suppress(KafkaError, IllegalStateError, AssertionError):  # the group is rebalancing
            self._worker.metrics.lag = await self._link.call(report)

    def _place(self, number: int) -> TopicPartition:
        return TopicPartition(self._worker.settings.responses_topic, number)
