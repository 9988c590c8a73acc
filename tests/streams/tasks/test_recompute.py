"""A correction applies exactly once, whatever happens to the workers, and responses go on meanwhile."""

import threading

import pytest

from ogive.streams import Engine
from tests.streams.harness import answers, settle, until, with_ids

FLIP = {"action": "rescore", "where": {"item": "q7"}, "scores": {0: 1, 1: 0}, "id": "flip"}


def miskeyed(events):
    return [event | {"score": 1 - event["score"]} if event["item"] == "q7" else event for event in events]


def assert_as_if_clean(service, worker, events):
    settle(worker)
    engine = Engine(service.bank)
    engine.respond_many(events)
    for subject in {event["subject"] for event in events}:
        assert worker.client.subject(subject) == engine.subject(subject)
    assert (worker.client.scale().responses, worker.client.scale().subjects) == (len(events), 40)
    assert sum(worker.responses_by_item().values()) == len(events)


@pytest.mark.parametrize(
    "fault", ["SIGKILL after evidence", "SIGKILL before -staged", "SIGKILL after -staged"]
)
def test_a_correction_through_kafka_survives_a_kill(service, fault):
    service.fail_over_quickly()
    events = with_ids(answers(2))
    events[0]["item"] = events[41]["item"] = "q7"
    worker = service.start(bank=service.bank)
    worker.client.send_many(miskeyed(events))
    settle(worker)
    worker.arm(fault)
    for _ in range(2):
        service.kafka.correct(FLIP)
    worker.wait_for_fault()
    worker = service.start(bank=service.bank)
    until(lambda: worker.client.corrections())
    assert_as_if_clean(service, worker, events)
    (record,) = worker.client.corrections()
    assert record.responses == sum(event["item"] == "q7" for event in events)


def test_responses_that_come_during_a_recomputation_count_once(service):
    events = with_ids(answers(30))
    workers = service.start_two(bank=service.bank)
    workers[0].client.send_many(events[:200])
    sender = threading.Thread(target=lambda: [workers[1].client.send(event) for event in events[200:]])
    sender.start()
    while sender.is_alive():
        record = workers[0].client.correct({"action": "void", "where": {"item": "q7"}})
        workers[0].client.undo(record.id)
        sender.join(1)
    settle(workers[0])
    assert {workers[1].client.subject(f"s{number}").responses for number in range(40)} == {30}
    assert (workers[0].client.scale().responses, workers[0].client.scale().subjects) == (1200, 40)
    assert sum(workers[0].responses_by_item().values()) == 1200


def test_corrections_come_back_when_a_lost_store_is_rebuilt_from_the_topic(service):
    events = with_ids(answers(2))
    events[0]["item"] = "q7"
    worker = service.start(bank=service.bank)
    worker.client.send_many(miskeyed(events[:40]))
    worker.client.correct(FLIP)
    worker.client.send_many(events[40:])
    settle(worker)
    service.wait_until_read()
    worker.stop()
    service.lose()
    worker = service.start(bank=service.bank)
    assert_as_if_clean(service, worker, events)


def test_a_faulty_correction_on_the_topic_is_rejected_with_its_cause(service):
    service.start()
    service.kafka.send_encoded([("default", b'{"correction": {"action": "void", "where": {}}}')])
    assert "`where` is empty" in next(service.kafka.rejections(idle=60)).message
