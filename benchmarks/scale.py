"""Memory and CPU per response as subjects and workers grow, on one Redis and on a Redis Cluster.

Usage: python -m benchmarks.scale [subjects] [workers] [cluster]
"""

import argparse
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import psutil
from confluent_kafka import Producer
from msgspec.json import encode
from redis import Redis, RedisCluster
from scipy.special import expit

from benchmarks.load import PARTITIONS, simulated_bank
from deploy.processes import START_SECONDS, Address, answers_ok, wait_until
from deploy.services import create_topics, kafka, redis, redis_cluster
from deploy.worker import worker
from ogive.streams.files import write_bank

RESPONSES = 600_000  # that are timed, once every subject has given one
BANK = simulated_bank(1000)


class Case(NamedTuple):
    subjects: int
    workers: int = 1
    primaries: int = 1


CASES = {
    "subjects": [Case(100_000), Case(1_000_000)],
    "workers": [Case(20_000, workers) for workers in (1, 2, 4)],
    "cluster": [Case(100_000, primaries=3)],
}
COLUMNS = ("subjects", "workers", "Redis nodes", "responses/s", "worker µs", "Redis µs")
COLUMNS += ("worker MiB", "Redis MiB", "B/subject", "B/response", "B/posterior")


def responses(who: np.ndarray, abilities: np.ndarray, first_id: int) -> Iterator[tuple[str, bytes]]:
    random = np.random.default_rng(first_id)
    what = random.integers(len(BANK), size=len(who))
    right = random.random(len(who)) < expit(BANK.a[what] * (abilities[who] - BANK.b[what]))
    rows = zip(who.tolist(), what.tolist(), right.astype(int).tolist(), strict=True)
    for number, (subject, item, score) in enumerate(rows, first_id):
        name = f"subject-{subject}"
        yield name, encode({"subject": name, "item": BANK.items[item], "score": score, "id": str(number)})


class Trial(ExitStack):
    """Workers with default settings, on a topic and a Redis of their own."""

    def start(self, folder: Path, hosts: str, case: Case) -> None:
        self.name, self.sent = secrets.token_hex(4), 0
        self.nodes = self._start_redis(folder / self.name, case.primaries)
        client = RedisCluster if case.primaries > 1 else Redis
        self.store = self.enter_context(client.from_url(self.nodes[0], socket_timeout=START_SECONDS))
        create_topics(hosts, {self.name: PARTITIONS})
        write_bank(BANK, bank := folder / "bank.csv")
        settings = {"kafka": hosts, "redis": self.nodes[0], "bank": bank}
        settings |= {"responses_topic": self.name, "group": self.name}
        self.workers = [self.enter_context(worker(folder, settings)) for _ in range(case.workers)]
        ports = [int(each.url.rpartition(":")[2]) for each in self.workers]
        wait_until(lambda: all(answers_ok(port, "/readyz") for port in ports), "the workers are not ready")
        options = {"partitioner": "murmur2_random", "queue.buffering.max.messages": 0, "batch.size": 16_384}
        self._producer = Producer({"bootstrap.servers": str(hosts), "log_level": 0, **options})

    def take(self, who: np.ndarray, abilities: np.ndarray) -> float:
        """Sends these subjects' responses as a backlog. Returns the seconds until all are in the store."""
        records, started = list(responses(who, abilities, self.sent)), time.perf_counter()
        for key, value in records:
            self._producer.produce(self.name, value, key)
        self._producer.flush()
        self.sent += len(records)
        while sum(int(self.store.hget(key, "offset")) for key in self._keys("progress")) < self.sent:
            if any(each.process.poll() is not None for each in self.workers):
                raise RuntimeError("a worker has ended")
            time.sleep(0.05)
        return time.perf_counter() - started

    def entries(self, table: str) -> int:
        return sum(map(self.store.hlen, self._keys(table)))

    def bytes_in(self, *tables: str) -> int:
        keys = [key for table in tables for key in self._keys(table)]
        return sum(self.store.memory_usage(key, samples=0) or 0 for key in keys)

    def redis_bytes(self) -> int:
        nodes = (Redis.from_url(node, socket_timeout=START_SECONDS) for node in self.nodes)
        return sum(node.info("memory")["used_memory"] for node in nodes)

    def _keys(self, table: str) -> list[str]:
        return [f"ogive:{{{partition}}}:{table}" for partition in range(PARTITIONS)]

    def _start_redis(self, folder: Path, primaries: int) -> list[Address]:
        if primaries > 1:
            return self.enter_context(redis_cluster(folder, primaries))
        return [self.enter_context(redis(folder))]


def cpu_since_now(processes: Sequence[psutil.Process]) -> Callable[[], float]:
    def total() -> float:
        return sum(sum(each.cpu_times()[:2]) for each in processes)

    before = total()
    return lambda: total() - before


def peak_mebibytes(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def measure(folder: Path, hosts: str, case: Case) -> list[float]:
    random = np.random.default_rng(1)
    abilities = random.normal(size=case.subjects)
    with Trial() as trial:
        trial.start(folder, hosts, case)
        trial.take(np.arange(case.subjects), abilities)
        first_bytes = trial.bytes_in("subjects", "pages")
        workers, nodes = (
            [psutil.Process(x.process.pid) for x in each] for each in (trial.workers, trial.nodes)
        )
        clocks = cpu_since_now(workers), cpu_since_now(nodes)
        seconds = trial.take(random.integers(case.subjects, size=RESPONSES), abilities)
        return [
            trial.entries("subjects"),
            case.workers,
            case.primaries,
            RESPONSES / seconds,
            *(1e6 * clock() / RESPONSES for clock in clocks),
            max(map(peak_mebibytes, workers)),
            trial.redis_bytes() / 2**20,
            first_bytes / case.subjects,
            (trial.bytes_in("subjects", "pages") - first_bytes) / RESPONSES,
            trial.bytes_in("posteriors") / max(trial.entries("posteriors"), 1),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[[], *CASES], help="all of them by default")
    parts = parser.parse_args().parts or CASES
    print("".join(f"{name:>13}" for name in COLUMNS))
    with TemporaryDirectory() as name, kafka(Path(name)) as hosts:
        for case in (case for part in parts for case in CASES[part]):
            print("".join(f"{figure:>13,.0f}" for figure in measure(Path(name), hosts, case)), flush=True)


if __name__ == "__main__":
    main()
