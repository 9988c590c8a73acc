"""What a worker says and does when its servers fail it, when it is overloaded, and when it must stop."""

import asyncio
import json
import socket
from contextlib import ExitStack
from http.client import HTTPConnection
from types import SimpleNamespace
from unittest.mock import Mock
from urllib.parse import urlsplit

from deploy.processes import free_ports
from deploy.services import redis
from ogive.schema.events import MAX_REQUEST_BYTES
from ogive.schema.settings import Settings
from ogive.streams.http.admission import MAX_BODY_BYTES
from ogive.streams.worker.faust_app import RECORDS_AT_ONCE, App
from ogive.streams.worker.worker import Worker
from tests.streams.harness import PATIENCE, Service, answers, assert_exact, until
from tests.streams.tasks.test_joint_solve import DAYS, graded, post, settle


def begin_upload(worker, length):
    """Returns once the worker has let the request in, and waits for its body."""
    connection = HTTPConnection(urlsplit(worker.url).netloc, timeout=PATIENCE)
    connection.putrequest("POST", "/v1/responses")
    connection.putheader("Content-Length", length)
    connection.putheader("Expect", "100-continue")
    connection.endheaders()
    assert connection.sock.recv(25, socket.MSG_WAITALL) == b"HTTP/1.1 100 Continue\r\n\r\n"
    return connection


def test_readiness_follows_the_store_and_the_partitions(tmp_path, kafka_hosts):
    events = answers(4)
    with redis(tmp_path / "redis") as url, Service(tmp_path, kafka_hosts, url) as service:
        worker, admin = service.start(bank=service.bank), service.redis

        admin.config_set("maxmemory", 1)
        assert "does not take writes" in worker.unreadiness()
        service.send(events[:40])
        admin.config_set("maxmemory", 0)
        service.decisions(40)
        until(lambda: not worker.unreadiness())

        admin.execute_command("ACL", "SETUSER", "default", "-@scripting")  # so that only commits fail
        service.send(events[40:80])
        until(lambda: "is failing" in worker.unreadiness())
        admin.execute_command("ACL", "SETUSER", "default", "+@all")
        service.decisions(80)

        admin.config_set("maxmemory", 10**9, "maxmemory-policy", "allkeys-lru")
        until(lambda: "may evict" in worker.unreadiness())
        admin.config_set("maxmemory-policy", "noeviction")
        until(lambda: not worker.unreadiness())

        assert_exact(service, worker, events[:80])

        worker.arm("HANG before subjects")
        service.send(events[80:])
        until(lambda: "has been stuck" in worker.unreadiness())
        assert worker.stop() == 0


def test_large_fetches_wait_their_turn():
    large = SimpleNamespace(values=[b""] * (RECORDS_AT_ONCE - 1))

    async def queue_three():
        app = App("idle", reads_kafka=False)  # never started, so none is taken
        first, _ = await app.queue_fetch(large), await app.queue_fetch(large)
        third = asyncio.create_task(app.queue_fetch(large))
        assert not (await asyncio.wait([third], timeout=0.1))[0]
        first.set_result(True)
        await asyncio.wait_for(third, PATIENCE)

    asyncio.run(queue_three())


def test_the_largest_idle_caches_are_emptied_until_the_rest_fit():
    worker = Worker(Settings(cache_megabytes=10), store=None, transport=SimpleNamespace(partitions=4))
    for number, megabytes in enumerate([1, 5, 6, 8]):
        cache = SimpleNamespace(bytes_used=megabytes << 20)
        worker.partitions[number] = Mock(subjects=cache, **{"lock.locked.return_value": megabytes == 8})
    worker.limit_memory()
    assert [each.subjects.bytes_used >> 20 for each in worker.partitions.values()] == [1, 0, 0, 8]


def test_overload_is_refused_and_a_stop_answers_what_was_let_in(embedded):
    worker, event = embedded.start(), {"subject": "ada", "score": 1}
    with ExitStack() as uploads:
        for _ in range(MAX_BODY_BYTES // MAX_REQUEST_BYTES):
            uploads.callback(begin_upload(worker, MAX_REQUEST_BYTES).close)
        reply = worker.request("POST", "/v1/responses", event)
        assert (reply.status, reply.headers["Retry-After"], worker.unreadiness()) == (429, "1", "")
    until(lambda: worker.request("POST", "/v1/responses", event).status == 200)

    body = json.dumps(event).encode()
    under_way = begin_upload(worker, len(body))
    worker.process.terminate()
    until(lambda: "is stopping" in worker.unreadiness())
    assert worker.request("POST", "/v1/responses", event).status == 503
    under_way.send(body)
    assert json.load(under_way.getresponse())["sequence"] == 2
    under_way.close()
    assert worker.process.wait(PATIENCE) == 0


def test_an_alert_that_waits_for_the_webhook_forgets_an_erased_subject(embedded):
    worker = embedded.start(bank=embedded.bank, webhook=f"http://127.0.0.1:{free_ports(1)[0]}/closed")
    events = graded(range(DAYS), judges=["lone"])
    post(worker, [event | {"subject": f"secret-{event['subject']}"} for event in events])
    settle([worker], len(events))
    (alert,) = worker.client.alerts()
    listed, *others = dict.fromkeys(each.partition(":")[0] for each in alert.items)
    worker.client.erase(listed)
    assert listed.encode() not in embedded.stored()
    assert worker.metric("ogive_undelivered_alerts") == 1
    assert all(name.encode() in embedded.stored() for name in others)
