"""A Redis that lost its data is rebuilt from the topic, or else reported."""

from collections import Counter

from kafka import KafkaAdminClient, TopicPartition

from deploy.services import create_topics
from ogive.streams import Response
from tests.streams.harness import answers, collapse, until
from tests.streams.tasks.test_joint_solve import games

PLAYERS = {f"p{number}": 0 for number in range(8)}


def test_a_lost_store_is_rebuilt_in_silence_while_the_topic_reaches_back(service):
    topic, events = service.topics["responses_topic"], answers(25)
    create_topics(service.hosts, {topic: 4})
    service.send(answers(2, seed=1))  # before the first start, and so never to be counted
    worker = service.start(start="latest", bank=service.bank)
    service.send(events[:400])
    service.decisions(400)
    worker.client.send_many(Response(**event) for event in collapse("Zebulon", scale="other"))
    worker.client.erase("Zebulon", "other")
    worker.client.send_many(Response(**event) for event in games(PLAYERS, PLAYERS | {"phantom": 0}, 200))
    worker.client.erase("phantom", "arena")
    service.wait_until_read()
    decisions, alerts = service.records("decisions"), service.keys_in("alerts").count(b"Zebulon")
    assert alerts

    def assert_rebuilt(count):
        until(lambda: service.records("decisions") >= decisions + count - 400 and not worker.unreadiness())
        service.wait_until_read()
        assert worker.responses_by_item() == Counter(event["item"] for event in events[:count])
        assert {worker.client.subject(f"s{number}").responses for number in range(40)} == {count // 40}
        assert service.records("decisions") == decisions + count - 400
        assert service.keys_in("alerts").count(b"Zebulon") == alerts
        assert "Redis has lost its data" in worker.log.read_text()
        assert b"Zebulon" not in service.stored()
        until(lambda: b"phantom" not in service.stored())
        assert {row.subject for row in worker.client.leaderboard("arena")} == PLAYERS.keys()

    service.lose()
    for path in ("s0", "s0/next"):  # at once, before the worker's own check can have found the loss
        reply = worker.request("GET", f"/v1/scales/default/subjects/{path}")
        assert reply.status == 503 or 10 in (reply.json().get("responses"), reply.json().get("sequence"))
    service.send(events[400:600])
    assert_rebuilt(600)

    worker.stop()
    service.lose()
    service.send(events[600:])
    worker = service.start(start="latest", bank=service.bank)
    assert_rebuilt(1000)

    service.lose("{2}:*")
    until(lambda: "lost partitions [2] and kept the others" in worker.unreadiness())
    with KafkaAdminClient(bootstrap_servers=service.hosts) as admin:
        admin.delete_records({TopicPartition(topic, 1): -1})
    service.lose()
    until(lambda: f"{topic}:1 no longer reaches back" in worker.unreadiness())
    assert "ERROR Ogive: not reading: Redis has lost data that cannot be rebuilt" in worker.log.read_text()
    assert worker.request("POST", "/v1/responses", events[0]).status == 503
    assert not service.redis.keys(f"{service.name}:*:subjects")
    assert worker.stop() == 0


def test_an_empty_store_is_no_first_start_just_because_the_group_is_forgotten(service):
    worker = service.start()
    service.send(answers(1))
    service.decisions(40)
    assert worker.stop() == 0
    service.lose()
    with KafkaAdminClient(bootstrap_servers=service.hosts) as admin:
        admin.delete_groups([service.name])  # as the broker does after a week with no worker

    worker = service.start(waits=False)
    until(lambda: "Redis is empty, but a service has written" in worker.unreadiness())
    assert worker.request("GET", "/v1/scales/default/subjects/s0/next").status == 503
    assert service.records("decisions") == 40

    service.start(new_store=True)
    until(lambda: not worker.unreadiness() and service.records("decisions") == 80)
