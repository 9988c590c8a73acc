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

from ogive.state.format import StoreError
from ogive.streams.worker.faust_app import App
from ogive.streams.worker.messages import Fetch, ReplyTo
from ogive.streams.worker.partition import Partition
from ogive.streams.worker.worker import Worker

from .consumer import GroupMember
from .store_integrity import HaltError, StoreIntegrityCheck, UnfitError, note_of

log = logging.getLogger("Ogive")

REPLY_TO_HEADER = "ogive-ticket"
_POLL_MILLISECONDS = 250
_QUICK_ROUND = 200  # records, which take a few milliseconds
_REPORT_SECONDS = 1.0
_RETRY_SECONDS = 1.0
_CHECK_SECONDS = 2.0
_SILENCE_SECONDS = 15.0  # after which the brokers count as gone
_REMIND_SECONDS = 30.0

Offsets = dict[TopicPartition, int]
Notes = dict[TopicPartition, tuple[int, str]]

_decode_reply_to = msgspec.msgpack.Decoder(ReplyTo).decode


def fetch_of(partition: int, records: Sequence[ConsumerRecord]) -> Fetch:
    first, last, reply_tos = records[0].offset, records[-1].offset, {}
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
    offsets = range(first, last + 1) if last - first + 1 == len(records) else [r.offset for r in records]
    return Fetch(partition, [record.value or b"" for record in records], arrivals, offsets, reply_tos)


async def poll(consumer: AIOKafkaConsumer) -> dict[TopicPartition, list[ConsumerRecord]]:
    """The records of the next round. It fetches ahead only if there is a backlog.

    Otherwise the next round would be closed as this one begins, and all that came meanwhile would miss it.
    """
    consumer.resume(*consumer.paused())
    fetched: dict[TopicPartition, list[ConsumerRecord]] = await consumer.getmany(
        timeout_ms=_POLL_MILLISECONDS
    )
    unread = sum((consumer.highwater(place) or 0) - own[-1].offset - 1 for place, own in fetched.items())
    if unread <= _QUICK_ROUND < sum(map(len, fetched.values())):
        consumer.pause(*consumer.assignment())
    return fetched


class Reader:
    def __init__(self, worker: Worker, app: App, member: GroupMember, integrity: StoreIntegrityCheck) -> None:
        self._worker = worker
        self._app = app
        self._member = member
        self._integrity = integrity
        self._generation: int | None = None
        self._positioned: dict[int, Partition] = {}  # the claims whose offsets the consumer is reading from
        self._committed: Notes = {}
        self._report: asyncio.Task[None] | None = None
        self._reported_at = self._checked_at = self._heard_at = self._reminded_at = 0.0
        self._halted_by: str | None = None

    @property
    def is_reading(self) -> bool:
        return self._is_positioned and self._member.reaches_group

    @property
    def _is_positioned(self) -> bool:
        return self._generation is not None and self._generation == self._member.generation

    def hindrance(self) -> str | None:
        if self._is_positioned and time.monotonic() - self._heard_at > _SILENCE_SECONDS:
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
            # This also raises the group's fatal errors, which would otherwise leave the consumer idle.
            fetched = await self._member.call(poll)
            if self._is_positioned:
                await self._process(fetched)
                self._report_progress()

    async def _prepare(self) -> None:
        if self._worker.is_stopping:
            self._generation = None
            return
        try:
            if self._has_moved or time.monotonic() - self._checked_at > _CHECK_SECONDS:
                rebuilding = await self._integrity.check()
                self._worker.unfit = rebuilding or self._worker.unfit
                if self._has_moved:
                    await self._position()
                self._worker.unfit, self._halted_by, self._checked_at = rebuilding, None, time.monotonic()
        except HaltError as error:
            await self._halt(error)
        except (KafkaError, IllegalStateError, AssertionError) as error:
            await self._pause(error)

    async def _pause(self, error: Exception) -> None:
        log.warning("partitions could not be claimed, and will be tried again: %s", error)
        self._generation = None
        await asyncio.sleep(_RETRY_SECONDS)

    @property
    def _has_moved(self) -> bool:
        return not self._is_positioned or any(each.is_lost for each in self._positioned.values())

    async def _halt(self, error: HaltError) -> None:
        cause, is_unfit = str(error), isinstance(error, UnfitError)
        if cause != self._halted_by or time.monotonic() - self._reminded_at > _REMIND_SECONDS:
            log.log(logging.ERROR if is_unfit else logging.WARNING, "not reading: %s", cause)
            self._reminded_at = time.monotonic()
        self._halted_by, self._worker.unfit = cause, cause if is_unfit else None
        await self._worker.release_all()
        self._generation = None
        await asyncio.sleep(_RETRY_SECONDS)

    async def _process(self, fetched: dict[TopicPartition, list[ConsumerRecord]]) -> None:
        if not all(self._is_unread(place, records[0].offset) for place, records in fetched.items()):
            self._generation = None
            return
        commits = []
        while fetched:
            place, records = fetched.popitem()
            commits.append(await self._app.queue_fetch(fetch_of(place.partition, records)))
        if not all([await committed for committed in commits]):
            self._generation = None
            await asyncio.sleep(_RETRY_SECONDS)  # time enough to hear that the group has moved on

    def _is_unread(self, place: TopicPartition, offset: int) -> bool:
        """The consumer goes back by itself after a rebalance, or if the topic has been made anew."""
        partition = self._positioned.get(place.partition)
        return partition is not None and offset >= (partition.offset or 0)

    async def _position(self) -> None:
        self._generation, generation = None, self._member.generation
        if generation is None:
            return
        worker, assigned = self._worker, self._member.assigned_partitions
        if assigned and assigned[-1] >= worker.transport.partitions:
            raise StoreError(
                f"{worker.settings.responses_topic} has gained partitions, so its subjects have moved"
            )
        for partition in [each for each in worker.partitions.values() if each.number not in assigned]:
            await worker.release(partition)
        for outcome in await asyncio.gather(*map(worker.claim, assigned), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        self._positioned = dict(worker.partitions)
        await self._seek(assigned)
        self._generation, self._committed, self._heard_at = generation, {}, time.monotonic()
        log.info("reading partitions %s", assigned)

    async def _seek(self, assigned: list[int]) -> None:
        places = [self._place(number) for number in assigned]

        async def bounds(consumer: AIOKafkaConsumer) -> tuple[Offsets, Offsets]:
            return await asyncio.gather(consumer.beginning_offsets(places), consumer.end_offsets(places))

        firsts, ends = await self._member.call(bounds) if places else ({}, {})
        offsets = {place: await self._offset_of(place, firsts[place], ends[place]) for place in places}

        async def seek(consumer: AIOKafkaConsumer) -> None:
            for place, offset in offsets.items():
                consumer.seek(place, offset)

        await self._member.call(seek)

    async def _offset_of(self, place: TopicPartition, first: int, end: int) -> int:
        """Where to read from, in a partition that holds the offsets from `first` up to `end`."""
        partition, name = self._positioned.get(place.partition), f"{place.topic}:{place.partition}"
        if partition is None or partition.offset is None:
            raise OSError(f"{name} was lost while it was being claimed")
        if partition.offset > end:
            raise StoreError(
                f"{name} ends at offset {end}, and the store has read it up to {partition.offset}: "
                "the topic was made anew or cut short"
            )
        if partition.offset < first:
            await self._integrity.check_gap(place, partition.offset, first)
        return max(partition.offset, first)

    def _report_progress(self) -> None:
        if time.monotonic() - self._reported_at > _REPORT_SECONDS and (
            self._report is None or self._report.done()
        ):
            settings = self._worker.settings
            notes = {
                self._place(each.number): (each.offset or 0, note_of(settings, each.advance_watermarks()))
                for each in self._positioned.values()
                if not each.is_lost
            }
            self._reported_at, self._report = time.monotonic(), asyncio.create_task(self._send_report(notes))

    async def _send_report(self, notes: Notes) -> None:
        """For lag tools and `StoreIntegrityCheck`. Reading goes by the store's offsets."""

        async def report(consumer: AIOKafkaConsumer) -> dict[int, int]:
            if notes and notes != self._committed:
                await consumer.commit(notes)
                self._committed = notes
            return {
                place.partition: max(
                    (consumer.last_stable_offset(place) or 0) - await consumer.position(place), 0
                )
                for place in notes
            }

        with suppress(KafkaError, IllegalStateError, AssertionError):  # the group is rebalancing
            self._worker.metrics.lag = await self._member.call(report)
        with suppress(KafkaError):  # with no leader, a fetch just finds nothing
            await self._member.call(lambda consumer: consumer.end_offsets([*notes] or [self._place(0)]))
            self._heard_at = time.monotonic()

    def _place(self, number: int) -> TopicPartition:
        return TopicPartition(self._worker.settings.responses_topic, number)
