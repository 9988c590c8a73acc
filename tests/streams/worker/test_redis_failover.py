"""A replica takes over from Redis's primary, and the worker carries on by itself."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

from redis import Redis

from deploy.services import redis, redis_cluster
from ogive.streams import Response
from tests.streams.harness import Service, answers, assert_exact, until, with_ids


class OneAddress(ThreadingTCPServer):
    """Like a name in DNS: a new connection leads to `target`, and an open one stays where it is."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target = target
        self.url = f"redis://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Relay(BaseRequestHandler):
    def handle(self):
        with socket.create_connection(address_of(self.server.target)) as server:
            threading.Thread(target=copy, args=(server, self.request), daemon=True).start()
            copy(self.request, server)


def copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def address_of(url):
    return urlsplit(url).hostname, urlsplit(url).port


def test_a_failover_behind_one_address_that_loses_the_last_commits(tmp_path, kafka_hosts):
    events = answers(6)
    with (
        redis(tmp_path / "old", None, "--repl-diskless-sync-delay", "0") as old_url,
        redis(tmp_path / "new", None, "--replicaof", *map(str, address_of(old_url))) as new_url,
        Redis.from_url(old_url) as old,
        Redis.from_url(new_url) as new,
        OneAddress(old_url) as address,
        Service(tmp_path, kafka_hosts, address.url) as service,
    ):
        worker = service.start(bank=service.bank)
        service.send(events[:80])
        service.decisions(80)
        until(lambda: len(new.keys("*:subjects")) == 4)
        new.replicaof("NO", "ONE")
        service.send(events[80:160])
        service.decisions(160)
        service.wait_until_read()

        new.config_set("repl-diskless-sync-delay", 0)
        address.target = new_url
        old.replicaof(*address_of(new_url))
        until(lambda: old.info("replication")["master_link_status"] == "up")

        def has_caught_up():
            reply = worker.request("GET", "/v1/scales/default/subjects/s0")
            assert reply.status == 503 or reply.json()["responses"] == 4  # and never the replica's 2
            return worker.metric("ogive_responses_total") > 160 and not worker.unreadiness()

        until(has_caught_up)
        service.send(events[160:])
        assert_exact(service, worker, events)


def test_a_failover_within_a_cluster(tmp_path, kafka_hosts):
    events = with_ids(answers(6))
    with redis_cluster(tmp_path, replicated=True) as urls, Service(tmp_path, kafka_hosts, urls[0]) as service:
        first, second = service.start_two(bank=service.bank)
        service.send(events[:80])
        service.decisions(80)
        urls[0].process.kill()  # the only node that the workers were told of
        service.send(events[80:160])
        service.decisions(160)
        until(lambda: not first.unreadiness() and not second.unreadiness())
        # The other worker answers half of these, through the cluster's channels.
        first.client.send_many(Response(**event) for event in events[160:])
        assert_exact(service, second, events)
