"""Throughput and latency through real Kafka and Redis, beside the textbook Faust agent.

Usage: python -m benchmarks.service [--events N]
"""

import argparse
import secrets
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from kafka.admin import KafkaAdminClient, NewTopic
from uvloop import run

from benchmarks.load import PARTITIONS, Traffic, drain_rate, latencies, preload, simulated_bank
from deploy.processes import running
from deploy.services import kafka, redis
from deploy.worker import worker
from ogive.streams.files import write_bank

SUBJECTS = 10_000

Start = Callable[[str, str], AbstractContextManager[object]]


def measure(hosts: str, start: Start, traffic: Traffic, events: int) -> tuple[float, np.ndarray, np.ndarray]:
    """Events a second on a backlog, then latencies at 100 events a second and at half of that capacity."""
    topics = source, target = f"in-{secrets.token_hex(4)}", f"out-{secrets.token_hex(4)}"
    with closing(KafkaAdminClient(bootstrap_servers=hosts)) as admin:
        admin.create_topics([NewTopic(name, PARTITIONS, 1) for name in topics])
    run(preload(hosts, source, traffic, events))
    with start(source, target):
        rate = run(drain_rate(hosts, target, events))
        return (
            rate,
            run(latencies(hosts, topics, traffic, 100, 12)),
            run(latencies(hosts, topics, traffic, rate / 2, 6)),
        )


def compare(folder: Path, hosts: str, redis_url: str, events: int) -> None:
    bank = simulated_bank(1000)
    write_bank(bank, folder / "bank.csv")

    def textbook(source: str, target: str) -> AbstractContextManager[object]:
        command, log = (
            [sys.executable, "-m", "benchmarks.textbook", hosts, redis_url, source, target],
            folder / "agent.log",
        )
        return running(command, log, lambda: b"Worker ready" in log.read_bytes())

    def ogive(**more: object) -> Start:
        def start(source: str, target: str) -> AbstractContextManager[object]:
            names = {
                "responses_topic": source,
                "decisions_topic": target,
                "group": source,
                "redis_prefix": source,
            }
            return worker(folder, {"kafka": hosts, "redis": redis_url, **names, **more})

        return start

    baseline = None
    print(f"{'':40}{'events/s':>10}{'ratio':>7}{'median ms at 100/s':>20}{'p99 ms at half':>16}")
    for name, start, skills, count in (
        ("textbook Faust agent", textbook, 0, 60_000),
        ("Ogive, a bank of 1,000 items", ogive(bank=folder / "bank.csv"), 0, events),
        ("Ogive, no bank, 20 skills", ogive(), 20, events),
    ):
        rate, quiet, busy = measure(hosts, start, Traffic(bank, SUBJECTS, skills, seed=1), count)
        baseline = baseline or rate
        median, p99 = 1000 * np.median(quiet), 1000 * np.quantile(busy, 0.99)
        print(f"{name:40}{rate:>10,.0f}{rate / baseline:>7.1f}{median:>20.2f}{p99:>16.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--events", type=int, default=2_000_000, help="in Ogive's backlog; a multiple of 20,000"
    )
    events = parser.parse_args().events
    with TemporaryDirectory() as name, kafka(Path(name)) as hosts, redis(Path(name)) as redis_url:
        compare(Path(name), hosts, redis_url, events)


if __name__ == "__main__":
    main()
