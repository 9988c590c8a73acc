"""Seeded responses, corrections and poison, the clients that send them, and the ledger of what was sent."""

import itertools
import random
import subprocess
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import urllib3
from confluent_kafka import Producer
from msgspec.json import encode

from benchmarks.chaos.corrections import CORRECTIONS_A_PUPIL, SCALE, Event, pupils_events, rescoring_for_all
from benchmarks.chaos.stack import PATIENCE, RESPONSES, ChaosError, Stack
from deploy.services import kafka_java

_LEARNERS, _ITEMS = 2000, 200
_TICK_SECONDS = 0.2
_GOOD_SPELL, _BAD_SPELL = 400, 200  # responses of a model before its collapse, and after
_MODELS_ON_A_SCALE = 8
_SENDS_A_PUPIL = 5
_SENDS_A_RESCORING = 50
_ROUTES = {"murmur2": 70, "java": 15, "crc32": 10, "unkeyed": 5}  # and their shares
_POISON = (
    b"\xff\xfe not text %d",
    b'{"subject": "learner-1", "score": 1, "id": "%d"',
    b'{"score": 1, "id": "%d"}',
    b'{"subject": "learner-1", "score": NaN, "id": "%d"}',
    b'{"subject": "learner-1", "score": 7, "id": "%d"}',
    b'{"subject": "learner-1", "score": 1, "time": "soon", "id": "%d"}',
    b"[" * 5000 + b"%d",
)
_JAVA_PRODUCER = {
    "enable.idempotence": "true",
    "retries": 2**31 - 1,
    "linger.ms": 50,
    "request.timeout.ms": 30_000,
    "delivery.timeout.ms": 3_600_000,
    "max.block.ms": 3_600_000,
}


@dataclass
class Ledger:
    """What the service should come to hold, counted with none of its code."""

    responses: Counter[tuple[str, str]] = field(default_factory=Counter)  # by scale and subject
    items: Counter[tuple[str, str]] = field(default_factory=Counter)  # by scale and item
    routes: Counter[str] = field(default_factory=Counter)
    poison: set[bytes] = field(default_factory=set)
    collapsed: set[str] = field(default_factory=set)  # models, each of which must get an alert
    pupils: list[str] = field(default_factory=list)  # whose responses are corrected
    corrections: Counter[str] = field(default_factory=Counter)  # by scale

    def note(self, event: Event, route: str) -> None:
        self.responses[event["scale"], event["subject"]] += 1
        self.routes[route] += 1
        if "item" in event:
            self.items[event["scale"], event["item"]] += 1


class Senders(ExitStack):
    """Through Kafka they are idempotent and give no ids, which would hide a response counted twice."""

    def __init__(self, stack: Stack, seed: int) -> None:
        super().__init__()
        self.ledger, self._stack, self._random = Ledger(), stack, random.Random(seed)
        self._serials, self._models = itertools.count(), self._collapsing_models()
        self._lock, self._is_over, self._failures = threading.RLock(), threading.Event(), list[object]()
        self._is_java_alone = False
        self._pupils = pupils_events()
        self._sends = itertools.count()

    def start(self, rate: int) -> None:
        self._start_librdkafka()
        self._java = self._start_java()
        self._thread = threading.Thread(target=self._keep_sending, args=[round(rate * _TICK_SECONDS)])
        self._thread.start()
        self.callback(self._thread.join)
        self.callback(self._java.kill)
        self.callback(self._is_over.set)

    def finish(self) -> None:
        """Returns once Kafka has all that the ledger holds."""
        self._is_over.set()
        self._thread.join()
        self._java.communicate(timeout=PATIENCE)
        self._flush_librdkafka()
        if self._failures or self._java.returncode:
            raise ChaosError(f"a producer failed: {self._failures[:1]}; the logs are in {self._stack.folder}")

    @contextmanager
    def only_from_java(self) -> Iterator[None]:
        """For a restart of Kafka, after which librdkafka does not always find its one broker again."""
        with self._lock:
            self._is_java_alone = True
        self._flush_librdkafka()
        yield
        self._start_librdkafka()
        self._is_java_alone = False

    def send(self, count: int) -> None:
        """So many learners' responses, a tenth as many of models, poison, and at times corrections."""
        with self._lock:
            for route in self._random.choices(list(_ROUTES), list(_ROUTES.values()), k=count):
                self._produce(self._answer(), route)
            for event in itertools.islice(self._models, count // 10):
                self._produce(event, "murmur2")
            self.ledger.poison.add(poison := self._random.choice(_POISON) % next(self._serials))
            self._crc32.produce(RESPONSES, poison)
            self._send_corrections(next(self._sends))

    def request(self, count: int) -> list[Event]:
        """Responses for `post`. They have ids, since a request that fails may still have been taken."""
        with self._lock:
            return [self._answer() | {"id": str(next(self._serials))} for _ in range(count)]

    def post(self, url: str, events: list[Event]) -> int:
        """Returns the first status. After 429 nothing must count; after any other failure it tries again."""
        body, statuses = encode(events), []

        def is_taken() -> bool:
            statuses.append(0)
            with suppress(urllib3.exceptions.HTTPError), urllib3.PoolManager(retries=False) as http:
                statuses[-1] = http.request("POST", f"{url}/v1/responses", body=body, timeout=PATIENCE).status
            return statuses[-1] == 200

        self._stack.wait_until(lambda: is_taken() or statuses == [429], "a request to be taken")
        with self._lock:
            for event in events if statuses[-1] == 200 else ():
                self.ledger.note(event, "http")
        return statuses[0]

    def _send_corrections(self, turn: int) -> None:
        if turn % _SENDS_A_PUPIL == 0:
            pupil, events = next(self._pupils)
            for event in events:
                self._murmur2.produce(RESPONSES, encode(event), pupil.encode())
            self.ledger.pupils.append(pupil)
            self.ledger.corrections[SCALE] += CORRECTIONS_A_PUPIL
        if turn % _SENDS_A_RESCORING == 0:
            item = f"item-{self._random.randrange(_ITEMS)}"
            self._crc32.produce(RESPONSES, encode(rescoring_for_all("learners", item)))
            self.ledger.corrections["learners"] += 1

    def _keep_sending(self, count: int) -> None:
        while not self._is_over.wait(_TICK_SECONDS):
            with self._lock:
                if self._is_java_alone:
                    for _ in range(count):
                        self._produce(self._answer(), "java")
                else:
                    self.send(count)
                self._java.stdin.flush()

    def _produce(self, event: Event, route: str) -> None:
        key, value = event["subject"].encode(), encode(event)
        if route == "java":
            self._java.stdin.write(b"%b\t%b\n" % (key, value))
        else:
            producer = self._murmur2 if route == "murmur2" else self._crc32
            producer.produce(RESPONSES, value, None if route == "unkeyed" else key)
        self.ledger.note(event, route)

    def _answer(self) -> Event:
        learner, item = self._random.randrange(_LEARNERS), self._random.randrange(_ITEMS)
        chance = 0.5 + 0.4 * (learner / _LEARNERS - item / _ITEMS)
        return {
            "scale": "learners",
            "subject": f"learner-{learner}",
            "item": f"item-{item}",
            "skill": f"skill-{item % 5}",
            "score": int(self._random.random() < chance),
        }

    def _collapsing_models(self) -> Iterator[Event]:
        """One after another, each falls from 85% right to 20%."""
        for number in itertools.count():
            scale = f"models-{number // _MODELS_ON_A_SCALE}"
            for share, length in ((0.85, _GOOD_SPELL), (0.2, _BAD_SPELL)):
                for turn in range(length):
                    score = int(share * (turn + 1)) - int(share * turn)
                    yield {"scale": scale, "subject": f"model-{number}", "score": score}
            self.ledger.collapsed.add(f"model-{number}")

    def _start_librdkafka(self) -> None:
        options = self._stack.client_options() | {
            "enable.idempotence": True,
            "message.timeout.ms": 0,
            "queue.buffering.max.messages": 0,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: self._failures.append(error),
        }
        self._murmur2, self._crc32 = Producer(options | {"partitioner": "murmur2_random"}), Producer(options)

    def _flush_librdkafka(self) -> None:
        self._stack.wait_until(lambda: not self._murmur2.flush(0) + self._crc32.flush(0), "the producers")

    def _start_java(self) -> Any:
        command = [*kafka_java(), "-XX:TieredStopAtLevel=1", "org.apache.kafka.tools.ConsoleProducer"]
        command += ["--bootstrap-server", self._stack.kafka, "--topic", RESPONSES]
        command += ["--reader-property", "parse.key=true"]
        command += [f"--command-property={name}={value}" for name, value in _JAVA_PRODUCER.items()]
        with (self._stack.folder / "java-producer.log").open("wb") as log:
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
