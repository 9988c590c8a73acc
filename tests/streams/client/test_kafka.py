"""The Kafka client and `ogive send --kafka` against a real broker, with the test in the service's place."""

import json
import uuid

import msgspec
import numpy as np
import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from typer.testing import CliRunner

from deploy.processes import free_ports
from deploy.services import create_topics
from ogive.cli.main import app
from ogive.schema.events import parse_response
from ogive.streams import Decision, KafkaClient, Rejection, Response
from ogive.streams.client.kafka import SAVE_SECONDS, RecentValues

PARTITIONS = 3
PATIENCE = 120


@pytest.fixture
def topic(kafka_hosts):
    name = f"client-{uuid.uuid4().hex}"
    create_topics(kafka_hosts, {name: PARTITIONS}, {"max.message.bytes": "20000"})
    return name


@pytest.fixture
def client(kafka_hosts, topic):
    topics = {f"{kind}_topic": topic for kind in ("responses", "decisions", "alerts", "rejected")}
    with KafkaClient(kafka_hosts, timeout=PATIENCE, **topics) as client:
        yield client


@pytest.fixture
def publish(kafka_hosts, topic):
    with KafkaProducer(bootstrap_servers=kafka_hosts) as producer:
        yield lambda event, key=b"k": producer.send(topic, msgspec.json.encode(event), key).get(PATIENCE)


def records_of(hosts, topic):
    partitions = [TopicPartition(topic, number) for number in range(PARTITIONS)]
    with KafkaConsumer(bootstrap_servers=hosts, auto_offset_reset="earliest") as consumer:
        consumer.assign(partitions)
        return [next(consumer) for _ in range(sum(consumer.end_offsets(partitions).values()))]


def decision(sequence):
    return Decision("default", "ada", sequence, None, 0.5, 1.0, [0.5], {}, "q1", False, None, 0)


def test_responses_arrive_in_order_where_the_default_partitioner_puts_them(
    kafka_hosts, topic, client, publish
):
    subjects = [f"é{number}" for number in range(12)]
    responses = [Response(name, score=np.float32(1), step=step) for step in range(100) for name in subjects]
    ids = client.send_many(responses)

    records = records_of(kafka_hosts, topic)
    assert sorted(parse_response(record.value).id for record in records) == sorted(set(ids))
    for name in subjects:
        own = [record for record in records if record.key == name.encode()]
        assert [parse_response(record.value).step for record in own] == list(range(100))
        assert {record.partition for record in own} == {publish({}, name.encode()).partition}


def test_a_record_that_the_broker_refuses_raises(client):
    with pytest.raises(ConnectionError, match="MessageSizeTooLarge"):
        client.send(Response("ada", error="x" * 30_000))
    assert client.send(Response("ada", score=1, id="mine")) == "mine"


def test_a_missing_topic_or_broker_is_named(kafka_hosts):
    hasty = {"timeout": 1, "bootstrap_timeout_ms": 1000 * PATIENCE}
    with KafkaClient(kafka_hosts, responses_topic="absent", alerts_topic="absent", **hasty) as client:
        for call in (lambda: client.send(Response("ada", score=1)), client.alerts):
            with pytest.raises(ConnectionError, match="has no topic absent"):
                call()
    nobody = f"127.0.0.1:{free_ports(1)[0]}"
    with KafkaClient(nobody, timeout=0.3) as client, pytest.raises(ConnectionError, match=nobody):
        client.send(Response("ada", score=1))


def test_a_reader_drops_repeats(client, publish):
    for sequence in (1, 2, 1, 2, 3):
        publish(decision(sequence))
    assert list(client.decisions(idle=0)) == [decision(1), decision(2), decision(3)]


def test_latest_starts_at_the_call(client, publish):
    old, new = (Rejection("not_json", None, "not JSON", f"t:0:{offset}", b"\xff") for offset in (0, 1))
    publish(old)
    reader = client.rejections(start="latest", idle=PATIENCE)
    publish(new)
    assert next(reader) == new


def test_a_group_resumes_where_it_left_off(client, publish, topic):
    for sequence in (1, 2):
        publish(decision(sequence))
        assert list(client.decisions(group=topic, idle=0)) == [decision(sequence)]


def test_a_slow_reader_saves_its_position_within_a_fetch(client, publish, topic, monkeypatch):
    for sequence in range(1, 9):
        publish(decision(sequence), key=b"%d" % sequence)
    clock = [0.0]
    monkeypatch.setattr("ogive.streams.client.kafka.monotonic", lambda: clock[0])
    reader = client.decisions(group=topic)
    handled = []
    for _ in range(5):
        handled.append(next(reader).sequence)
        clock[0] += SAVE_SECONDS + 1  # the time that handling it takes
    client.close()
    monkeypatch.undo()
    # The last was not known to be handled, since the next was never asked for.
    rest = [each.sequence for each in client.decisions(group=topic, idle=0)]
    assert sorted(handled[:-1] + rest) == list(range(1, 9))


def test_repeats_are_known_for_a_whole_window_and_then_forgotten():
    recent = RecentValues(window=10)
    for number in range(100):
        assert recent.is_new(b"%d" % number)
        assert not recent.is_new(b"%d" % max(number - 10, 0))
    assert recent.is_new(b"79")


def test_send_gives_lasting_ids_and_passes_bad_rows_on(kafka_hosts, topic, tmp_path):
    file = tmp_path / "answers.csv"
    file.write_text("subject,score,id\n007,1,\n007,1,\n007,5,\n007,0,mine\n")
    for scale in ("maths", "maths", "art"):
        arguments = ["send", str(file), "--kafka", kafka_hosts, "--as-scale", scale]
        result = CliRunner().invoke(app, arguments, env={"OGIVE_RESPONSES_TOPIC": topic})
        assert result.exit_code == 1
        assert f"{file}:4: `score` 5 is outside 0 to 1" in result.stderr
        assert "sent 3 responses; 1 row could not be used" in result.stdout

    records = records_of(kafka_hosts, topic)
    assert [json.loads(record.value)["score"] for record in records if record.key != b"007"] == [5, 5, 5]
    ids = [parse_response(record.value).id for record in records if record.key == b"007"]
    assert ids[:3] == ids[3:6]
    assert ids[2] == ids[8] == "mine"
    assert len({*ids[:2], *ids[6:8]}) == 4


def test_mappings_are_sent_and_a_bad_one_stops_them_all(kafka_hosts, topic, client):
    with pytest.raises(ValueError, match="response 1: `subject` is required"):
        client.send_many([{"subject": "ada", "score": 1}, {"score": 1}])
    sent = client.send({"subject": np.int64(7), "score": True})
    [record] = records_of(kafka_hosts, topic)
    assert (record.key, parse_response(record.value)) == (b"7", Response("7", score=1, id=sent))
