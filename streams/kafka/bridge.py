"""Reads a platform's own topic as it is, and forwards its answers to the topic of responses.

A record may be forwarded twice, after a crash or a rebalance. It has the same id both times, and counts once.
"""

import asyncio
import heapq
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter

import msgspec
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import (
    CommitFailedError,
    IllegalStateError,
    KafkaError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
)

from ogive.formats.tables.messages import Converted, convert_messages
from ogive.schema.corrections import CorrectionMessage, voiding_of
from ogive.schema.mapping import Mapping
from ogive.streams.worker.messages import OutgoingRecords
from ogive.streams.worker.skip_counter import skip_counter_of
from ogive.streams.worker.worker import Worker

from .credentials import aiokafka_options
from .offsets import report_dropped

log = logging.getLogger("Ogive")

_RECORDS_PER_ROUND = 10_000
_POLL_MILLISECONDS = 1000
_STOP_SECONDS = 5


class Bridge:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._topic = worker, worker.settings.source_topic
        self._mapping, self._skipped = worker.settings.mapping or Mapping(), skip_counter_of(worker)

    async def run(self) -> None:
        """Until it fails. The next call goes on from the committed offsets."""
        settings = self._worker.settings
        if not self._worker.transport.is_reading:
            return  # under `start = "latest"`, what is forwarded before then would be passed over
        consumer = AIOKafkaConsumer(
            bootstrap_servers=settings.kafka,
            client_id="ogive",
            group_id=f"{settings.group}.source",
            enable_auto_commit=False,
            auto_offset_reset="none",  # any other choice would pass over a gap in silence
            isolation_level="read_committed",
            session_timeout_ms=int(settings.session_timeout * 1000),
            heartbeat_interval_ms=int(settings.session_timeout * 100),
            metadata_max_age_ms=30_000,
            **aiokafka_options(settings.kafka_security),
        )
        try:
            await consumer.start()
            if self._topic not in await consumer.topics():  # a broker may create a topic that is asked for
                raise OSError(f"the topic {self._topic} does not exist, or may not be read")
            consumer.subscribe([self._topic])
            while True:
                await self._round(consumer)
        except KafkaError as error:
            raise OSError(f"the topic {self._topic} cannot be read: {error!r}") from error
        finally:
            await asyncio.wait([asyncio.create_task(consumer.stop())], timeout=_STOP_SECONDS)

    async def _round(self, consumer: AIOKafkaConsumer) -> None:
        fetched = await self._fetch(consumer)
        # Under any other key than the subject, one subject's answers lie in several partitions.
        if records := list(heapq.merge(*fetched.values(), key=attrgetter("timestamp"))):
            converted, outbox = await asyncio.to_thread(self._convert, records)
            await self._worker.transport.publish(outbox)
            self._worker.metrics.rejected.update((fault.cause,) for _, fault in converted.faults)
            self._skipped.add("topic", converted.skipped)
        # Also with nothing fetched, or a restart under `start = "latest"` would skip to a later end.
        with suppress(CommitFailedError, IllegalStateError):  # the partitions' next owner reads them again
            await consumer.commit()

    async def _fetch(self, consumer: AIOKafkaConsumer) -> dict[TopicPartition, list[ConsumerRecord]]:
        try:
            return dict(await consumer.getmany(timeout_ms=_POLL_MILLISECONDS, max_records=_RECORDS_PER_ROUND))
        except NoOffsetForPartitionError as error:
            (source,) = error.args
            is_latest = self._worker.settings.start == "latest"
            await (consumer.seek_to_end if is_latest else consumer.seek_to_beginning)(source)
        except OffsetOutOfRangeError as error:
            for source, offset in error.args[0].items():
                await consumer.seek_to_beginning(source)
                self._report_gap(source, offset, await consumer.position(source))
        return {}

    def _report_gap(self, source: TopicPartition, offset: int, first: int) -> None:
        if offset < first:
            report_dropped(self._worker.metrics, source, offset, first)
        else:
            log.error("%s:%d now ends before offset %d, and is read from its beginning", *source, offset)
            self._worker.metrics.gaps["topic_deleted",] += 1

    def _convert(self, records: Sequence[ConsumerRecord]) -> tuple[Converted, list[OutgoingRecords]]:
        # With the time stamp, ids stay apart even if the topic is made anew and its offsets start over.
        topic, now = str(self._topic)[:180], time.time()
        ids = [f"{topic}:{record.partition}:{record.offset}:{record.timestamp}" for record in records]
        times = [min(record.timestamp / 1000, now) if record.timestamp > 0 else now for record in records]
        converted = convert_messages([record.value or b"" for record in records], ids, times, self._mapping)

        by_partition: defaultdict[int, tuple[list[bytes], list[bytes]]] = defaultdict(lambda: ([], []))
        for subject, line in converted.responses:
            keys, values = by_partition[self._worker.transport.partition_of(subject)]
            keys.append(subject.encode())
            values.append(line)
        rule = self._mapping.rules.get("scale")
        scale = str(rule.value) if rule and rule.value is not None else "default"
        for statement_id in sorted(converted.voided):
            keys, values = by_partition[self._worker.transport.partition_of(scale)]
            keys.append(scale.encode())
            values.append(msgspec.json.encode(CorrectionMessage(scale, voiding_of(statement_id))))
        outbox = [
            OutgoingRecords("responses", partition, *outgoing) for partition, outgoing in by_partition.items()
        ]

        rejections = [
            fault.rejection(f"{self._topic}:{records[at].partition}:{records[at].offset}", records[at].value)
            for at, fault in converted.faults
        ]
        if rejections:
            keys = [each.source.encode() for each in rejections]
            outbox.append(OutgoingRecords("rejected", 0, keys, list(map(msgspec.json.encode, rejections))))
        return converted, outbox
