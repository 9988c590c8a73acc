"""Kafka, Redis, a webhook and workers, each of which can be ended and started again."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from confluent_kafka import Consumer, KafkaException, TopicPartition
from redis import Redis

from benchmarks.chaos.link import Link
from deploy.processes import LOOPBACK, answers_ok, ending_of, free_ports
from deploy.services import create_topics, redis, relayed_kafka
from deploy.worker import Served, worker
from ogive.engine.reads.scales import is_caught_up
from ogive.schema.settings import Settings
from ogive.state.scale.scale import Scale

RESPONSES, DECISIONS, ALERTS, REJECTED = (
    f"ogive.{name}" for name in ("responses", "decisions", "alerts", "rejected")
)
PARTITIONS = 8
PATIENCE = 300  # seconds; only a run that fails waits this long


class ChaosError(RuntimeError):
    """The service did not come back, or a worker ended by itself."""


class Stack(ExitStack):
    """Only the workers go through the `link`. Senders and the audit reach the servers directly."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder, self.workers, self.hooked = folder, list[Served](), list[dict[str, object]]()
        self._redis_port, self._redis_relay, *self._kafka_ports = free_ports(5)

    def start(self, workers: int, session_timeout: float) -> None:
        self.session_timeout = session_timeout
        _, kafka_relay, behind_relay = self._kafka_ports
        self.link = self.enter_context(Link({kafka_relay: behind_relay, self._redis_relay: self._redis_port}))
        self._servers = self.enter_context(ExitStack())  # so that those started later also end last
        self.start_kafka()
        self.start_redis()
        topics = dict.fromkeys((RESPONSES, DECISIONS, ALERTS, REJECTED), PARTITIONS)
        create_topics(self.kafka, topics, {"message.timestamp.type": "LogAppendTime"})
        self.store = self.enter_context(Redis(LOOPBACK, self._redis_port, socket_timeout=PATIENCE))
        self._settings = {
            "kafka": f"{LOOPBACK}:{kafka_relay}",
            "redis": f"redis://{LOOPBACK}:{self._redis_relay}",
            "webhook": self._start_webhook(),
            "session_timeout": session_timeout,
        }
        for _ in range(workers):
            self.add_worker()
        self.wait_until_ready()

    def start_kafka(self) -> None:
        self.kafka = self._servers.enter_context(relayed_kafka(self.folder, *self._kafka_ports))
        self._servers.callback(self.kafka.process.kill)
        self._observer = self.consumer()  # a new one, since the last may never find the broker again
        self._servers.callback(self._observer.close)

    def start_redis(self) -> None:
        self.redis = self._servers.enter_context(redis(self.folder, self._redis_port))

    def add_worker(self) -> None:
        self.workers.append(added := self.enter_context(worker(self.folder, self._settings, waits=False)))
        self.callback(added.process.kill)

    def client_options(self) -> dict[str, object]:
        return {"bootstrap.servers": str(self.kafka), "reconnect.backoff.max.ms": 200, "log_level": 0}

    def consumer(self) -> Consumer:
        options = {"group.id": "audit", "enable.auto.commit": False, "enable.partition.eof": True}
        return Consumer(self.client_options() | options)

    def wait_until(self, is_done: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while not is_done():
            for each in self.workers:
                if each.process.poll() is not None:
                    raise ChaosError(f"a worker ended by itself:\n{ending_of(each.log)}")
            if time.monotonic() > deadline:
                raise ChaosError(f"waited {PATIENCE} seconds for {what}; the logs are in {self.folder}")
            time.sleep(0.1)

    def ready_workers(self) -> int:
        return sum(answers_ok(int(each.url.rpartition(":")[2]), "/readyz") for each in self.workers)

    def wait_until_ready(self) -> None:
        self.wait_until(lambda: self.ready_workers() == len(self.workers), "every worker to be ready")

    def wait_until_caught_up(self) -> None:
        """Until every partition has taken a record that was sent after this call."""
        ends = self.ends()
        self.wait_until(lambda: all(map(int.__gt__, self._offsets(), ends)), "every partition to be read")

    def wait_until_settled(self) -> None:
        """Until all is read, published, merged, corrected and delivered. Each step feeds the next."""

        def is_settled() -> bool:
            offsets = self._offsets()
            return (
                not any(self.store.hexists(key, "outbox") for key in self.keys("progress"))
                and offsets == self.ends()
                and not self.store.exists(*self.keys("evidence"), *self.keys("undelivered"))
                and all(is_caught_up(scale, Settings()) for scale in self.scales().values())
            )

        # The last correction can end between two of the checks, and leave evidence and alerts behind.
        self.wait_until(lambda: is_settled() and is_settled(), "the service to finish its work")

    def scales(self) -> dict[str, Scale]:
        stored = self.store.hgetall(self.keys("scales")[0])
        return {name.decode(): Scale.from_bytes(value) for name, value in stored.items()}

    def keys(self, table: str) -> list[str]:
        return [f"ogive:{{{partition}}}:{table}" for partition in range(PARTITIONS)]

    def ends(self) -> list[int]:
        ends: list[int] = []

        def ask() -> bool:
            with suppress(KafkaException):  # the broker is still choosing leaders
                for number in range(len(ends), PARTITIONS):
                    ends.append(self._observer.get_watermark_offsets(TopicPartition(RESPONSES, number), 5)[1])
            return len(ends) == PARTITIONS

        self.wait_until(ask, "Kafka to answer")
        return ends

    def _offsets(self) -> list[int]:
        return [int(self.store.hget(key, "offset") or 0) for key in self.keys("progress")]

    def _start_webhook(self) -> str:
        hooked = self.hooked

        class Endpoint(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                with suppress(OSError, ValueError):  # its sender was killed
                    hooked.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                    self.send_response_only(204)
                    self.end_headers()

        server = self.enter_context(ThreadingHTTPServer((LOOPBACK, 0), Endpoint))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.callback(server.shutdown)
        return f"http://{LOOPBACK}:{server.server_port}"
