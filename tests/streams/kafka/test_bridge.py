"""A platform's own topic, on the real broker."""

import json
from contextlib import closing
from itertools import islice

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from deploy.services import create_topics
from tests.streams.harness import PATIENCE, until

MAPPING = {
    "subject": "who.id",
    "item": "what",
    "score": {"path": "verdict", "values": {"ok": 1, "ko": 0}},
    "where": {"type": "answer"},
}
PARTITIONS, SENT_AT = 3, 1_767_225_600_000


class Platform:
    """Writes to its topic in turn, with no keys."""

    def __init__(self, service):
        self.topic, self.sent, self._hosts = f"{service.name}.platform", 0, service.hosts
        hosts = {"bootstrap_servers": service.hosts}
        self.admin = service.enter_context(closing(KafkaAdminClient(**hosts)))
        self.reader = service.enter_context(closing(KafkaConsumer(**hosts)))
        self._producer = service.enter_context(closing(KafkaProducer(**hosts, compression_type="gzip")))
        self.places = [TopicPartition(self.topic, number) for number in range(PARTITIONS)]

    def create(self):
        # The records are stamped long ago, so under the usual retention the broker's next sweep drops them.
        create_topics(self._hosts, {self.topic: PARTITIONS}, {"retention.ms": "-1"})

    def send(self, records):
        acknowledgements = []
        for record in records:
            value = record if isinstance(record, bytes) else json.dumps(record).encode()
            place = {"partition": self.sent % PARTITIONS, "timestamp_ms": SENT_AT + self.sent}
            acknowledgements.append(self._producer.send(self.topic, value, **place))
            self.sent += 1
        for each in acknowledgements:
            each.get(PATIENCE)


def answers(count):
    return [
        {"type": "answer", "who": {"id": n % 5}, "what": f"q{n}", "verdict": "ok" if n % 3 else "ko"}
        for n in range(count)
    ]


def committed(service, platform, group):
    with closing(
        KafkaConsumer(bootstrap_servers=service.hosts, group_id=group, enable_auto_commit=False)
    ) as consumer:
        return sum(consumer.committed(place) or 0 for place in platform.places)


def test_a_topic_is_read_as_it_is_and_a_second_reading_counts_nothing(service):
    platform = Platform(service)
    settings = {"source_topic": platform.topic, "mapping": json.dumps(MAPPING)}
    worker = service.start(**settings)
    until(lambda: f"the topic {platform.topic} does not exist" in worker.log.read_text())
    assert platform.topic not in platform.admin.list_topics()

    platform.create()
    platform.send([b"\xffoops", {"type": "login"}, *answers(50)])
    until(lambda: worker.metric("ogive_responses_total") == 50)
    first_id = f"{platform.topic}:2:0:{SENT_AT + 2}:0"
    assert next(each.subject for each in service.kafka.decisions(idle=PATIENCE) if each.id == first_id) == "0"
    (rejection,) = islice(service.kafka.rejections(idle=PATIENCE), 1)
    assert (rejection.source, rejection.original) == (f"{platform.topic}:0:0", b"\xffoops")
    until(lambda: committed(service, platform, f"{service.name}.source") == 52)
    assert worker.metric("ogive_skipped_total") >= 1
    assert worker.metric("ogive_forwarded_total") == 0  # each came to its subject's partition at once
    assert worker.stop() == 0

    # Another group starts from the first record, as this one would after a crash before its commit.
    worker = service.start(**settings, group=f"{service.name}-again")
    until(lambda: worker.metric("ogive_duplicates_total") >= 50)
    assert [worker.client.subject(name).responses for name in "01234"] == [10] * 5
    assert sum(platform.reader.end_offsets(platform.places).values()) == 52
    assert worker.stop() == 0

    platform.send(answers(6))
    platform.admin.delete_records({platform.places[0]: -1})
    worker = service.start(**settings)
    until(lambda: worker.metric("ogive_responses_total") == 4)
    assert (worker.metric("ogive_gaps_total"), worker.metric("ogive_missed_records_total")) == (1, 2)
    assert f"{platform.topic}:0 dropped offsets 18 to 19 before they were read" in worker.log.read_text()
