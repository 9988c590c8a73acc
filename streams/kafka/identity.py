"""Tells the topic of responses from an earlier one of the same name, whose offsets meant other records."""

import asyncio
from typing import Any, Self

import msgspec
from kafka import KafkaAdminClient
from kafka.errors import KafkaError, UnknownTopicOrPartitionError

from ogive.schema.settings import Settings

from .credentials import kafka_python_options

_TIMEOUT_MILLISECONDS = 5000


class TopicIdentity(msgspec.Struct, frozen=True):
    cluster_id: str | None
    topic_id: str | None  # a broker before Kafka 2.8 has none
    partitions: int

    def to_bytes(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return msgspec.json.decode(data, type=cls)


class TopicUnknownError(OSError):
    """The topic is missing, or the brokers do not answer."""


class TopicLookup:
    """Asks through kafka-python, in a thread, since aiokafka does not know of topic ids."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._admin: Any = None
        self._last: TopicIdentity | None = None

    async def identify(self) -> TopicIdentity:
        return await asyncio.to_thread(self._identify)

    async def close(self) -> None:
        await asyncio.to_thread(self._disconnect)

    def _identify(self) -> TopicIdentity:
        name = self._settings.responses_topic
        try:
            admin = self._connected()
            (topic,) = admin.describe_topics([name])
            if topic["error_code"] == UnknownTopicOrPartitionError.errno:
                return TopicIdentity(None, None, 0)
            if not topic["partitions"]:
                raise TopicUnknownError(f"Kafka does not describe {name}: error {topic['error_code']}")
            topic_id = str(topic["topic_id"]) if topic.get("topic_id") else None
            if topic_id is None:
                cluster_id = None
            elif self._last and self._last.topic_id == topic_id:
                cluster_id = self._last.cluster_id
            else:
                cluster_id = admin.describe_cluster()["cluster_id"]
        except KafkaError as error:
            self._disconnect()
            raise TopicUnknownError(f"Kafka at {self._settings.kafka} cannot be used: {error}") from None
        self._last = TopicIdentity(cluster_id, topic_id, len(topic["partitions"]))
        return self._last

    def _connected(self) -> Any:
        self._admin = self._admin or KafkaAdminClient(
            bootstrap_servers=[host.strip() for host in str(self._settings.kafka).split(",")],
            client_id="ogive",
            bootstrap_timeout_ms=_TIMEOUT_MILLISECONDS,
            request_timeout_ms=_TIMEOUT_MILLISECONDS,
            **kafka_python_options(self._settings.kafka_security),
        )
        return self._admin

    def _disconnect(self) -> None:
        if admin := self._admin:
            self._admin = None
            admin.close()
