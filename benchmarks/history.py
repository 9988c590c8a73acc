"""What the history costs in Redis, and how fast and how well a service corrects and exports it.

Usage: python -m benchmarks.history [memory] [rescore] [export] [agreement] [--seed N]
"""

import argparse
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from redis import Redis
from uvloop import run

from ogive.streams import Client

from .load import Traffic, flood, in_parcels
from .service import Bench, Running
from .timing import PATIENCE, cost_of_command, print_heading, print_row

SCALE = "school"
MISKEYED = "item-0"
RESCORING = {"action": "rescore", "where": {"item": MISKEYED}, "scores": {0: 1, 1: 0}}


def school(traffic: Traffic, size: int, seed: int) -> pl.DataFrame:
    """Responses with a UUID, a time in milliseconds, an item, a skill and two tags."""
    random = np.random.default_rng(seed)
    ids = [str(uuid.UUID(bytes=random.bytes(16), version=4)) for _ in range(size)]
    device = pl.Series(random.choice(["device=phone", "device=tablet", "device=laptop"], size))
    language = pl.Series(random.choice([f"language={name}" for name in ("en", "es", "ko", "fr")], size))
    table = traffic.table(size, seed)
    return table.with_columns(id=pl.Series(ids), scale=pl.lit(SCALE), tags=pl.concat_list(device, language))


def miskeyed(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(
        score=pl.when(item=MISKEYED).then(1 - pl.col("score")).otherwise("score"),
    )


@contextmanager
def served(bench: Bench, traffic: Traffic, table: pl.DataFrame) -> Iterator[tuple[Running, Client]]:
    with bench.ogive(traffic, on_kafka=True) as server, Client(server.url, timeout=PATIENCE) as client:
        run(flood(bench.kafka, server.topics, in_parcels(table, 20_000)))
        wait_until_settled(client)
        yield server, client


def wait_until_settled(client: Client, scale: str = SCALE) -> None:
    while not client.scale(scale).settled:
        time.sleep(0.25)


def memory(bench: Bench) -> None:
    """Redis's own `MEMORY USAGE`, for 2,000 subjects with about 200 responses each."""
    traffic = Traffic(subjects=2000, has_bank=True)
    table = school(traffic, 400_000, bench.seed)
    print_heading("Tables", "Bytes a response")
    with served(bench, traffic, table), Redis.from_url(bench.redis) as store:
        for name, patterns in {
            "`history`": ["*:history"],
            "`history` and `subjects`, which has the unsealed responses": ["*:history", "*:subjects"],
            "All, with estimates and trajectories": ["*"],
        }.items():
            keys = [key for pattern in patterns for key in store.scan_iter(pattern)]
            print_row(name, f"{sum(store.memory_usage(key, samples=0) for key in keys) / len(table):.1f}")


def rescore(bench: Bench) -> None:
    """Rescoring an item that every subject answered, while another subject answers ten times a second."""
    print_heading("Subjects", "Responses", "Reply, s", "Settled, s", "Decision, median ms", "Longest ms")
    for subjects, each in (10_000, 10), (100_000, 10):
        traffic = Traffic(subjects=subjects, has_bank=True)
        table = school(traffic, subjects * each, bench.seed)
        row = pl.int_range(len(table))
        table = table.with_columns(
            subject=pl.format("subject-{}", row % subjects),
            item=pl.when(row < subjects).then(pl.lit(MISKEYED)).otherwise("item"),
        )
        with served(bench, traffic, table) as (server, client), deciding(server.url) as waits:
            started = time.perf_counter()
            changed = client.correct(RESCORING, SCALE).responses
            replied = time.perf_counter() - started
            wait_until_settled(client)
            settled = time.perf_counter() - started
        if changed is None or changed < subjects:
            raise RuntimeError(f"only {changed} responses were rescored")
        milliseconds = (f"{1000 * wait:,.0f}" for wait in (np.median(waits), max(waits)))
        print_row(f"{subjects:,}", f"{len(table):,}", f"{replied:.1f}", f"{settled:.1f}", *milliseconds)


@contextmanager
def deciding(url: str) -> Iterator[list[float]]:
    """Gives the seconds that each decision took. They have their own scale, so the other can settle."""
    waits: list[float] = []
    is_over = threading.Event()

    def answer() -> None:
        with Client(url, timeout=PATIENCE) as client:
            while not is_over.wait(0.1):
                started = time.perf_counter()
                client.send({"scale": "live", "subject": f"live-{len(waits) % 50}", "score": len(waits) % 2})
                waits.append(time.perf_counter() - started)

    thread = threading.Thread(target=answer)
    thread.start()
    try:
        yield waits
    finally:
        is_over.set()
        thread.join()


def export(bench: Bench) -> None:
    """The whole of `ogive export`, for subjects with about 200 responses each."""
    print_heading("Responses", "Wall s", "A second", "The command's MB")
    for size in 200_000, 1_000_000:
        traffic = Traffic(subjects=size // 200, has_bank=True)
        with served(bench, traffic, school(traffic, size, bench.seed)) as (server, _):
            folder = bench.new_folder()
            cost = cost_of_command(["export", "--url", server.url, "--out", "."], folder)
        if (rows := pl.scan_parquet(folder / "responses.parquet").select(pl.len()).collect().item()) != size:
            raise RuntimeError(f"{rows:,} of {size:,} responses were exported")
        print_row(f"{size:,}", f"{cost.wall:.1f}", f"{size / cost.wall:,.0f}", f"{cost.megabytes:,.0f}")


def agreement(bench: Bench) -> None:
    """300 subjects with about 60 responses each to 40 items, of which one was mis-keyed and then rescored."""
    print_heading("Items", "Compared with a clean history", "Largest difference in logits", "Same alerts")
    for name, has_bank in ("a bank", True), ("learned", False):
        traffic = Traffic(subjects=300, items=40, has_bank=has_bank)
        table = school(traffic, 18_000, bench.seed)
        with served(bench, traffic, table) as (_, client):
            clean = results_of(client)
        with served(bench, traffic, table) as (_, client):
            compared = {"a second clean one": results_of(client)}
        with served(bench, traffic, miskeyed(table)) as (_, client):
            compared["the mis-keyed one"] = results_of(client)
            client.correct(RESCORING, SCALE)
            wait_until_settled(client)
            compared["the corrected one"] = results_of(client)
        for history, (thetas, alerts) in compared.items():
            print_row(name, history, f"{np.abs(thetas - clean[0]).max():.3f}", str(alerts == clean[1]))


def results_of(client: Client) -> tuple[np.ndarray, set[tuple[str, str]]]:
    thetas = [client.subject(f"subject-{number}", SCALE).theta for number in range(300)]
    return np.array(thetas), {(alert.name, alert.kind) for alert in client.alerts(SCALE, status="firing")}


def main() -> None:
    parts = {part.__name__: part for part in (memory, rescore, export, agreement)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    with TemporaryDirectory() as folder, ExitStack() as servers:
        bench = Bench(Path(folder), options.seed, servers)
        for name in options.parts or parts:
            print(f"\n## {name}\n\n{parts[name].__doc__}\n", flush=True)
            parts[name](bench)


if __name__ == "__main__":
    main()
