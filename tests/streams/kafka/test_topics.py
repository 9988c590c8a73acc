"""What the service makes of its topics, and of whatever is written to them."""

import asyncio
import inspect
import json
import time
from itertools import islice
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer.group_coordinator import GroupCoordinator
from faust import App
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from kafka import KafkaAdminClient, KafkaProducer

from deploy.processes import StartError, free_ports
from deploy.services import create_topics, deny_topic_creation, kafka, wait_for_partitions
from ogive.schema.events import MAX_RESPONSE_BYTES
from ogive.schema.settings import Settings
from ogive.streams import RefusedError, Response
from ogive.streams.kafka.reader import poll
from ogive.streams.kafka.transport import KafkaTransport
from ogive.streams.worker.messages import ReplyTo, Submission
from tests.streams.harness import PATIENCE, Service, answers, assert_exact, until

BAD_RECORDS = [
    (b"{oops", "not_json", None),
    (b"", "not_json", None),
    (None, "not_json", None),  # a tombstone
    (b"\xff\xfe\x00", "not_json", None),
    (b'{"subject": "\xff", "score": 1}', "not_json", None),
    (b'{"subject": "\\ud800", "score": 1}', "not_json", None),
    (b'[{"subject": "a", "score": 1}]', "not_json", None),
    (b'{"subject": ' + b"[" * 100_000, "not_json", None),
    (b'{"action": "erase", "scale": "default", "subject": "s0"}', "missing_field", "score"),
    (b'{"score": 1}', "missing_field", "subject"),
    (b'{"subject": "a", "score": NaN}', "invalid_field", "score"),
    (b'{"subject": "a", "score": "nan"}', "invalid_field", "score"),
    (b'{"subject": "a", "score": 7}', "out_of_range", "score"),
    (b'{"subject": "a", "score": 1, "time": 1700000000000}', "out_of_range", "time"),
    (b'{"subject": "a", "score": 1, "time": "yesterday"}', "invalid_field", "time"),
    (b'{"subject": "a", "score": 1, "length": -5}', "invalid_field", "length"),
    (b'{"subject": "%b", "score": 1}' % (b"a" * 257), "invalid_field", "subject"),
    (b'{"subject": "a", "score": 1, "score_type": "%b"}' % (b"x" * 500_000), "invalid_field", "score_type"),
    (b'{"subject": "a", "score": 1, "notes": "%b"}' % (b"x" * 1_000_000), "too_large", None),
    (b'{"subject": "poison", "score": 1, "item": "q0"}', "internal", None),
]


def create(service, **partitions):
    create_topics(service.hosts, {service.topics[f"{topic}_topic"]: n for topic, n in partitions.items()})


def produce(service, records):
    """Writes (partition, value) pairs with no key, and with a header that is not what it claims to be."""
    topic, headers = service.topics["responses_topic"], [("ogive-ticket", b"\xc1"), ("trace", b"")]
    with KafkaProducer(bootstrap_servers=service.hosts) as producer:
        sent = [
            producer.send(topic, value, key=None if value else b"gone", partition=partition, headers=headers)
            for partition, value in records
        ]
        return [each.get(PATIENCE).offset for each in sent]


def test_bad_records_are_rejected_and_hold_nothing_up(service):
    create(service, responses=1)
    events, records = answers(len(BAD_RECORDS), subjects=5), []
    for number, (value, _, _) in enumerate(BAD_RECORDS):
        records += [value, *(json.dumps(event).encode() for event in events[5 * number : 5 * number + 5])]
    offsets = produce(service, [(0, value) for value in records])
    worker = service.start(bank=service.bank)

    rejections = islice(service.kafka.rejections(idle=PATIENCE), len(BAD_RECORDS))
    for found, (value, cause, field), offset in zip(rejections, BAD_RECORDS, offsets[::6], strict=True):
        assert (found.cause, found.field) == (cause, field), found.message
        assert found.original == (value or b"")[:MAX_RESPONSE_BYTES]
        assert found.source == f"{service.topics['responses_topic']}:0:{offset}"
    assert_exact(service, worker, events)
    assert sum(worker.responses_by_item().values()) == len(events)
    assert worker.metric("ogive_rejected_total") == len(BAD_RECORDS)

    with pytest.raises(RefusedError) as refusal:
        worker.client.send_many([Response("a", 1), Response("poison", 1)])
    assert (refusal.value.cause, refusal.value.index) == ("internal", 1)


def test_records_on_any_partition_reach_one_state_once(service):
    service.fail_over_quickly()
    create(service, responses=4)
    events = answers(12, subjects=10)
    # As text, this list is four times as long, and too long for Kafka.
    swelling = b'{"subject": "big", "error": [%b]}' % b",".join([b"1e15"] * 100_000)
    scattered = [(number // 10 % 4, json.dumps(event).encode()) for number, event in enumerate(events)]
    produce(service, scattered)
    # Its outbox has been published, and will be again. It may die before anyone has seen it ready.
    assert service.start(fault="SIGKILL before -progress", waits=False).process.wait(PATIENCE) == -SIGKILL

    worker = service.start()
    produce(service, [(partition, swelling) for partition in range(4)])
    assert [each.cause for each in islice(service.kafka.rejections(idle=PATIENCE), 3)] == ["too_large"] * 3
    until(lambda: worker.metric("ogive_duplicates_total"))
    service.wait_until_read()
    assert {worker.client.subject(f"s{number}").responses for number in range(10)} == {12}


def test_aborted_transactions_do_not_count(service):
    worker, events = service.start(bank=service.bank), answers(9, subjects=4)
    with KafkaProducer(bootstrap_servers=service.hosts, transactional_id=service.name) as producer:
        producer.init_transactions()
        for part, is_kept in (
            (events[:12], True),
            (events[12:24], False),
            (events[24:], True),
            (events, False),
        ):
            producer.begin_transaction()
            for event in part:
                producer.send(
                    service.topics["responses_topic"], json.dumps(event).encode(), event["subject"].encode()
                )
            producer.flush()
            (producer.commit_transaction if is_kept else producer.abort_transaction)()
    service.send(events[:4])
    assert_exact(service, worker, events[:12] + events[24:] + events[:4])
    until(worker.has_no_lag)

    # Here the last offsets are a marker, or aborted records, and the group's own offsets must pass them too.
    with KafkaProducer(bootstrap_servers=service.hosts, transactional_id=service.name) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(service.topics["responses_topic"], json.dumps(events[0]).encode(), b"s0")
        producer.commit_transaction()
    until(lambda: service.counted() == sum(service.ends().values()))
    assert worker.metric("ogive_gaps_total") == 0


def test_start_latest_skips_only_what_came_before_the_first_start(service):
    create(service, responses=2)
    events = answers(10)
    service.send(events[:200])
    assert service.start(start="latest", bank=service.bank).stop() == 0
    service.send(events[200:])
    assert_exact(service, service.start(start="latest", bank=service.bank), events[200:])

    with KafkaAdminClient(bootstrap_servers=service.hosts) as admin:
        described = admin.describe_topics(list(service.topics.values()))
        sizes = {topic["name"].partition(".")[2]: len(topic["partitions"]) for topic in described}
    assert sizes == {"responses": 2, "decisions": 4, "alerts": 4, "rejected": 4}
    assert service.redis.keys(f"{service.name}:*:subjects")


def test_a_topic_that_has_gained_partitions_is_refused(service):
    worker, topic = service.start(), service.topics["responses_topic"]
    service.send(answers(2))
    service.decisions(80)
    worker.stop()
    with KafkaAdminClient(bootstrap_servers=service.hosts) as admin:
        admin.create_partitions({topic: 6})
        wait_for_partitions(service.hosts, {topic: 6})
        with pytest.raises(StartError, match=r"error: the store was made for 4 partitions.*now have 6"):
            service.start()


def test_a_broker_that_creates_no_topics_then_freezes_and_goes_away(tmp_path, redis_url):
    [port], events = free_ports(1), answers(3)
    with Service(tmp_path, f"127.0.0.1:{port}", redis_url) as service:
        service.fail_over_quickly()  # which is also how soon a worker misses a frozen broker
        with kafka(tmp_path, port, authorizer=True) as hosts:
            create(service, responses=3, decisions=1, alerts=1, rejected=1)
            deny_topic_creation(hosts)
            with pytest.raises(
                StartError, match="error: topic absent does not exist and could not be created"
            ):
                service.start(alerts_topic="absent")
            worker = service.start(bank=service.bank)
            service.send(events)
            assert_exact(service, worker, events)
            service.kafka.close()
            gone_since = time.monotonic()

            hosts.process.send_signal(SIGSTOP)
            until(worker.unreadiness)
            hosts.process.send_signal(SIGCONT)
            until(lambda: not worker.unreadiness())

        until(lambda: worker.request("GET", "/readyz").status == 503)
        assert worker.client.subject("s0").responses == 3
        assert worker.stop() == 0
        assert worker.log.read_text().count("Unable connect") <= 3 + (time.monotonic() - gone_since) / 3


@pytest.mark.parametrize(
    ("owner", "name", "used_by"),
    [
        (driver.Consumer, "getmany", "faust.transport.consumer"),
        (driver.Consumer, "_new_consumer_thread", "faust.transport.consumer"),
        (driver.AIOKafkaConsumerThread, "_create_worker_consumer", driver.AIOKafkaConsumerThread),
        (driver.Consumer, "perform_seek", "faust.tables.recovery"),
        (driver.Consumer, "resume_flow", "faust.tables.recovery"),
        (driver.Consumer, "verify_all_partitions_active", "faust.transport.consumer"),
        (driver.AIOKafkaConsumerThread, "on_thread_stop", "mode.threads"),
        (TableManager, "sleep", TableManager),
        (App, "FlowControlQueue", "faust.channels"),
        (App, "on_first_start", "mode.services"),
    ],
)
def test_faust_still_calls_what_the_consumer_overrides(owner, name, used_by):
    caller = __import__(used_by, fromlist=["*"]) if isinstance(used_by, str) else used_by
    assert callable(getattr(owner, name))
    assert f".{name}(" in inspect.getsource(caller)


def test_thousands_of_requests_at_once_reach_one_partition_in_order(service):
    names = [f"s{number}" for number in range(2000)]
    transport = KafkaTransport(Settings(**service.settings | {"partitions": 1}), store=None)

    async def submit_all():
        await transport.open()
        try:
            requests = [[Submission(name, b"{}", ReplyTo("w", 0, 0))] for name in names]
            await asyncio.gather(*map(transport.submit, requests))
        finally:
            await transport.close()

    asyncio.run(submit_all())
    assert service.keys_in("responses") == [name.encode() for name in names]


def test_the_reader_fetches_ahead_on_a_backlog_and_not_at_its_end(service):
    create_topics(service.hosts, {service.name: 1})
    with KafkaProducer(bootstrap_servers=service.hosts, batch_size=50_000, linger_ms=60_000) as producer:
        for _ in range(3):
            for _ in range(300):
                producer.send(service.name, bytes(100))
            producer.flush()

    async def rounds():
        async with AIOKafkaConsumer(bootstrap_servers=service.hosts, max_partition_fetch_bytes=40_000) as own:
            own.assign([place := TopicPartition(service.name, 0)])
            own.seek(place, 0)
            found = []
            async with asyncio.timeout(PATIENCE):
                while len(found) < 3:
                    found += [(len(records), bool(own.paused())) for records in (await poll(own)).values()]
            assert (await poll(own), own.paused()) == ({}, set())
            return found

    assert asyncio.run(rounds()) == [(300, False), (300, False), (300, True)]


def test_aiokafka_still_has_what_the_consumer_reads():
    assert "self._coordinator = " in inspect.getsource(AIOKafkaConsumer)
    assert "self.coordinator_id = None" in inspect.getsource(GroupCoordinator)
