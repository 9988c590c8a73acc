"""A service of a test's own, and the events to feed it."""

import csv
import io
import json
import os
import secrets
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import islice

import numpy as np
import urllib3
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families
from redis import Redis
from typer.testing import CliRunner

from deploy.processes import LOOPBACK, answers_ok, free_ports, wait_for_start
from deploy.worker import OGIVE, as_variables
from ogive.cli.main import app
from ogive.streams import Client, Engine, KafkaClient
from tests.streams import faulty
from tests.streams.forking import Forked

PATIENCE = 120  # seconds; only a test that fails waits this long
TOPICS = ("responses", "decisions", "alerts", "rejected")
DIFFICULTIES = np.linspace(-2, 2, 60)
# Stated guess and slip rates leave nothing to learn, so the order between subjects does not matter.
BANK = "item,a,b,guess,slip\n" + "".join(f"q{n},1.2,{b:.3f},0,0\n" for n, b in enumerate(DIFFICULTIES))


def until(found):
    """Waits for a true value, and returns it."""
    deadline = time.monotonic() + PATIENCE
    while not (value := found()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return value


def eventually(found, expected):
    deadline = time.monotonic() + PATIENCE
    while (value := found()) != expected and time.monotonic() < deadline:
        time.sleep(0.1)
    assert value == expected


def settle(worker, scale="default"):
    until(lambda: worker.client.scale(scale).settled)


class Worker:
    def __init__(self, folder, settings, fault):
        [self._port] = free_ports(1)
        self.url, self.log = f"http://{LOOPBACK}:{self._port}", folder / f"worker-{self._port}.log"
        self.client, self._order = Client(self.url, timeout=PATIENCE), self.log.with_suffix(".fault")
        if fault:
            self.arm(fault)
        variables = os.environ | as_variables(settings | {"port": self._port})
        self.process = Forked(faulty.serve, [self._order], variables, self.log)

    def wait_for_start(self):
        wait_for_start(self.process, self.log, lambda: answers_ok(self._port, "/readyz"))

    def arm(self, fault):
        """Sets off a fault of faulty.py at the next commit that it fits."""
        draft = self._order.with_suffix(".draft")
        draft.write_text(fault)
        draft.rename(self._order)

    def wait_for_fault(self):
        until(lambda: not self._order.exists())

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def request(self, method, path, body=None, headers=None):
        body = json.dumps(body) if isinstance(body, dict | list) else body
        return urllib3.request(
            method, self.url + path, body=body, headers=headers, retries=False, timeout=PATIENCE
        )

    def unreadiness(self):
        """What /readyz complains of, if anything."""
        try:
            return self.request("GET", "/readyz").json().get("error", "")
        except urllib3.exceptions.HTTPError:
            return "not listening"

    def samples(self, name):
        families = text_string_to_metric_families(self.request("GET", "/metrics").data.decode())
        return [sample for family in families for sample in family.samples if sample.name == name]

    def metric(self, name):
        return sum(sample.value for sample in self.samples(name))

    def partitions(self):
        return {int(sample.labels["partition"]) for sample in self.samples("ogive_partition_owned")}

    def has_no_lag(self):
        lags = [sample.value for sample in self.samples("ogive_consumer_lag")]
        return set(lags) == {0} and len(lags) == len(self.partitions())

    def responses_by_item(self, scale="default"):
        rows = csv.DictReader(io.StringIO(self.client.export_bank(scale).decode()))
        return {row["item"]: int(row["responses"]) for row in rows}


class Service(ExitStack):
    """Embedded, unless it is given Kafka and Redis. There it has topics, a group and a prefix of its own.

    It recomputes a scale only after a correction, unless it is given `settle_after_seconds`. Otherwise
    the abilities that a test compares would depend on how long it had paused.
    """

    def __init__(self, folder, kafka=None, redis=None, **settings):
        super().__init__()
        self.folder, self.name, self.bank = folder, f"t{secrets.token_hex(4)}", folder / "bank.csv"
        self.bank.write_text(BANK)
        self.topics = {f"{topic}_topic": f"{self.name}.{topic}" for topic in TOPICS}
        self.settings, self.hosts = {"data": folder / "data", "settle_after_seconds": 0, **settings}, kafka
        if kafka:
            own = {"group": self.name, "redis_prefix": self.name, "partitions": 4, "session_timeout": 30}
            self.settings = {"kafka": kafka, "redis": redis, **own, **self.topics, **self.settings}
            self.kafka = self.enter_context(KafkaClient(kafka, timeout=PATIENCE, **self.topics))
            self.redis = self.enter_context(Redis.from_url(redis))

    def fail_over_quickly(self):
        """For tests that kill or freeze workers. A stall of the machine may then cause a rebalance too."""
        self.settings["session_timeout"] = 3

    def start(self, fault=None, waits=True, **settings):
        worker = Worker(self.folder, self.settings | settings, fault)
        self.callback(worker.kill)
        if waits:
            worker.wait_for_start()
        return worker

    def start_two(self, **settings):
        workers = [self.start(waits=False, **settings) for _ in range(2)]
        for worker in workers:
            worker.wait_for_start()
        until(lambda: [len(worker.partitions()) for worker in workers] == [2, 2])
        return workers

    def send(self, events):
        """Through Kafka, with no ids added that would hide a response counted twice."""
        self.kafka.send_encoded((event["subject"], json.dumps(event).encode()) for event in events)

    def decisions(self, count):
        return list(islice(self.kafka.decisions(idle=PATIENCE), count))

    def counted(self):
        """The offsets that the workers have noted in Kafka, summed."""
        with KafkaAdminClient(bootstrap_servers=self.hosts) as admin:
            return sum(each.offset for each in admin.list_group_offsets(self.name)[self.name].values())

    def ends(self):
        """Where each partition of the responses ends."""
        topic = self.topics["responses_topic"]
        with KafkaConsumer(bootstrap_servers=self.hosts) as consumer:
            return consumer.end_offsets(
                [TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)]
            )

    def keys_in(self, kind):
        """Of all the records of a topic, repeats included."""
        topic = self.topics[f"{kind}_topic"]
        with KafkaConsumer(bootstrap_servers=self.hosts, auto_offset_reset="earliest") as consumer:
            places = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
            consumer.assign(places)
            return [record.key for record in islice(consumer, sum(consumer.end_offsets(places).values()))]

    def records(self, kind):
        return len(self.keys_in(kind))

    def wait_until_read(self):
        until(lambda: self.counted() == self.records("responses"))

    def lose(self, tables="*"):
        """Deletes the store's keys, at one moment."""
        self.redis.eval("redis.call('DEL', unpack(redis.call('KEYS', ARGV[1])))", 0, f"{self.name}:{tables}")

    def ogive(self, *arguments, **settings):
        """Runs a command in this process, with the service's settings."""
        variables = as_variables(self.settings | settings)
        return CliRunner().invoke(app, list(map(str, arguments)), env=variables, catch_exceptions=False)

    def stored(self):
        """Every byte that the store holds."""
        if not self.hosts:
            return b"".join(file.read_bytes() for file in self.settings["data"].iterdir())
        tables = [self.redis.hgetall(key) for key in self.redis.scan_iter(f"{self.name}:*")]
        return b"".join(field + value for table in tables for field, value in table.items())


def refusal(service, **settings):
    variables = os.environ | as_variables({"port": 0, **service.settings, **settings})
    done = subprocess.run([*OGIVE, "serve"], env=variables, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    (line,) = [line for line in done.stderr.splitlines() if "compiles" not in line]  # said of any slow start
    assert "hunter" not in line
    return line


def answers(rounds, subjects=40, seed=0, **fields):
    """In each round every subject answers one item. There is no feedback, whose effect would be learned."""
    random = np.random.default_rng(seed)
    abilities, events = random.normal(size=subjects), []
    for turn in range(rounds):
        for subject, item in enumerate(random.integers(len(DIFFICULTIES), size=subjects)):
            score = int(random.logistic() < 1.2 * (abilities[subject] - DIFFICULTIES[item]))
            event = {"subject": f"s{subject}", "item": f"q{item}", "score": score, "time": 1.7e9 + 20 * turn}
            events.append(event | {"feedback": False} | fields)
    return events


def with_ids(events):
    return [event | {"id": str(number)} for number, event in enumerate(events)]


def spell(subject, share_right, count=400, **fields):
    """One-off prompts at a steady rate of success, so that a change between two spells raises an alert."""
    scores = np.diff(np.floor(share_right * np.arange(count + 1)))
    return [{"subject": subject, "score": score, **fields} for score in scores.tolist()]


def collapse(subject, **fields):
    return spell(subject, 0.85, **fields) + spell(subject, 0.2, 200, **fields)


def by_subject(decisions):
    grouped = defaultdict(list)
    for decision in decisions:
        grouped[decision.subject].append(decision)
    return grouped


def assert_exact(service, reader, events):
    """Each response has had its one decision, in order, and the state is that of a single engine."""
    engine = Engine(service.bank)
    expected = by_subject(engine.respond_many(events))
    assert by_subject(service.decisions(len(events))) == expected
    for subject in expected:
        assert reader.client.subject(subject) == engine.subject(subject)
