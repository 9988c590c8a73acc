"""Times every feature through each of its interfaces, beside its peer, and prints Markdown tables.

Each case runs on one thread at a small size, a large one and ten times that. For a command or a service, MB
is the peak of its processes; for a Python call, what the call adds. The last columns use the largest size.
"""

import argparse
import multiprocessing
import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

PARTS = "kafka", "latency", "http", "python", "replay", "files", "reads", "start"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument(
        "--quick", action="store_true", help="the small sizes only, to see that each case runs"
    )
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="only cases with this in their job or door"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pybkt", metavar="PYTHON", help="a Python that has pyBKT, to time that peer too")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    return options


def main() -> None:
    options, failures = parse(), list[str]()
    for library in "OMP_NUM", "OPENBLAS_NUM", "RAYON_NUM", "NUMBA_NUM", "POLARS_MAX":
        os.environ[f"{library}_THREADS"] = "1"  # which each reads as it is imported
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    multiprocessing.set_forkserver_preload(["benchmarks.jobs"])

    from . import jobs, service, stored
    from .timing import print_costs

    cases = {
        "kafka": service.through_kafka,
        "http": service.http,
        "python": service.python,
        "replay": service.replay,
        "files": jobs.files,
    }
    parts = cases | {"latency": service.latency, "reads": stored.reads, "start": stored.start}
    with TemporaryDirectory() as folder, ExitStack() as servers:
        bench = service.Bench(Path(folder), options.seed, servers, options.pybkt)
        for name in options.parts or PARTS:
            print(f"## {name}\n\n{parts[name].__doc__}\n", flush=True)
            started = time.monotonic()
            if name in cases:
                chosen = (each for each in cases[name](bench) if each.matches(options.only))
                print_costs(chosen, failures, quick=options.quick)
            else:
                parts[name](bench, failures, quick=options.quick)
            print(f"\nThis took {time.monotonic() - started:.0f} s.\n", flush=True)
    if failures:
        sys.exit(f"error: these failed: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
