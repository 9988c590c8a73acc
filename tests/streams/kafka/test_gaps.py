"""Records that leave the topic before they are read are never passed over in silence."""

import json
from contextlib import contextmanager
from signal import SIGCONT, SIGSTOP

import pytest
from kafka import KafkaAdminClient, KafkaProducer

from deploy.processes import StartError
from deploy.services import create_topics, wait_for_partitions
from tests.streams.harness import PATIENCE, until

SUBJECT = "a"  # which belongs to partition 0 of 2


def produce(service, count, partition=0):
    value = json.dumps({"subject": SUBJECT, "score": 1}).encode()
    with KafkaProducer(bootstrap_servers=service.hosts) as producer:
        sent = [
            producer.send(service.topics["responses_topic"], value, partition=partition) for _ in range(count)
        ]
        for each in sent:
            each.get(PATIENCE)


def wait_for_count(worker, count):
    until(lambda: worker.metric("ogive_responses_total") >= count and worker.has_no_lag())
    assert worker.client.subject(SUBJECT).responses == count


def gaps(worker):
    return {sample.labels["cause"]: sample.value for sample in worker.samples("ogive_gaps_total")}


@contextmanager
def frozen(worker):
    worker.process.send_signal(SIGSTOP)
    yield
    worker.process.send_signal(SIGCONT)


def test_a_topic_that_is_made_again_is_read_from_its_beginning(service):
    topic = service.topics["responses_topic"]
    worker = service.start(partitions=2)
    produce(service, 10)
    produce(service, 10, partition=1)  # these are forwarded, under ids made from their offsets
    wait_for_count(worker, 20)

    with frozen(worker), KafkaAdminClient(bootstrap_servers=service.hosts) as admin:
        admin.delete_topics([topic])
        wait_for_partitions(service.hosts, {topic: 0})
        create_topics(service.hosts, {topic: 2})
        produce(service, 30)
        produce(service, 15, partition=1)
    wait_for_count(worker, 65)
    assert gaps(worker) == {"retention": 0, "topic_deleted": 2}
    assert "made again. Any records of its partition 1 from offset 10 on" in worker.log.read_text()
    assert worker.stop() == 0

    # Another cluster's topic may be a mirror, whose responses have been counted.
    elsewhere = {"cluster_id": "another", "topic_id": "another", "partitions": 2}
    service.redis.hset(f"{service.name}:{{0}}:progress", "topic", json.dumps(elsewhere))
    with pytest.raises(StartError, match=f"error: the store has read {topic} on another Kafka cluster"):
        service.start()


def test_records_that_are_removed_under_a_running_worker_are_reported(service):
    topic = service.topics["responses_topic"]
    worker = service.start(partitions=2)
    produce(service, 10)
    wait_for_count(worker, 10)

    with frozen(worker), KafkaAdminClient(bootstrap_servers=service.hosts) as admin:
        for _ in range(2):  # a fetch that is under way may still get the first of these
            produce(service, 20)
        admin.delete_records({source: -1 for source in service.ends() if source.partition == 0})
        produce(service, 5)
    missed = until(lambda: int(worker.metric("ogive_missed_records_total")))
    wait_for_count(worker, 55 - missed)
    assert f"ERROR Ogive: {topic}:0 dropped offsets {50 - missed} to 49" in worker.log.read_text()
    assert gaps(worker) == {"retention": 1, "topic_deleted": 0}
