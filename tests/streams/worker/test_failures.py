"""Nothing is lost or counted twice, whatever happens to a worker or to Redis."""

import signal
import threading
from collections import Counter

import pytest

from deploy.processes import free_ports
from deploy.services import redis
from ogive.streams import Client, Engine, Response
from tests.streams.harness import PATIENCE, Service, answers, assert_exact, until, with_ids


def test_a_kill_on_either_side_of_the_commit_changes_nothing(service):
    service.fail_over_quickly()
    events = answers(48)
    worker = service.start(bank=service.bank)
    for start, fault in ((0, "SIGKILL before subjects"), (800, "SIGKILL after subjects")):
        service.send(events[start : start + 400])
        service.decisions(start + 400)
        worker.arm(fault)
        service.send(events[start + 400 : start + 800])
        assert worker.process.wait(PATIENCE) == -signal.SIGKILL
        worker = service.start(bank=service.bank)
        assert_exact(service, worker, events[: start + 800])
    service.send(events[1600:])
    assert_exact(service, worker, events)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_frozen_worker_does_no_harm_when_it_wakes(service, moment):
    service.fail_over_quickly()
    events = answers(30)
    frozen, other = service.start_two(bank=service.bank)
    frozen.arm(f"SIGSTOP {moment} subjects")
    service.send(events[:400])
    frozen.wait_for_fault()
    service.send(events[400:800])
    assert_exact(service, other, events[:800])

    frozen.process.send_signal(signal.SIGCONT)
    until(lambda: len(frozen.partitions()) == len(other.partitions()) == 2)
    service.send(events[800:])
    assert_exact(service, frozen, events)


def test_a_worker_cut_off_from_redis_leaves_its_partitions_and_comes_back(service):
    service.fail_over_quickly()
    events, url, user = answers(3), service.settings["redis"], service.name
    service.redis.execute_command("ACL", "SETUSER", user, "on", ">word", "~*", "&*", "+@all")
    cut = service.start(bank=service.bank, redis=url.replace("//", f"//{user}:word@"))
    other = service.start(bank=service.bank)
    until(lambda: len(cut.partitions()) == len(other.partitions()) == 2)

    service.redis.execute_command("ACL", "SETUSER", user, "-@all")
    service.send(events[:80])
    assert_exact(service, other, events[:80])

    service.redis.execute_command("ACL", "SETUSER", user, "+@all")
    until(lambda: len(cut.partitions()) == len(other.partitions()) == 2)
    service.send(events[80:])
    assert_exact(service, cut, events)


def test_workers_come_and_go_under_load(service):
    # Too few for a class, whose drift would be fitted at other moments than in the engine.
    events, sent, is_over = answers(3000, subjects=12), [], threading.Event()

    def trickle():
        while len(sent) < len(events) and not is_over.wait(0.03):
            service.send(part := events[len(sent) : len(sent) + 10])
            sent.extend(part)

    first = service.start(bank=service.bank)
    sender = threading.Thread(target=trickle)
    sender.start()
    try:
        second = service.start(bank=service.bank)
        until(lambda: second.metric("ogive_responses_total") and len(first.partitions()) == 2)
        assert first.stop() == 0
        until(lambda: len(second.partitions()) == 4)
    finally:
        is_over.set()
        sender.join()
    assert_exact(service, second, sent)
    assert "Traceback" not in first.log.read_text()

    until(lambda: service.counted() == len(sent))
    until(second.has_no_lag)


def test_a_resent_id_counts_once_also_after_a_crash(service):
    service.fail_over_quickly()
    events = with_ids(answers(20))
    worker = service.start(bank=service.bank)
    service.send(events + events[:5])
    service.decisions(805)
    worker.kill()

    worker, engine = service.start(bank=service.bank), Engine(service.bank)
    engine.respond_many(events)
    assert worker.client.send_many(Response(**event) for event in events) == engine.respond_many(events)
    assert {worker.client.subject(f"s{number}").responses for number in range(40)} == {20}
    assert (worker.metric("ogive_responses_total"), worker.metric("ogive_duplicates_total")) == (0, 800)


def test_shared_evidence_is_merged_once_across_workers_and_failovers(service):
    service.fail_over_quickly()
    events = answers(36, skill="sums")
    survivor = service.start()
    # After a merge's commit, the evidence that it holds is still there for the next owner to find.
    for done, fault in ((480, "after scales"), (960, "before scales"), (1440, "before subjects")):
        workers = [survivor, service.start()]
        until(lambda workers=workers: [len(each.partitions()) for each in workers] == [2, 2])
        survivor, owner = sorted(workers, key=lambda each: 0 in each.partitions())
        owner.arm(f"SIGKILL {fault}")
        service.send(events[done - 480 : done])
        assert owner.process.wait(PATIENCE) == -signal.SIGKILL
        service.decisions(done)
        until(lambda: not service.redis.keys(f"{service.name}:*:evidence"))
        assert survivor.responses_by_item() == Counter(event["item"] for event in events[:done])
    until(lambda: survivor.metric("ogive_subjects") == 40)


def test_responses_that_redis_forgot_in_a_crash_are_read_again(tmp_path, kafka_hosts):
    events, [port] = answers(20), free_ports(1)
    with Service(tmp_path, kafka_hosts, f"redis://127.0.0.1:{port}") as service:
        with redis(tmp_path / "redis", port, "--appendfsync", "always"):
            worker = service.start(bank=service.bank)
            service.send(events[:400])
            service.decisions(400)
            kept = {file: file.read_bytes() for file in (tmp_path / "redis").rglob("*.aof")}
            service.send(events[400:])
            service.decisions(800)
            until(lambda: b"outbox" not in service.stored())
        assert worker.request("GET", "/readyz").status == 503
        assert worker.request("GET", "/v1/scales/default/subjects/s0").status == 503
        for file, earlier in kept.items():
            file.write_bytes(earlier)
        with redis(tmp_path / "redis", port):
            until(lambda: worker.metric("ogive_responses_total") == 1200)
            assert_exact(service, worker, events)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_the_embedded_service_keeps_all_that_it_answered(embedded, moment):
    events = [Response(**event, id=str(number)) for number, event in enumerate(answers(30))]
    engine, worker = Engine(embedded.bank), embedded.start(bank=embedded.bank)
    assert worker.client.send_many(events[:800]) == engine.respond_many(events[:800])
    worker.arm(f"SIGKILL {moment} subjects")
    with pytest.raises(ConnectionError), Client(worker.url, retries=0) as client:
        client.send_many(events[800:])

    worker = embedded.start(bank=embedded.bank)
    assert worker.client.subject("s0").responses == {"before": 20, "after": 30}[moment]
    worker.client.send_many(events[800:])
    engine.respond_many(events[800:])
    assert all(worker.client.subject(f"s{number}") == engine.subject(f"s{number}") for number in range(40))
    assert worker.responses_by_item() == Counter(event.item for event in events)
    assert worker.stop() == 0
