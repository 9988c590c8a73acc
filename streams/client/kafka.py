"""The client over Kafka."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from math import inf
from time import monotonic
from typing import Any, Literal, Self, TypeVar

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import CommitFailedError, KafkaError, KafkaTimeoutError, RebalanceInProgressError
from kafka.partitioner import murmur2
from msgspec.json import Decoder
from msgspec.json import encode as encode_json

from ogive.schema.corrections import Correction, CorrectionMessage, check_correction
from ogive.schema.events import Rejection
from ogive.schema.kafka_security import KafkaSecurity
from ogive.schema.outputs import Alert, Decision

from .encoding import ResponseLike, encode, with_ids

Event = TypeVar("Event")
Start = Literal["earliest", "latest"]

# A worker that restarts repeats its last fetch of each partition: 2 MiB, or 60,000 of the shortest responses.
REPEAT_WINDOW = 100_000
RECORDS_IN_FLIGHT = 5_000
SAVE_SECONDS = 2.0  # that a group's reader may spend on one fetch before its position is saved
_REQUEST_BYTES = 1_020_000  # with its headers, under the megabyte that Event Hubs takes


class KafkaClient:
    """Writes responses to the service's topics, and reads what it makes of them.

    Use it in a `with` block, or call `close`. It connects when it is first used, except that `security` is
    tried at once, so that wrong credentials show early.

    Args:
        hosts: The brokers, as `host:port`, separated by commas.
        responses_topic: The topic that the service reads. This and the next three are as in its settings.
        decisions_topic: The topic of its decisions.
        alerts_topic: The topic of its alerts.
        rejected_topic: The topic of the records that it could not use.
        timeout: Seconds to wait for a broker or a topic.
        security: TLS and SASL. By default there is neither.
        **options: Further settings for kafka-python's producer and consumers alike.

    Raises:
        ConnectionError: The brokers refuse `security`, or do not answer.
        ValueError: A certificate or a key in `security` cannot be read.

    Here `kafka` is a client of a running service:

    >>> kafka.send({"subject": "ada", "score": 1, "id": "r1"})
    'r1'
    >>> kafka.send_many([{"subject": "ada", "score": 0, "id": "r2"}])
    ['r2']
    >>> decisions = kafka.decisions()
    >>> next(decisions).id, next(decisions).id
    ('r1', 'r2')
    >>> kafka.send_encoded([("ada", b'{"subject": "ada"}')])
    >>> next(kafka.rejections()).cause
    'missing_field'
    >>> list(kafka.alerts(idle=0.1))
    []
    >>> mistake = kafka.correct({"action": "void", "where": {"subject": "ada"}})
    >>> kafka.undo(mistake)
    >>> kafka.close()
    """

    def __init__(
        self,
        hosts: str,
        *,
        responses_topic: str = "ogive.responses",
        decisions_topic: str = "ogive.decisions",
        alerts_topic: str = "ogive.alerts",
        rejected_topic: str = "ogive.rejected",
        timeout: float = 10,
        security: KafkaSecurity | None = None,
        **options: Any,
    ) -> None:
        if security and security.protocol != "PLAINTEXT":
            options = _checked_options(hosts, security, timeout) | options
        self.hosts = hosts
        self.responses_topic, self.decisions_topic = responses_topic, decisions_topic
        self.alerts_topic, self.rejected_topic = alerts_topic, rejected_topic
        self._timeout_ms = int(1000 * timeout)
        self._options = {
            "bootstrap_servers": [host.strip() for host in hosts.split(",")],
            "bootstrap_timeout_ms": self._timeout_ms,
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
            **options,
        }
        self._connections: set[Any] = set()

    def send(self, response: ResponseLike) -> str:
        """Writes one response, and waits until Kafka has it.

        Args:
            response: A `Response`, or a mapping of its fields. One with no `id` is given a random one.

        Returns:
            Its id, which its decision will carry.

        Raises:
            ValueError: The mapping is no valid response.
            ConnectionError: Kafka did not confirm it. Send it again with the same id, and it counts once.
        """
        return self.send_many([response])[0]

    def send_many(self, responses: Iterable[ResponseLike]) -> list[str]:
        """Writes responses, and waits until Kafka has them all. Each subject's responses keep their order.

        Args:
            responses: `Response` objects, or mappings of their fields. Those with no `id` get a random one.

        Returns:
            Their ids, in the same order.

        Raises:
            ValueError: A mapping is no valid response. Nothing was written.
            ConnectionError: Kafka did not confirm them all. Some may have been written.
        """
        named = list(with_ids(responses))
        self.send_encoded((str(response.subject), encode(response)) for response in named)
        return [str(response.id) for response in named]

    def send_encoded(self, responses: Iterable[tuple[str, bytes]]) -> None:
        """Like `send_many`, for responses that are JSON already. They are not checked, and get no ids.

        Args:
            responses: Pairs of a subject, which chooses the partition, and the JSON of its response.

        Raises:
            ConnectionError: Kafka did not confirm them all. Some may have been written.
        """
        with self._reporting(self.responses_topic):
            producer = self._producer
            try:
                self._produce(producer, self.responses_topic, responses)
            except KafkaError:
                # Some errors leave an idempotent producer failing for good, so the next call gets a new one.
                vars(self).pop("_producer", None)
                self._disconnect(producer)
                raise

    def correct(self, correction: Correction | Mapping[str, Any], scale: str = "default") -> str:
        """Writes a correction of the responses that were written before it.

        Args:
            correction: A `Correction`, or a mapping of its fields. A dry run needs `Client`.
            scale: The scale's name.

        Returns:
            Its id, under which `Client.corrections` will list it.

        Raises:
            ValueError: The correction is not valid.
            ConnectionError: Kafka did not confirm it. Send it again with the same `id`, and it applies once.
        """
        checked = check_correction(correction).with_id()
        message = CorrectionMessage(scale, checked)
        self.send_encoded([(checked.where.subject or scale, encode_json(message))])
        return str(checked.id)

    def undo(self, correction_id: str, scale: str = "default") -> None:
        """Writes the order to take a correction back.

        Args:
            correction_id: The id that `correct` gave.
            scale: The scale's name.

        Raises:
            ConnectionError: Kafka did not confirm it.
        """
        self.send_encoded([(scale, encode_json(CorrectionMessage(scale, undo=correction_id)))])

    def decisions(
        self, group: str | None = None, start: Start = "earliest", idle: float | None = None
    ) -> Iterator[Decision]:
        """Reads the service's decisions, without those that a restarted worker publishes twice.

        Args:
            group: A consumer group, which shares the partitions among its readers and keeps their position.
                The position is saved after each fetch, and at least every two seconds. The next reader gets
                again whatever was read since.
            start: Where to begin if there is no saved position. "latest" means as of this call.
            idle: End once everything is read and so many seconds have brought no more. By default, never end.

        Returns:
            The decisions. Each subject's come in order.

        Raises:
            ConnectionError: The topic is missing, or Kafka fails, now or during the iteration.
        """
        return self._read(self.decisions_topic, Decision, group, start, idle)

    def alerts(
        self, group: str | None = None, start: Start = "earliest", idle: float | None = None
    ) -> Iterator[Alert]:
        """Reads the service's alerts. One comes again, with the same id, when its status or severity changes.

        Args:
            group: A consumer group, as for `decisions`.
            start: Where to begin if there is no saved position.
            idle: End once everything is read and so many seconds have brought no more. By default, never end.

        Returns:
            The alerts, without those that a restarted worker publishes twice.

        Raises:
            ConnectionError: The topic is missing, or Kafka fails, now or during the iteration.
        """
        return self._read(self.alerts_topic, Alert, group, start, idle)

    def rejections(
        self, group: str | None = None, start: Start = "earliest", idle: float | None = None
    ) -> Iterator[Rejection]:
        """Reads the records that the service could not use.

        Args:
            group: A consumer group, as for `decisions`.
            start: Where to begin if there is no saved position.
            idle: End once everything is read and so many seconds have brought no more. By default, never end.

        Returns:
            For each record, the cause, its place in the topic and its bytes.

        Raises:
            ConnectionError: The topic is missing, or Kafka fails, now or during the iteration.
        """
        return self._read(self.rejected_topic, Rejection, group, start, idle)

    def close(self) -> None:
        """Closes the producer and every reader. Nothing is left to flush, since each send has waited."""
        for connection in [*self._connections]:
            self._disconnect(connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def _producer(self) -> Any:
        # With one request in flight, a batch that fails is never overtaken by the next.
        safety = {"acks": "all", "enable_idempotence": True, "max_in_flight_requests_per_connection": 1}
        batching = {
            "batch_size": 256 * 1024,
            "max_request_size": _REQUEST_BYTES,
            "max_block_ms": self._timeout_ms,
        }
        producer = KafkaProducer(**safety | batching | self._options)
        self._connections.add(producer)
        return producer

    def _produce(self, producer: Any, topic: str, responses: Iterable[tuple[str, bytes]]) -> None:
        try:
            partitions = len(producer.partitions_for(topic))
        except KafkaTimeoutError:
            raise self._no_topic(topic) from None
        # Each record is waited for, since `flush` hides failures and itself fails if a batch has to be split.
        unconfirmed: deque[Any] = deque()
        for subject, value in responses:
            key, hashed = _key_and_hash(subject)
            unconfirmed.append(producer.send(topic, value, key, partition=hashed % partitions))
            if len(unconfirmed) > RECORDS_IN_FLIGHT:
                _confirm(unconfirmed.popleft())
        for delivery in unconfirmed:
            _confirm(delivery)

    def _read(
        self, topic: str, kind: type[Event], group: str | None, start: Start, idle: float | None
    ) -> Iterator[Event]:
        with self._reporting(topic):
            reading = {"auto_offset_reset": start, "enable_auto_commit": False, "max_poll_records": 5000}
            consumer = KafkaConsumer(group_id=group, **reading | self._options)
            self._connections.add(consumer)
            partitions = [
                TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic) or ()
            ]
            if not partitions:
                raise self._no_topic(topic)
            if group:
                consumer.subscribe([topic])
            else:
                consumer.assign(partitions)
                for partition in partitions:  # "latest" means as of this call, not of the first read
                    consumer.position(partition)
        return map(Decoder(kind).decode, self._fresh_values(consumer, topic, group is not None, idle))

    def _fresh_values(self, consumer: Any, topic: str, commit: bool, idle: float | None) -> Iterator[bytes]:
        recent: defaultdict[TopicPartition, RecentValues] = defaultdict(RecentValues)
        last_heard = monotonic()
        try:
            with self._reporting(topic):
                while True:
                    fetched = consumer.poll(timeout_ms=100)
                    for partition, record in _for_a_while(consumer, fetched, SAVE_SECONDS if commit else inf):
                        if recent[partition].is_new(record.value):
                            yield record.value
                    if fetched:
                        last_heard = monotonic()
                        if commit:
                            # After a rebalance, the partitions' next reader gets these records again.
                            with suppress(CommitFailedError, RebalanceInProgressError):
                                consumer.commit()
                    elif idle is not None and self._is_over(consumer, monotonic() - last_heard - idle):
                        return
        finally:
            self._disconnect(consumer)

    def _is_over(self, consumer: Any, seconds_overdue: float) -> bool:
        """Silence may also mean that the broker is slow, or that the group is still being joined."""
        if seconds_overdue < 0:
            return False
        if not (assigned := list(consumer.assignment())):
            return 1000 * seconds_overdue > self._timeout_ms
        ends = consumer.end_offsets(assigned, self._timeout_ms)
        return all(consumer.position(partition) >= end for partition, end in ends.items())

    def _disconnect(self, connection: Any) -> None:
        self._connections.discard(connection)
        with suppress(KafkaError):  # whatever was not delivered has raised already
            connection.close()

    def _no_topic(self, topic: str) -> ConnectionError:
        return ConnectionError(f"Kafka at {self.hosts} has no topic {topic}; `ogive serve` creates it")

    @contextmanager
    def _reporting(self, topic: str) -> Iterator[None]:
        try:
            yield
        except KafkaError as error:
            raise ConnectionError(f"Kafka at {self.hosts}, topic {topic}: {error}") from error


class RecentValues:
    """Knows a value again if it was among the last `window` new ones. Holds at most twice that many hashes.

    >>> recent = RecentValues()
    >>> [recent.is_new(value) for value in (b"a", b"b", b"a")]
    [True, True, False]
    """

    def __init__(self, window: int = REPEAT_WINDOW) -> None:
        self._window = window
        self._newer: set[int] = set()
        self._older: set[int] = set()

    def is_new(self, value: bytes) -> bool:
        digest = hash(value)
        if digest in self._newer or digest in self._older:
            return False
        if len(self._newer) == self._window:
            self._older, self._newer = self._newer, set()
        self._newer.add(digest)
        return True


def _checked_options(hosts: str, security: KafkaSecurity, seconds: float) -> dict[str, Any]:
    from ogive.streams.kafka.access import check_access
    from ogive.streams.kafka.credentials import kafka_python_options

    with ThreadPoolExecutor(1) as thread:  # the caller may have a loop running
        thread.submit(asyncio.run, check_access(hosts, security, seconds)).result()
    return kafka_python_options(security)


def _for_a_while(
    consumer: Any, fetched: dict[TopicPartition, list[Any]], seconds: float
) -> Iterator[tuple[TopicPartition, Any]]:
    """Yields records until the time is up, and then seeks back to the rest.

    A slow reader thus commits and polls in time. Otherwise its group would drop it halfway through a fetch.
    """
    deadline = monotonic() + seconds
    for partition, records in fetched.items():
        for record in records:
            if monotonic() > deadline:
                if partition in consumer.assignment():
                    consumer.seek(partition, record.offset)
                break
            yield partition, record


def _confirm(delivery: Any) -> None:
    if not delivery.succeeded():  # much quicker than `get`, which waits and raises
        delivery.get()


@lru_cache(maxsize=65_536)
def _key_and_hash(subject: str) -> tuple[bytes, int]:
    """The hash of Kafka's default partitioner, which is slow in Python and so kept for each subject."""
    key = subject.encode()
    return key, murmur2(key) & 0x7FFFFFFF
