"""The cases of `python -m benchmarks` that measure live: every kind of event, through every door."""

import gc
import json
import secrets
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
import urllib3
from kafka.admin import KafkaAdminClient, NewTopic
from redis import Redis
from uvloop import run

from deploy.processes import running
from deploy.services import kafka, redis
from deploy.worker import worker
from ogive.streams import Client, Engine, Response
from ogive.streams.files import write_bank

from .load import PARTITIONS, PLAIN, TRAFFIC, Traffic, flood, in_parcels, latencies
from .timing import (
    PATIENCE,
    Case,
    Cost,
    calls,
    cost_of_command,
    cost_to_server,
    each_size,
    going_on,
    print_heading,
    print_row,
)

SMALL, ARRAY = 200, 1000
TEXTBOOK = "textbook Faust agent"
_WATCHED = [f"subject-{number}" for number in range(50)]


class Running(NamedTuple):
    pid: int
    topics: tuple[str, str]
    url: str = ""


class Bench:
    """What all cases share: the seed, a folder, and Kafka and Redis from when one first asks for them."""

    def __init__(self, folder: Path, seed: int, servers: ExitStack, pybkt: str | None = None) -> None:
        self.folder, self.seed, self.pybkt, self._servers = folder, seed, pybkt, servers

    @cached_property
    def kafka(self) -> str:
        return str(self._servers.enter_context(kafka(self.folder)))

    @cached_property
    def redis(self) -> str:
        return str(self._servers.enter_context(redis(self.folder)))

    def new_folder(self) -> Path:
        (folder := self.folder / secrets.token_hex(4)).mkdir()
        return folder

    def bank_file(self, traffic: Traffic) -> Path:
        write_bank(traffic.bank(self.seed), file := self.new_folder() / "bank.csv")
        return file

    @contextmanager
    def topics(self) -> Iterator[tuple[str, str]]:
        names = f"in-{secrets.token_hex(4)}", f"out-{secrets.token_hex(4)}"
        with closing(KafkaAdminClient(bootstrap_servers=self.kafka)) as admin:
            admin.create_topics([NewTopic(name, PARTITIONS, 1) for name in names])
        try:
            yield names
        finally:
            with Redis.from_url(self.redis) as store:
                store.flushall()

    @contextmanager
    def ogive(self, traffic: Traffic, *, on_kafka: bool, data: Path | None = None) -> Iterator[Running]:
        """A worker with default settings that also watches 50 subjects, and is scraped every second."""
        with ExitStack() as stack:
            settings: dict[str, object] = {"defaults__watch": json.dumps(_WATCHED)}
            settings |= {"bank": self.bank_file(traffic)} if traffic.has_bank else {}
            topics = source, target = stack.enter_context(self.topics()) if on_kafka else ("", "")
            if on_kafka:
                settings |= {"kafka": self.kafka, "redis": self.redis, "group": source}
                settings |= {"responses_topic": source, "decisions_topic": target}
            served = stack.enter_context(worker(data or self.new_folder(), settings))
            stack.enter_context(_scraping(served.url))
            yield Running(served.process.pid, topics, served.url)

    @contextmanager
    def textbook(self) -> Iterator[Running]:
        log = self.new_folder() / "agent.log"
        with self.topics() as topics:
            command = [sys.executable, "-m", "benchmarks.textbook", self.kafka, self.redis, *topics]
            with running(command, log, lambda: b"Worker ready" in log.read_bytes()) as process:
                yield Running(process.pid, topics)


@contextmanager
def _scraping(url: str) -> Iterator[None]:
    def scrape() -> None:
        while not is_over.wait(1):
            urllib3.request("GET", f"{url}/metrics", timeout=PATIENCE)

    is_over = threading.Event()
    (scraper := threading.Thread(target=scrape, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        scraper.join()


def responses_in(table: pl.DataFrame) -> list[Response]:
    return msgspec.json.Decoder(Response).decode_lines(table.write_ndjson())


def _respond_many(traffic: Traffic, seed: int, size: int) -> Callable[[], object]:
    engine = Engine(traffic.bank(seed) if traffic.has_bank else None)
    responses = responses_in(traffic.table(size, seed))
    gc.freeze()  # the input is not the engine's garbage
    return lambda: [len(engine.respond_many(responses[at : at + 10_000])) for at in range(0, size, 10_000)]


def python(bench: Bench) -> Iterator[Case]:
    """Events through `Engine.respond_many`, 10,000 a call."""
    for name, traffic in TRAFFIC.items():
        yield Case(
            name,
            "Python",
            (SMALL, 20_000),
            partial(calls, partial(_respond_many, traffic, bench.seed), SMALL),
        )


def replay(bench: Bench) -> Iterator[Case]:
    """Events through the whole of `ogive replay`, from a CSV file to the report."""

    def cost_at(traffic: Traffic, size: int) -> Cost:
        traffic.table(size, bench.seed).write_csv(bench.folder / "log.csv")
        bank = ["--bank", bench.bank_file(traffic)] if traffic.has_bank else []
        return cost_of_command(["replay", "log.csv", *bank, "--out", "replayed"], bench.folder)

    for name, traffic in TRAFFIC.items():
        yield Case(name, "command", (SMALL, 20_000), each_size(partial(cost_at, traffic)))


Load = Callable[[Bench, Running, pl.DataFrame], Cost]


@contextmanager
def _loading(bench: Bench, traffic: Traffic, start: Callable, load: Load) -> Iterator[Callable[[int], Cost]]:
    with start() as server:
        yield lambda size: load(bench, server, traffic.table(size, bench.seed))


def _served(bench: Bench, name: str, door: str, large: int, load: Load, *, on_kafka: bool) -> Case:
    start = partial(bench.ogive, TRAFFIC[name], on_kafka=on_kafka)
    return Case(name, door, (SMALL, large), partial(_loading, bench, TRAFFIC[name], start, load))


def _produced(bench: Bench, server: Running, table: pl.DataFrame) -> Cost:
    parcels = in_parcels(table, 20_000)
    return cost_to_server(server.pid, lambda: run(flood(bench.kafka, server.topics, parcels)))


def _posted_in_arrays(_: Bench, server: Running, table: pl.DataFrame) -> Cost:
    arrays = [part.write_ndjson().encode().splitlines() for part in table.iter_slices(ARRAY)]
    with Client(server.url) as client:
        return cost_to_server(server.pid, lambda: [len(client.send_encoded(each)) for each in arrays])


def _posted_singly(_: Bench, server: Running, table: pl.DataFrame) -> Cost:
    responses = responses_in(table)
    with Client(server.url) as client:
        return cost_to_server(server.pid, lambda: list(map(client.send, responses)))


def _sent(bench: Bench, server: Running, table: pl.DataFrame) -> Cost:
    table.drop("id").write_csv(bench.folder / "log.csv")
    (bench.folder / "send.toml").write_text(
        f"kafka = '{bench.kafka}'\nresponses_topic = '{server.topics[0]}'"
        if server.topics[0]
        else f"url = '{server.url}'"
    )
    return cost_of_command(["send", "log.csv", "--config", "send.toml"], bench.folder)


def through_kafka(bench: Bench) -> Iterator[Case]:
    """Events through Kafka and Redis, from the first being sent until the last has its decision."""
    baseline = partial(_loading, bench, TRAFFIC[PLAIN], bench.textbook, _produced)
    yield Case("", "Kafka", (SMALL, 10_000), baseline, TEXTBOOK)
    for name in TRAFFIC:
        yield _served(bench, name, "Kafka", 80_000 if name == PLAIN else 30_000, _produced, on_kafka=True)


def http(bench: Bench) -> Iterator[Case]:
    """Events over HTTP from one client, singly or in arrays of 1,000. `send` shows the command's own cost."""
    for name in TRAFFIC:
        yield _served(bench, name, "arrays, embedded", 5000, _posted_in_arrays, on_kafka=False)
    yield _served(bench, PLAIN, "arrays, on Kafka", 10_000, _posted_in_arrays, on_kafka=True)
    for store, on_kafka in ("embedded", False), ("on Kafka", True):
        yield _served(bench, PLAIN, f"singly, {store}", 250, _posted_singly, on_kafka=on_kafka)
        yield _served(bench, PLAIN, f"`send`, {store}", 10_000, _sent, on_kafka=on_kafka)


def latency(bench: Bench, failures: list[str], *, quick: bool) -> None:
    """Through Kafka and Redis, from when an event is due to be sent until its decision has been read."""
    print_heading("Service", "Events a second", "Median ms", "p99 ms")
    traffic, seconds = TRAFFIC[PLAIN], 1 if quick else 5
    for name, start, rates in (
        (TEXTBOOK, bench.textbook, [100, 500]),
        ("Ogive", partial(bench.ogive, traffic, on_kafka=True), [100, 5000, 30_000]),
    ):
        with going_on(failures, name), start() as server:
            for rate in rates[:1] if quick else rates:
                waits = run(
                    latencies(bench.kafka, server.topics, traffic.table(rate * seconds, bench.seed), seconds)
                )
                print_row(name, f"{rate:,}", *(f"{1000 * np.quantile(waits, q):,.1f}" for q in (0.5, 0.99)))
