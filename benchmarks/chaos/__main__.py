"""Faults on real Kafka, Redis and workers. Fails if anything is lost, counted twice or missing.

Usage: python -m benchmarks.chaos [--seed N] [--short] [--folder FOLDER]
"""

import argparse
import sys
import time
from bisect import bisect
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.chaos.audit import Audit, audit
from benchmarks.chaos.faults import Observations
from benchmarks.chaos.run import FULL, SHORT, run
from benchmarks.chaos.stack import Stack
from benchmarks.chaos.traffic import Ledger


def longest_silence(decided_at: list[list[float]], since: float, until: float) -> float:
    """Of any partition, in seconds. One that is under way at `until` counts to its end."""
    spans = (times[bisect(times, since) : bisect(times, until) + 1] for times in decided_at)
    return max(np.diff([since, *times]).max(initial=0) for times in spans)


def report(ledger: Ledger, seen: Observations, found: Audit) -> None:
    def listed(counts: Counter) -> str:
        return ", ".join(f"{name}: {count:,}" for name, count in counts.most_common())

    print(f"\n{ledger.routes.total():,} responses ({listed(ledger.routes)}), {len(ledger.poison):,} poison")
    print(f"{ledger.corrections.total():,} corrections, of which {len(ledger.pupils):,} were undone")
    print(f"{len(ledger.collapsed):,} collapses, {found.alerts:,} alerts")
    print(f"{found.repeated_decisions:,} decisions came more than once\n")
    for name, count in found.errors.items():
        print(f"{name:48}{count:>8,}")

    silences = defaultdict(list)
    for name, since, until in seen.recoveries:
        silences[name].append(longest_silence(found.decided_at, since, until))
    print(f"\n{'Seconds with no decision on a partition':42}{'times':>6}{'median':>8}{'longest':>9}")
    for name, seconds in sorted(silences.items()):
        print(f"{name:42}{len(seconds):>6}{median(seconds):>8.1f}{max(seconds):>9.1f}")

    without_store = seen.ready_without_store
    print(f"\n/readyz said ready with no store to write to: {without_store[True]} of {without_store.total()}")
    print(f"/readyz missed Kafka after at most {max(seen.seconds_to_miss_kafka):.1f} s")
    print(f"Statuses of requests to workers that said ready: {listed(seen.statuses_when_ready)}")
    print(f"Statuses in floods: {listed(seen.statuses_in_flood)}")
    sizes = ", ".join(f"{before:.0f} to {peak:.0f}" for before, peak in seen.megabytes_in_flood)
    print(f"The largest worker's MiB, before each flood and at its peak: {sizes}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--short", action="store_true", help="each kind of fault once, as in the tests")
    parser.add_argument("--folder", type=Path, help="a new one, in which to keep the data and the logs")
    options = parser.parse_args()
    with TemporaryDirectory() as name, Stack(options.folder or Path(name)) as stack:
        size = SHORT if options.short else FULL
        ledger, seen = run(
            stack, size, options.seed, lambda line: print(time.strftime("%X"), line, flush=True)
        )
        report(ledger, seen, found := audit(stack, ledger))
    sys.exit(any(found.errors.values()) or seen.ready_without_store[True] > 0)


if __name__ == "__main__":
    main()
