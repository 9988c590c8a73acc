"""Streams ASSISTments 2009 through real Kafka and Redis with no bank, and checks what comes out.

Usage: python -m benchmarks.assist09 DATA_FOLDER [--workers N]
"""

import argparse
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import urllib3
from redis import Redis

from deploy.stack import Stack, stack
from deploy.worker import OGIVE
from ogive.state.loading import StoredPosterior
from ogive.state.subjects import names_of
from ogive.streams import KafkaClient

PATIENCE = 120  # seconds


def wait_for(is_done: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + PATIENCE
    while not is_done():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True


def scraped(servers: Stack, query: str) -> float | None:
    reply = urllib3.request("GET", f"{servers.prometheus}/api/v1/query", fields={"query": query}).json()
    return next((float(each["value"][1]) for each in reply["data"]["result"]), None)


def posteriors_in(redis: Redis) -> dict[str, int]:
    """For each subject, the responses that its stored posterior has seen."""
    return {
        names_of(field)[1]: StoredPosterior.from_bytes(value).sequence
        for key in redis.scan_iter("ogive:*:posteriors")
        for field, value in redis.hgetall(key).items()
    }


def check(servers: Stack, file: Path) -> bool:
    counts = Counter(pl.read_csv(file, infer_schema=False)["subject"])
    total, started = counts.total(), time.monotonic()
    subprocess.run([*OGIVE, "send", str(file), "--kafka", servers.kafka], check=True)
    print(f"`ogive send` took {time.monotonic() - started:.1f} s")

    with Redis.from_url(servers.redis) as redis, KafkaClient(servers.kafka) as kafka:
        wait_for(lambda: posteriors_in(redis) == counts)
        print(f"The last posterior was stored after {time.monotonic() - started:.1f} s")
        current = posteriors_in(redis).items() & counts.items()
        decided = Counter((each.subject, each.sequence) for each in kafka.decisions(idle=3))
    once = sum(decided[subject, number + 1] == 1 for subject in counts for number in range(counts[subject]))
    metrics = {
        "sum(ogive_responses_total)": total,
        "sum(ogive_decision_latency_seconds_count)": total,
        "sum(ogive_rejected_total)": 0,
        "sum(ogive_subjects)": len(counts),
        "sum(ogive_consumer_lag)": 0,
        "sum(ogive_stale_posteriors)": 0,
    }
    wait_for(lambda: all(scraped(servers, query) == expected for query, expected in metrics.items()))
    rows = [
        ("decisions", decided.total(), total),
        ("responses with exactly one decision", once, total),
        ("subjects with a current posterior in Redis", len(current), len(counts)),
        *((query, scraped(servers, query), expected) for query, expected in metrics.items()),
    ]

    print(f"\n{'':46}{'found':>9}{'expected':>10}")
    for name, found, expected in rows:
        print(f"{name:46}{'none' if found is None else f'{found:,.0f}':>9}{expected:>10,}")
    for query in ("max(ogive_ability_mean)", "sum(ogive_alerts_total)"):
        print(f"{query:46}{scraped(servers, query):>9.3g}")
    return all(found == expected for _, found, expected in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds assist09/")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    if not (file := options.data / "assist09" / "responses.csv.gz").exists():
        parser.error(f"there is no {file}")
    with TemporaryDirectory() as folder, stack(Path(folder), [0] * options.workers) as servers:
        if not check(servers, file):
            sys.exit("error: something found is not as expected")


if __name__ == "__main__":
    main()
