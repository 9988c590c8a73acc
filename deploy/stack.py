"""The real stack on this machine: Kafka, Redis, workers, Prometheus and Alertmanager."""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .processes import LOOPBACK, StartError, claim_port
from .programs import STACK, InstallError
from .services import alertmanager, kafka, prometheus, redis
from .worker import worker

RULES = Path(__file__).resolve().with_name("rules.yaml")


@dataclass(frozen=True)
class Stack:
    kafka: str
    redis: str
    prometheus: str
    alertmanager: str
    workers: dict[str, subprocess.Popen[bytes]]  # by URL


@contextmanager
def stack(
    folder: Path,
    worker_ports: Sequence[int],
    kafka_port: int = 0,
    redis_port: int = 0,
    prometheus_port: int = 0,
    alertmanager_port: int = 0,
) -> Iterator[Stack]:
    """Runs one worker for each of `worker_ports`. A port of 0 is any free one."""
    for port in (*worker_ports, kafka_port, redis_port, prometheus_port, alertmanager_port):
        claim_port(port)  # a clash shows now, and not after the slow starts
    with ExitStack() as servers:
        hosts = servers.enter_context(kafka(folder, kafka_port))
        url = servers.enter_context(redis(folder, redis_port))
        alerting = servers.enter_context(alertmanager(folder, alertmanager_port))
        settings = {"kafka": hosts, "redis": url, "alertmanager": alerting, "host": LOOPBACK}
        served = [servers.enter_context(worker(folder, settings, port)) for port in worker_ports]
        workers = {each.url: each.process for each in served}
        config, token = _with_rules(alerting), os.environ.get("OGIVE_TOKEN")
        scraper = servers.enter_context(
            prometheus(folder, [*workers], prometheus_port, config=config, token=token)
        )
        yield Stack(hosts, url, scraper, alerting, workers)


def _with_rules(alerting: str) -> dict[str, object]:
    """Prometheus's settings for Ogive's rules, whose alerts go to the Alertmanager at this URL."""
    receiver = {"static_configs": [{"targets": [alerting.removeprefix("http://")]}]}
    return {"rule_files": [str(RULES)], "alerting": {"alertmanagers": [receiver]}}


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--workers", type=int, default=2, help="how many")
    parser.add_argument("--data", type=Path, default=STACK / "data", help="the folder for data and logs")
    parser.add_argument("--port", type=int, default=8000, help="of the first worker; the others follow it")
    for name, port in (("kafka", 9092), ("redis", 6379), ("prometheus", 9090), ("alertmanager", 9093)):
        parser.add_argument(f"--{name}-port", type=int, default=port, help="0 picks a free one")
    options = parser.parse_args()
    if options.workers < 1:
        parser.error("--workers must be at least 1")
    return options


def _watch(servers: Stack, folder: Path) -> None:
    places = [("Kafka", servers.kafka), ("Redis", servers.redis), ("Prometheus", servers.prometheus)]
    places.append(("Alertmanager", servers.alertmanager))
    for name, place in [*places, *(("Worker", url) for url in servers.workers), ("Data, logs", str(folder))]:
        print(f"{name:<14}{place}")
    print(f"\nTry: ogive send FILE --kafka {servers.kafka}\nCtrl-C stops everything.", flush=True)
    while all(process.poll() is None for process in servers.workers.values()):
        time.sleep(0.5)
    sys.exit(f"error: a worker has stopped; its log is in {folder}")


def main() -> None:
    options = _options()
    ports = [options.port and options.port + index for index in range(options.workers)]
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    print("Starting. The very first start also compiles the kernels.", flush=True)
    try:
        others = options.kafka_port, options.redis_port, options.prometheus_port, options.alertmanager_port
        with stack(options.data, ports, *others) as up:
            _watch(up, options.data)
    except (InstallError, StartError) as fault:
        sys.exit(f"error: {fault}")
    except KeyboardInterrupt:
        print("Stopped.")


if __name__ == "__main__":
    main()
