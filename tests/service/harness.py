"""A service of a test's own, and the events to feed it."""

import csv
import io
import json
import os
import secrets
import signal
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import numpy as np
import urllib3
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families
from redis import Redis
from typer.testing import CliRunner

from deploy.worker import OGIVE, worker
from ogive.cli.main import app
from ogive.streams import Client, Engine, KafkaClient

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


class Worker:
    def __init__(self, served, order):
        self.url, self.process, self.log = served
        self.client, self._order = Client(self.url), order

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
        return {int(sample.labels["partition"]) for sample in self.samples("ogive_consumer_lag")}

    def responses_by_item(self, scale="default"):
        rows = csv.DictReader(io.StringIO(self.client.export_bank(scale).decode()))
        return {row["item"]: int(row["responses"]) for row in rows}


class Service(ExitStack):
    """Embedded, unless it is given Kafka and Redis. There it has topics, a group and a prefix of its own."""

    def __init__(self, folder, kafka=None, redis=None, **settings):
        super().__init__()
        self.folder, self.name, self.bank = folder, f"t{secrets.token_hex(4)}", folder / "bank.csv"
        self.bank.write_text(BANK)
        self.topics = {f"{topic}_topic": f"{self.name}.{topic}" for topic in TOPICS}
        self.settings, self.hosts = {"data": folder / "data", **settings}, kafka
        if kafka:
            own = {"group": self.name, "redis_prefix": self.name, "partitions": 4, "session_timeout": 3}
            self.settings = {"kafka": kafka, "redis": redis, **own, **self.topics, **self.settings}
            self.kafka = self.enter_context(KafkaClient(kafka, timeout=PATIENCE, **self.topics))
            self.redis = self.enter_context(Redis.from_url(redis))

    def start(self, fault=None, waits=True, **settings):
        order = self.folder / f"fault-{secrets.token_hex(4)}"
        if fault:
            order.write_text(fault)
        command = [sys.executable, str(Path(__file__).with_name("faulty.py")), str(order)]
        served = self.enter_context(
            worker(self.folder, self.settings | settings, command=command, waits=waits)
        )
        self.callback(served.process.send_signal, signal.SIGKILL)  # quicker, and also ends a frozen one
        return Worker(served, order)

    def start_two(self, **settings):
        first, second = self.start(**settings), self.start(**settings)
        until(lambda: len(first.partitions()) == len(second.partitions()) == 2)
        return first, second

    def send(self, events):
        """Through Kafka, with no ids added that would hide a response counted twice."""
        self.kafka.send_encoded((event["subject"], json.dumps(event).encode()) for event in events)

    def decisions(self, count):
        return list(islice(self.kafka.decisions(idle=PATIENCE), count))

    def counted(self):
        """The offsets that the workers have noted in Kafka, summed."""
        with KafkaAdminClient(bootstrap_servers=self.hosts) as admin:
            return sum(each.offset for each in admin.list_group_offsets(self.name)[self.name].values())

    def keys_in(self, kind):
        """Of all the records of a topic, repeats included."""
        topic = self.topics[f"{kind}_topic"]
        with KafkaConsumer(bootstrap_servers=self.hosts, auto_offset_reset="earliest") as consumer:
            places = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
            consumer.assign(places)
            return [record.key for record in islice(consumer, sum(consumer.end_offsets(places).values()))]

    def records(self, kind):
        return len(self.keys_in(kind))

    def lose(self, tables="*"):
        """Deletes the store's keys, at one moment."""
        self.redis.eval("redis.call('DEL', unpack(redis.call('KEYS', ARGV[1])))", 0, f"{self.name}:{tables}")

    def ogive(self, *arguments, **settings):
        """Runs a command in this process, with the service's settings."""
        variables = {
            f"OGIVE_{name.upper()}": str(value) for name, value in (self.settings | settings).items()
        }
        return CliRunner().invoke(app, list(map(str, arguments)), env=variables, catch_exceptions=False)

    def stored(self):
        """Every byte that the store holds."""
        if not self.hosts:
            return b"".join(file.read_bytes() for file in self.settings["data"].iterdir())
        tables = [self.redis.hgetall(key) for key in self.redis.scan_iter(f"{self.name}:*")]
        return b"".join(field + value for table in tables for field, value in table.items())


def refusal(service, **settings):
    settings = {"port": 0, **service.settings, **settings}
    variables = {f"OGIVE_{name.upper()}": str(value) for name, value in settings.items()}
    done = subprocess.run(
        [*OGIVE, "serve"], env=os.environ | variables, capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    (line,) = [line for line in done.stderr.splitlines() if not line.startswith("Starting.")]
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
