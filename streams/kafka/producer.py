"""Writes records to Kafka in order, in requests that every broker takes."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError

from ogive.schema.settings import Settings

from .topics import client_options

# Event Hubs takes requests of a megabyte, and a broker closes the connection on one that is too large.
_REQUEST_BYTES = 1_000_000
_BATCH_BYTES = 480_000  # so that one batch can wait while another is on its way
_FRAMING_BYTES = 100  # around a record that has a batch to itself
_STOP_SECONDS = 5

Records = Iterable[tuple[bytes, bytes, Sequence[tuple[str, bytes]]]]  # keys, values and headers
Acknowledgement = asyncio.Future[Any]


class Producer:
    """An idempotent producer. After an error it must be replaced, since it does not recover.

    aiokafka puts every waiting batch for a broker into one request, however large. So no more than one
    request's worth of records is ever unacknowledged.
    """

    def __init__(self, settings: Settings) -> None:
        self._hosts = settings.kafka
        self._client = AIOKafkaProducer(
            **client_options(settings), enable_idempotence=True, max_batch_size=_BATCH_BYTES
        )
        self._partition_locks = defaultdict[TopicPartition, asyncio.Lock](asyncio.Lock)
        self._queueing = asyncio.Lock()
        self._unacknowledged_bytes = 0
        self._acknowledged = asyncio.Event()

    async def start(self) -> None:
        try:
            await self._client.start()
        except KafkaError as error:
            await self._client.stop()
            raise OSError(f"Kafka at {self._hosts} cannot be used: {error}") from None

    async def stop(self) -> None:
        await asyncio.wait([asyncio.create_task(self._client.stop())], timeout=_STOP_SECONDS)

    async def count_partitions(self, topic: str) -> int:
        return len(await self._client.partitions_for(topic))

    async def write(self, records: Iterable[tuple[TopicPartition, Records]], *, are_few: bool) -> None:
        """Returns once every in-sync replica has the records, or raises `KafkaError`."""
        queue = self._queue_singly if are_few else self._queue_in_batches
        acknowledgements: list[Acknowledgement] = []
        for partition, own_records in records:
            async with self._partition_locks[partition]:
                acknowledgements += await queue(partition, own_records)
        if acknowledgements:
            # If this is cancelled the records are still on their way, and `wait` leaves them counted.
            done, _ = await asyncio.wait(acknowledgements, return_when=asyncio.FIRST_EXCEPTION)
            for acknowledgement in done:
                acknowledgement.result()

    async def _queue_singly(self, partition: TopicPartition, records: Records) -> list[Acknowledgement]:
        """The records of many small HTTP requests then share a batch, and so a round trip."""
        acknowledgements = []
        for key, value, headers in records:
            size = len(key) + len(value) + sum(len(name) + len(data) for name, data in headers)
            send = partial(self._client.send, partition.topic, value, key, partition.partition, None, headers)
            acknowledgements.append(await self._queue(size, send))
        return acknowledgements

    async def _queue_in_batches(self, partition: TopicPartition, records: Records) -> list[Acknowledgement]:
        """Cheap for each record, but a partition takes only one batch in each round trip."""
        acknowledgements = []
        batch = self._client.create_batch()
        for key, value, headers in records:
            if batch.append(timestamp=None, key=key, value=value, headers=headers) is None:
                acknowledgements.append(await self._queue_batch(partition, batch))
                batch = self._client.create_batch()
                batch.append(timestamp=None, key=key, value=value, headers=headers)
        return [*acknowledgements, await self._queue_batch(partition, batch)]

    async def _queue_batch(self, partition: TopicPartition, batch: Any) -> Acknowledgement:
        send = partial(self._client.send_batch, batch, partition.topic, partition=partition.partition)
        return await self._queue(batch.size(), send)

    async def _queue(self, size: int, send: Callable[[], Awaitable[Acknowledgement]]) -> Acknowledgement:
        size = min(size + _FRAMING_BYTES, _REQUEST_BYTES)
        async with self._queueing:  # in turn, or small records could keep a large batch waiting for ever
            while self._unacknowledged_bytes + size > _REQUEST_BYTES:
                self._acknowledged.clear()
                await self._acknowledged.wait()
            self._unacknowledged_bytes += size
        try:
            acknowledgement = await send()
        except BaseException:
            self._release(size)
            raise
        acknowledgement.add_done_callback(partial(self._release, size))
        return acknowledgement

    def _release(self, size: int, acknowledgement: Acknowledgement | None = None) -> None:
        self._unacknowledged_bytes -= size
        self._acknowledged.set()
        if acknowledgement and not acknowledgement.cancelled():
            acknowledgement.exception()  # or asyncio would log each error but the one that `write` raises
