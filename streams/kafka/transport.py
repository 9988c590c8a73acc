"""The transport on Kafka. Answers to HTTP requests pass between workers through Redis."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any

import msgspec
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError
from aiokafka.partitioner import murmur2
from redis.exceptions import RedisClusterException, RedisError

from ogive.schema.settings import Settings
from ogive.state.stores.redis import RedisStore, redis_reply
from ogive.streams.worker.faust_app import App
from ogive.streams.worker.messages import Answer, OutgoingRecords, Submission, Topic
from ogive.streams.worker.worker import Worker

from .consumer import GroupMember, KafkaApp
from .reader import REPLY_TO_HEADER, Reader
from .store_integrity import StoreIntegrityCheck
from .topics import client_options, ensure_topics, topic_names

log = logging.getLogger("Ogive")

_BATCH_BYTES = 900_000  # under the megabyte that a broker takes by default
_FEW_RECORDS = 100
_pack = msgspec.msgpack.Encoder().encode
_decode_answers = msgspec.msgpack.Decoder(list[Answer]).decode

Records = Iterable[tuple[bytes, bytes, Sequence[tuple[str, bytes]]]]  # keys, values and headers
Acknowledgements = list[Awaitable[object]]
Queueing = Callable[[Any, TopicPartition, Records], Awaitable[Acknowledgements]]


@lru_cache(1 << 16)
def _hash_of(subject: str) -> int:
    """As the Java client and kafka-python partition."""
    return int(murmur2(subject.encode()) & 0x7FFFFFFF)


async def _in_own_batches(producer: Any, place: TopicPartition, records: Records) -> Acknowledgements:
    """Cheap for each record, but a partition takes only one batch in each round trip."""
    batch, sent = producer.create_batch(), []
    for key, value, headers in records:
        if batch.append(timestamp=None, key=key, value=value, headers=headers) is None:
            sent.append(await producer.send_batch(batch, place.topic, partition=place.partition))
            batch = producer.create_batch()
            batch.append(timestamp=None, key=key, value=value, headers=headers)
    return [*sent, await producer.send_batch(batch, place.topic, partition=place.partition)]


async def _in_shared_batches(producer: Any, place: TopicPartition, records: Records) -> Acknowledgements:
    """So that many small requests take one round trip together."""
    return [
        await producer.send(place.topic, value, key, place.partition, headers=headers)
        for key, value, headers in records
    ]


class KafkaTransport:
    publishes = True

    def __init__(self, settings: Settings, store: RedisStore) -> None:
        self.partitions = 0
        self._settings, self._store, self._names = settings, store, topic_names(settings)
        self._counts: dict[Topic, int] = {}
        self._producer: Any = None
        self._connecting = asyncio.Lock()
        self._turns = defaultdict[TopicPartition, asyncio.Lock](asyncio.Lock)
        self._reader: Reader | None = None
        self._hears_answers = False

    async def open(self) -> None:
        await ensure_topics(self._settings)
        producer = await self._connected()
        self._counts = {
            topic: len(await producer.partitions_for(name)) for topic, name in self._names.items()
        }
        self.partitions = self._counts["responses"]

    async def close(self) -> None:
        if producer := self._producer:
            self._producer = None
            await asyncio.wait([asyncio.create_task(producer.stop())], timeout=5)

    @property
    def is_reading(self) -> bool:
        return self._reader is not None and self._reader.is_reading and self._hears_answers

    def create_app(self, settings: Settings) -> App:
        return KafkaApp(settings)

    async def feed(self, app: App, worker: Worker) -> None:
        member = app.consumer
        assert isinstance(member, GroupMember)
        listening = asyncio.create_task(self._listen(worker))
        try:
            await member.is_connected.wait()
            self._reader = Reader(worker, app, member, StoreIntegrityCheck(worker, self._store))
            worker.hindrance = self._reader.hindrance
            await self._reader.run()
        except KafkaError as error:
            raise OSError(f"Kafka does not let group {self._settings.group} read: {error!r}") from error
        finally:
            listening.cancel()

    def partition_of(self, subject: str) -> int:
        return _hash_of(subject) % self.partitions

    async def submit(self, submissions: Sequence[Submission]) -> None:
        records = defaultdict(list)
        for subject, value, reply_to in submissions:
            records[self.partition_of(subject)].append(
                (subject.encode(), value, [(REPLY_TO_HEADER, _pack(reply_to))])
            )
        queue = _in_shared_batches if len(submissions) <= _FEW_RECORDS else _in_own_batches
        await self._write([("responses", partition, own) for partition, own in records.items()], queue)

    async def publish(self, outbox: Sequence[OutgoingRecords]) -> None:
        await self._write(
            [(each.topic, each.partition, zip(each.keys, each.values, repeat([]))) for each in outbox],
            _in_own_batches,
        )

    async def _write(self, parcels: Iterable[tuple[Topic, int, Records]], queue: Queueing) -> None:
        producer, sent = await self._connected(), []
        try:
            for topic, partition, records in parcels:
                place = TopicPartition(self._names[topic], partition % self._counts[topic])
                # aiokafka lets writers race for a partition, and soon times out those that lose.
                async with self._turns[place]:
                    sent += await queue(producer, place, records)
            for acknowledgement in sent:
                await acknowledgement
        except KafkaError as error:
            if self._producer is producer:
                await self.close()  # an idempotent producer does not recover from a failed batch
            raise OSError(f"Kafka did not take the records: {error!r}") from error

    async def _connected(self) -> Any:
        async with self._connecting:
            if self._producer is None:
                producer = AIOKafkaProducer(
                    **client_options(self._settings), enable_idempotence=True, max_batch_size=_BATCH_BYTES
                )
                try:
                    await producer.start()
                except KafkaError as error:
                    await producer.stop()
                    raise OSError(f"Kafka at {self._settings.kafka} cannot be used: {error}") from None
                self._producer = producer
            return self._producer

    async def answer(self, worker: str, answers: list[Answer]) -> None:
        await redis_reply(self._store.redis.publish(self._channel(worker), _pack(answers)))

    async def _listen(self, worker: Worker) -> None:
        while True:
            try:
                async with self._store.redis.pubsub() as subscription:
                    await subscription.subscribe(self._channel(worker.router.name))
                    while True:
                        message = await subscription.get_message(timeout=10) or {"type": None}
                        self._hears_answers |= message["type"] == "subscribe"
                        if message["type"] == "message":
                            worker.router.receive(_decode_answers(message["data"]))
            except (RedisError, RedisClusterException, OSError) as error:
                self._hears_answers = False
                log.warning("lost the channel for answers, and will open it again: %r", error)
                await asyncio.sleep(1)

    def _channel(self, worker: str) -> str:
        return f"{self._store.prefix}:answers:{worker}"
