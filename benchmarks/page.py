"""The service's page on a large scale: `python -m benchmarks.page [SUBJECTS]`."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import urllib3

from deploy.worker import worker
from ogive.streams import Client, Response


def milliseconds(call: Callable[[], object], times: int = 1) -> float:
    """The median."""
    took = []
    for _ in range(times):
        started = time.perf_counter()
        call()
        took.append(time.perf_counter() - started)
    return 1000 * float(np.median(took))


def main(subjects: int) -> None:
    random = np.random.default_rng(0)
    with TemporaryDirectory() as folder, worker(Path(folder), {}) as served, Client(served.url) as client:
        scores, items = random.random(subjects).tolist(), random.integers(500, size=subjects)
        client.send_many(Response(f"learner-{n}", scores[n], f"q{items[n]}") for n in range(subjects))

        def show(query: str) -> None:
            assert b"learner-" in urllib3.request("GET", f"{served.url}/?scale=default&{query}").data

        print(f"{subjects:,} subjects, in wall time")
        print(f"first reading: {milliseconds(client.subjects):,.0f} ms")
        print(f"a page: {milliseconds(lambda: show('page=500'), 15):.0f} ms")
        print(f"a search: {milliseconds(lambda: show('search=R-12'), 15):.0f} ms")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
