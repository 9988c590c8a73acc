"""Finds the service's topics, and creates those that are missing."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import KafkaError, TopicAlreadyExistsError, for_code

from ogive.schema.settings import Settings
from ogive.streams.worker.messages import Topic

from .access import check_access
from .credentials import aiokafka_options

log = logging.getLogger("Ogive")

_MOST_REPLICAS = 3
_POLICY = "cleanup.policy"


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
        **aiokafka_options(settings.kafka_security),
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
    sources = [TopicPartition(settings.responses_topic, number) for number in partitions]
    async with consuming(settings) as consumer:
        firsts = await consumer.beginning_offsets(sources)
        ends = await consumer.end_offsets(sources)
    return [Bounds(firsts[each], ends[each]) for each in sources]


async def was_ever_written(settings: Settings, topic: str) -> bool:
    """Retention removes records, but never moves the end of a partition back."""
    async with administering(settings) as admin:
        (described,) = await admin.describe_topics([topic])
    partitions = [TopicPartition(topic, each["partition"]) for each in described["partitions"]]
    async with consuming(settings) as consumer:
        return any((await consumer.end_offsets(partitions)).values())


async def ensure_topics(settings: Settings) -> None:
    """Asks to create nothing that exists, so the service also runs without that right."""
    if len(set(topic_names(settings).values())) < len(topic_names(settings)):
        raise ValueError("the topics of responses, decisions, alerts and rejections must all differ")
    await check_access(settings.kafka or "", settings.kafka_security)
    async with administering(settings) as admin:
        existing = set(await admin.list_topics())
        if settings.responses_topic in existing:
            await _refuse_compaction(admin, settings.responses_topic)
        if missing := [name for name in topic_names(settings).values() if name not in existing]:
            await _create_topics(admin, missing, settings.partitions)


async def _create_topics(admin: Any, names: list[str], partitions: int) -> None:
    replicas = min(len((await admin.describe_cluster())["brokers"]), _MOST_REPLICAS)
    configs = {_POLICY: "delete"}  # a broker's default may be to compact
    topics = [NewTopic(name, partitions, replicas, topic_configs=configs) for name in names]
    for name, code, *_ in (await admin.create_topics(topics)).topic_errors:
        if code not in (0, TopicAlreadyExistsError.errno):
            raise OSError(f"topic {name} does not exist and could not be created: {for_code(code).__name__}")


async def _refuse_compaction(admin: Any, topic: str) -> None:
    """Responses are keyed by subject, so compaction would keep only the last of each subject."""
    resource = ConfigResource(ConfigResourceType.TOPIC, topic, {_POLICY: None})
    try:
        (reply,) = await admin.describe_configs([resource])
        settings = {name: value for *_, entries in reply.resources for name, value, *_ in entries}
    except (KafkaError, NotImplementedError):  # some hosted brokers lack this request
        settings = {}
    if _POLICY not in settings:
        log.warning("Kafka does not tell the settings of %s, so make sure that it is not compacted", topic)
    elif "compact" in settings[_POLICY]:
        raise ValueError(
            f"{topic} is compacted, and would keep only the last response of each subject: "
            f"set its {_POLICY} to delete"
        )
