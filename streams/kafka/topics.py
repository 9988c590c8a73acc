"""Finds the service's topics, and creates those that are missing."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError, TopicAlreadyExistsError, for_code

from ogive.schema.settings import Settings
from ogive.streams.worker.messages import Topic

from .access import check_access

_MOST_REPLICAS = 3


class Bounds(NamedTuple):
    """A partition holds the offsets from `first` up to `end`."""

    first: int
    end: int


def topic_names(settings: Settings) -> dict[Topic, str]:
    return {
        "responses": settings.responses_topic,
        "decisions": settings.decisions_topic,
        "alerts": settings.alerts_topic,
        "rejected": settings.rejected_topic,
    }


def client_options(settings: Settings) -> dict[str, Any]:
    return {
        "bootstrap_servers": settings.kafka,
        "client_id": "ogive",
        **settings.kafka_security.client_options(),
    }


@asynccontextmanager
async def _using(client: Any, settings: Settings) -> AsyncIterator[Any]:
    try:
        await client.start()
        await asyncio.sleep(0)  # `stop` raises CancelledError if the consumer's tasks have not yet begun
        yield client
    except KafkaError as error:
        raise OSError(f"Kafka at {settings.kafka} cannot be used: {error}") from None
    finally:
        await (client.stop() if isinstance(client, AIOKafkaConsumer) else client.close())


def administering(settings: Settings) -> Any:
    """An admin client for an `async with` block, in which Kafka's errors become `OSError`."""
    return _using(AIOKafkaAdminClient(**client_options(settings), request_timeout_ms=30_000), settings)


def consuming(settings: Settings) -> Any:
    """Likewise, a consumer in no group."""
    return _using(AIOKafkaConsumer(**client_options(settings), isolation_level="read_committed"), settings)


async def bounds_of(settings: Settings, partitions: Iterable[int]) -> list[Bounds]:
    places = [TopicPartition(settings.responses_topic, number) for number in partitions]
    async with consuming(settings) as consumer:
        firsts, ends = await consumer.beginning_offsets(places), await consumer.end_offsets(places)
    return [Bounds(firsts[place], ends[place]) for place in places]


async def ensure_topics(settings: Settings) -> None:
    """Asks to create nothing that exists, so the service also runs without that right."""
    if len(set(topic_names(settings).values())) < len(topic_names(settings)):
        raise ValueError("the topics of responses, decisions, alerts and rejections must all differ")
    await check_access(settings.kafka or "", settings.kafka_security)
    async with administering(settings) as admin:
        existing = set(await admin.list_topics())
        if missing := [name for name in topic_names(settings).values() if name not in existing]:
            replicas = min(len((await admin.describe_cluster())["brokers"]), _MOST_REPLICAS)
            reply = await admin.create_topics(
                [NewTopic(name, settings.partitions, replicas) for name in missing]
            )
            for name, code, *_ in reply.topic_errors:
                if code not in (0, TopicAlreadyExistsError.errno):
                    raise OSError(
                        f"topic {name} does not exist and could not be created: {for_code(code).__name__}"
                    )
