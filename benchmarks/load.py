"""Simulated responses, and a producer and consumer light enough to leave the cores to the service."""

import asyncio
import time
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.partitioner import murmur2
from scipy.special import expit

from ogive.models.bank import Bank

from .pairs import meetings, outcomes
from .time_worlds import DAY, START
from .timing import PATIENCE

PARTITIONS = 8
SITTINGS, SKILLS, JUDGES = 10, 20, 3

Records = dict[int, list[tuple[bytes, bytes]]]  # keys and values, by partition


def simulated_bank(items: int, seed: int = 0, *, steep: bool = False) -> Bank:
    """b ~ N(0, 1), with a ~ LogNormal(0, 0.3), or a ~ Uniform(0.5, 2.5) for a `steep` bank."""
    random = np.random.default_rng(seed)
    a = random.uniform(0.5, 2.5, items) if steep else random.lognormal(0, 0.3, items)
    return Bank.of([f"item-{number}" for number in range(items)], a=a, b=random.normal(size=items))


class Traffic(NamedTuple):
    """Subjects in random order answer random items, in weekly sittings. Each event has an id and a skill."""

    subjects: int | None = None  # by default, one for every 100 events
    items: int = 1000
    has_bank: bool = False
    top_grade: int = 1
    is_judged: bool = False  # and a fifth of the outputs twice
    is_paired: bool = False
    scales: int = 1

    def bank(self, seed: int) -> Bank:
        return simulated_bank(self.items, seed)

    def table(self, events: int, seed: int) -> pl.DataFrame:
        """An event's id is its row. Each size has its own scale, so that one service can take several."""
        random, bank, rows = np.random.default_rng([seed, events]), self.bank(seed), np.arange(events)
        subjects = self.subjects or max(events // 100, 10)
        theta, output = random.normal(size=subjects), rows - self.is_judged * (rows % 6 == 5)
        who, what = (random.integers(count, size=events)[output] for count in (subjects, self.items))
        logit, columns = bank.a[what] * (theta[who] - bank.b[what]), {"item": what, "skill": what % SKILLS}
        if self.is_judged:
            columns |= {"judge": (judge := (rows + rows // 6) % JUDGES), "output": output}
            logit -= random.normal(0, 0.4, JUDGES)[judge]
        score = random.binomial(self.top_grade, expit(logit))
        if self.is_paired:
            who, opponent = meetings(random, subjects, events)
            score, columns = outcomes(random, theta[who] - theta[opponent]), {"opponent": opponent}
        columns |= {"subject": who, "scale": events + who % self.scales}
        named = [
            pl.format(f"{name.replace('opponent', 'subject')}-{{}}", name).alias(name) for name in columns
        ]
        return pl.DataFrame(columns).select(
            *named,
            score=score,
            id=pl.Series(rows).cast(pl.String),
            time=(START + 7 * DAY * (rows * SITTINGS // events) + 3000 * rows / events).round(3),
            **({"max_score": self.top_grade} if self.top_grade > 1 else {}),
        )


PLAIN = "pass/fail, a bank"
TRAFFIC = {
    PLAIN: Traffic(has_bank=True),
    "pass/fail, no bank": Traffic(),
    "graded": Traffic(top_grade=4),
    "judged": Traffic(subjects=50, top_grade=4, is_judged=True),
    "pairwise": Traffic(subjects=200, is_paired=True),
    "1,000 small scales": Traffic(subjects=10_000, items=50, scales=1000),
    "one busy subject": Traffic(subjects=1, items=10_000),
}


@cache
def _place_of(subject: str) -> tuple[int, bytes]:
    return (murmur2(key := subject.encode()) & 0x7FFFFFFF) % PARTITIONS, key


def in_parcels(table: pl.DataFrame, size: int) -> list[Records]:
    lines, parcels = table.write_ndjson().encode().splitlines(), []
    places = list(map(_place_of, table["subject"].to_list()))
    for first in range(0, len(lines), size):
        parcels.append(records := defaultdict(list))
        for (partition, key), line in zip(
            places[first : first + size], lines[first : first + size], strict=True
        ):
            records[partition].append((key, line))
    return parcels


async def produce(producer: AIOKafkaProducer, topic: str, records: Records) -> None:
    """One record per event."""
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


async def flood(hosts: str, topics: tuple[str, str], parcels: list[Records]) -> None:
    """Sends the records as fast as Kafka takes them, and returns once each has its decision."""
    async with (
        AIOKafkaProducer(bootstrap_servers=hosts, max_batch_size=500_000) as producer,
        AIOKafkaConsumer(bootstrap_servers=hosts) as consumer,
        asyncio.timeout(PATIENCE),
    ):

        async def written() -> int:
            return sum((await consumer.end_offsets(places_of(topics[1]))).values())

        wanted = await written() + sum(len(own) for records in parcels for own in records.values())
        for records in parcels:
            await produce(producer, topics[0], records)
        while await written() < wanted:
            await asyncio.sleep(0.02)


class _Reply(msgspec.Struct):
    id: str


async def latencies(hosts: str, topics: tuple[str, str], table: pl.DataFrame, seconds: float) -> np.ndarray:
    """Seconds from when each sampled event was due to be sent until its decision was read.

    Events are due every 10 ms, whether or not the service keeps up. The first fifth is left out as warm-up.
    """
    per_tick = max(round(len(table) / seconds / 100), 1)
    planned = in_parcels(table, per_tick)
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
        async with asyncio.timeout(PATIENCE):
            while seen < len(table):
                fetched, now = await consumer.getmany(timeout_ms=1000), time.perf_counter()
                for records in fetched.values():
                    for record in records[-seen % (stride := per_tick // 20 + 1) :: stride]:
                        if (tick := int(decode(record.value).id) // per_tick) >= len(planned) / 5:
                            waits.append(now - sent_at[tick])
                    seen += len(records)
        await sending
    return np.array(waits)
