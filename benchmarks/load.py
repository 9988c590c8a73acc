"""Simulated responses, and a producer and consumer light enough to leave the cores to the service."""

import asyncio
import time
from collections import defaultdict

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.partitioner import murmur2
from scipy.special import expit

from ogive.models.bank import Bank

PARTITIONS = 8


def simulated_bank(items: int, seed: int = 0, *, steep: bool = False) -> Bank:
    """b ~ N(0, 1), with a ~ LogNormal(0, 0.3), or a ~ Uniform(0.5, 2.5) for a `steep` bank."""
    random = np.random.default_rng(seed)
    a = random.uniform(0.5, 2.5, items) if steep else random.lognormal(0, 0.3, items)
    return Bank.of([f"item-{number}" for number in range(items)], a=a, b=random.normal(size=items))


class Traffic:
    """Subjects in random order answer random items. Each event has an id, which is its number."""

    def __init__(self, bank: Bank, subjects: int, skills: int, seed: int) -> None:
        self._bank, self._skills, self._random = bank, skills, np.random.default_rng(seed)
        self._abilities = self._random.normal(size=subjects)
        self._names = [f"subject-{number}" for number in range(subjects)]
        self._partitions = [(murmur2(name.encode()) & 0x7FFFFFFF) % PARTITIONS for name in self._names]
        self.made = 0

    def take(self, count: int) -> dict[int, list[tuple[bytes, bytes]]]:
        bank, random, records = self._bank, self._random, defaultdict(list)
        who, what = random.integers(len(self._names), size=count), random.integers(len(bank), size=count)
        right = random.random(count) < expit(bank.a[what] * (self._abilities[who] - bank.b[what]))
        for subject, item, score in zip(who.tolist(), what.tolist(), right.tolist(), strict=True):
            event = {
                "subject": self._names[subject],
                "item": bank.items[item],
                "score": int(score),
                "id": str(self.made),
            }
            if self._skills:
                event["skill"] = f"skill-{item % self._skills}"
            records[self._partitions[subject]].append(
                (self._names[subject].encode(), msgspec.json.encode(event))
            )
            self.made += 1
        return records


async def produce(
    producer: AIOKafkaProducer, topic: str, records: dict[int, list[tuple[bytes, bytes]]]
) -> None:
    """One record per event, in the client's default batches of 16 KB."""
    for partition, own in records.items():
        batch = producer.create_batch()
        for key, value in own:
            if batch.append(key=key, value=value, timestamp=None) is None:
                await producer.send_batch(batch, topic, partition=partition)
                batch = producer.create_batch()
                batch.append(key=key, value=value, timestamp=None)
        await producer.send_batch(batch, topic, partition=partition)


def places_of(topic: str) -> list[TopicPartition]:
    return [TopicPartition(topic, partition) for partition in range(PARTITIONS)]


async def preload(hosts: str, topic: str, traffic: Traffic, count: int) -> None:
    async with AIOKafkaProducer(bootstrap_servers=hosts) as producer:
        for _ in range(count // 20_000):
            await produce(producer, topic, traffic.take(20_000))


async def drain_rate(hosts: str, topic: str, count: int) -> float:
    """Decisions a second, from when a tenth of them are on the topic until all are."""
    async with AIOKafkaConsumer(bootstrap_servers=hosts) as consumer:
        first = None
        async with asyncio.timeout(300):
            while True:
                written, now = (
                    sum((await consumer.end_offsets(places_of(topic))).values()),
                    time.perf_counter(),
                )
                if written >= count:
                    return (written - first[0]) / (now - first[1])
                if first is None and written >= count / 10:
                    first = written, now
                await asyncio.sleep(0.02)


class _Reply(msgspec.Struct):
    id: str


async def latencies(
    hosts: str, topics: tuple[str, str], traffic: Traffic, rate: float, seconds: float
) -> np.ndarray:
    """Seconds from when each sampled event was due to be sent until its decision was read.

    Events are due every 10 ms, whether or not the service keeps up. The first fifth is left out as warm-up.
    """
    per_tick, first_id, ticks = max(round(rate / 100), 1), traffic.made, round(seconds * 100)
    planned = [traffic.take(per_tick) for _ in range(ticks)]
    decode, waits, seen, sent_at = msgspec.json.Decoder(_Reply).decode, [], 0, []
    async with (
        AIOKafkaProducer(bootstrap_servers=hosts, max_batch_size=500_000) as producer,
        AIOKafkaConsumer(bootstrap_servers=hosts, check_crcs=False) as consumer,
    ):
        consumer.assign(places_of(topics[1]))
        await consumer.seek_to_end()
        await producer.partitions_for(topics[0])
        start = time.perf_counter() + 0.1

        async def send() -> None:
            for tick, records in enumerate(planned):
                is_early = (pause := start + tick / 100 - time.perf_counter()) > 0
                await asyncio.sleep(pause)
                sent_at.append(time.perf_counter() if is_early else start + tick / 100)
                await produce(producer, topics[0], records)

        sending = asyncio.create_task(send())
        async with asyncio.timeout(seconds + 120):
            while seen < per_tick * ticks:
                fetched, now = await consumer.getmany(timeout_ms=1000), time.perf_counter()
                for records in fetched.values():
                    for record in records[-seen % (stride := per_tick // 20 + 1) :: stride]:
                        if (tick := (int(decode(record.value).id) - first_id) // per_tick) >= ticks / 5:
                            waits.append(now - sent_at[tick])
                    seen += len(records)
        await sending
    return np.array(waits)
