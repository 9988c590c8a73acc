"""The transport on Kafka. Answers to HTTP requests pass between workers through Redis."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import repeat

import msgspec
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError
from redis.exceptions import RedisClusterException, RedisError

from ogive.schema.settings import Settings
from ogive.state.stores.redis import RedisStore
from ogive.streams.worker.faust_app import App
from ogive.streams.worker.messages import Answer, OutgoingRecords, Submission, Topic
from ogive.streams.worker.partitioning import partition_hash
from ogive.streams.worker.worker import Worker

from .consumer import GroupMember, KafkaApp
from .identity import TopicLookup
from .producer import Producer, Records
from .reader import REPLY_TO_HEADER, Reader
from .store_integrity import StoreIntegrityCheck
from .topics import ensure_topics, topic_names

log = logging.getLogger("Ogive")

_FEW_RECORDS = 100
_pack = msgspec.msgpack.Encoder().encode
_decode_answers = msgspec.msgpack.Decoder(list[Answer]).decode


class KafkaTransport:
    publishes = True

    def __init__(self, settings: Settings, store: RedisStore) -> None:
        self.partitions = 0
        self._settings = settings
        self._store = store
        self._names = topic_names(settings)
        self._counts: dict[Topic, int] = {}  # of partitions
        self._producer: Producer | None = None
        self._connecting = asyncio.Lock()
        self._integrity: StoreIntegrityCheck | None = None
        self._reader: Reader | None = None
        self._hears_answers = False

    async def open(self) -> None:
        await ensure_topics(self._settings)
        producer = await self._connected()
        self._counts = {topic: await producer.count_partitions(name) for topic, name in self._names.items()}
        self.partitions = self._counts["responses"]

    async def close(self) -> None:
        if producer := self._producer:
            self._producer = None
            await producer.stop()

    @property
    def is_reading(self) -> bool:
        return self._reader is not None and self._reader.is_reading and self._hears_answers

    async def is_whole(self, partition: int) -> bool:
        return self._integrity is not None and await self._integrity.is_whole(partition)

    def create_app(self, settings: Settings) -> App:
        return KafkaApp(settings)

    async def feed(self, app: App, worker: Worker) -> None:
        member = app.consumer
        assert isinstance(member, GroupMember)
        self._integrity = StoreIntegrityCheck(worker, self._store)
        lookup = TopicLookup(self._settings)
        listening = asyncio.create_task(self._listen(worker))
        try:
            await member.is_connected.wait()
            self._reader = Reader(worker, app, member, self._integrity, lookup)
            worker.hindrance = self._reader.hindrance
            await self._reader.run()
        except KafkaError as error:
            raise OSError(f"Kafka does not let group {self._settings.group} read: {error!r}") from error
        finally:
            listening.cancel()
            await lookup.close()

    def partition_of(self, subject: str) -> int:
        return partition_hash(subject) % self.partitions

    async def submit(self, submissions: Sequence[Submission]) -> None:
        records = defaultdict(list)
        for subject, value, reply_to in submissions:
            headers = [(REPLY_TO_HEADER, _pack(reply_to))]
            records[self.partition_of(subject)].append((subject.encode(), value, headers))
        addressed = [(self._address("responses", partition), own) for partition, own in records.items()]
        await self._write(addressed, are_few=len(submissions) <= _FEW_RECORDS)

    async def publish(self, outbox: Sequence[OutgoingRecords]) -> None:
        addressed: list[tuple[TopicPartition, Records]] = [
            (self._address(each.topic, each.partition), zip(each.keys, each.values, repeat([])))
            for each in outbox
        ]
        await self._write(addressed, are_few=False)

    def _address(self, topic: Topic, partition: int) -> TopicPartition:
        return TopicPartition(self._names[topic], partition % self._counts[topic])

    async def _write(self, records: Iterable[tuple[TopicPartition, Records]], *, are_few: bool) -> None:
        producer = await self._connected()
        try:
            await producer.write(records, are_few=are_few)
        except KafkaError as error:
            if self._producer is producer:
                await self.close()
            raise OSError(f"Kafka did not take the records: {error!r}") from error

    async def _connected(self) -> Producer:
        async with self._connecting:
            if self._producer is None:
                producer = Producer(self._settings)
                await producer.start()
                self._producer = producer
            return self._producer

    async def answer(self, worker: str, answers: list[Answer]) -> None:
        await self._store.reply(self._store.redis.publish(self._channel(worker), _pack(answers)))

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
