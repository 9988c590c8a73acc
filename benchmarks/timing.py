"""What a piece of work costs, and the table in which `python -m benchmarks` shows that. It needs Linux."""

import multiprocessing
import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import psutil

from deploy.worker import OGIVE

PATIENCE = 90  # seconds for one measurement
_SLOW, _SLOW_PEER = 5.0, 1.0  # seconds, past which ten times the size is not tried


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float


Meter = AbstractContextManager[Callable[[int], Cost]]  # inside, gives the cost at any size


@dataclass
class Case:
    """A peer comes before the cases of its job and door. One without a job stands beside all jobs."""

    job: str
    door: str
    sizes: tuple[int, int]  # small and large
    meter: Callable[[], Meter]
    peer: str = ""

    def matches(self, text: str) -> bool:
        return not self.job or text in f"{self.job} {self.door}"


def _megabytes(pid: int, field: str = "VmHWM") -> float:
    with suppress(OSError):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        return next((int(line.split()[1]) / 1024 for line in lines if line.startswith(field)), 0.0)
    return 0.0


def cost_to_server(pid: int, work: Callable[[], object]) -> Cost:
    """Its side processes count in memory, but not in CPU: they take whatever time the machine has left."""
    server = psutil.Process(pid)
    before, started = sum(server.cpu_times()[:2]), time.perf_counter()
    work()
    wall, family = time.perf_counter() - started, [server, *server.children(recursive=True)]
    return Cost(sum(server.cpu_times()[:2]) - before, wall, sum(_megabytes(each.pid) for each in family))


def cost_of_command(arguments: Sequence[object], folder: Path, exits: Sequence[int] = (0,)) -> Cost:
    started, peak = time.perf_counter(), 0.0
    with (
        TemporaryFile() as output,
        subprocess.Popen([*OGIVE, *map(str, arguments)], cwd=folder, stdout=output, stderr=output) as process,
    ):
        # The peak that `wait4` reports would include this process's own, from before the fork.
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = max(peak, _megabytes(process.pid))
            time.sleep(0.01)
            if time.perf_counter() - started > PATIENCE:
                process.kill()
        if (status := os.waitstatus_to_exitcode(ended[1])) not in exits:
            output.seek(0)
            raise RuntimeError(f"exit status {status}: {output.read().decode()[-500:]}")
    return Cost(ended[2].ru_utime + ended[2].ru_stime, time.perf_counter() - started, peak)


def each_size(cost_at: Callable[[int], Cost]) -> Callable[[], Meter]:
    return lambda: nullcontext(cost_at)


def _cost_of_call(prepare: Callable[[int], Callable[[], object]], size: int) -> Cost:
    call, pid = prepare(size), os.getpid()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, cpu, started = _megabytes(pid, "VmRSS"), time.process_time(), time.perf_counter()
    call()
    return Cost(time.process_time() - cpu, time.perf_counter() - started, _megabytes(pid) - before)


@contextmanager
def calls(prepare: Callable[[int], Callable[[], object]], warm_up: int) -> Iterator[Callable[[int], Cost]]:
    """Times the call that `prepare` makes for a size, in a new process. Memory is what the call adds."""
    with multiprocessing.get_context("forkserver").Pool(1) as child:

        def cost_at(size: int) -> Cost:
            return child.apply_async(_cost_of_call, (prepare, size)).get(PATIENCE)

        cost_at(warm_up)
        yield cost_at


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_heading(*names: str, texts: int = 1) -> None:
    print_row(*names)
    print(f"|{'---|' * texts}{'--:|' * (len(names) - texts)}")


@contextmanager
def going_on(failures: list[str], *label: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failures.append(", ".join(label))
        print_row(*label, f"failed: {type(error).__name__}")
        traceback.print_exc(limit=-3, file=sys.stderr)


def print_costs(cases: Iterable[Case], failures: list[str], *, quick: bool) -> None:
    """A row for each case, as soon as it is measured."""
    costs = "CPU s", "Wall s", "MB"
    sizes = "Small", "Wall s", "Large", *costs, f"×10: {costs[0]}", *costs[1:]
    print_heading("Job", "Through", *sizes, "CPU growth", "CPU µs each", "A second", "Peer ratio", texts=2)
    peers: dict[tuple[str, str], dict[int, Cost]] = {}
    for case in cases:
        label = case.job, case.peer or case.door
        with going_on(failures, *label):
            found = _measure(case, quick)
            peer = peers.get((case.job, case.door)) or peers.get(("", case.door))
            print_row(*label, *_cells(case, found), "" if case.peer or not peer else _ratio(found, peer))
            if case.peer:
                peers[case.job, case.door] = found


def _measure(case: Case, quick: bool) -> dict[int, Cost]:
    (small, large), found = case.sizes, {}
    with case.meter() as cost_at:
        for size in [small] if quick else [small, large]:
            found[size] = cost_at(size)
        if not quick and found[large].wall < (_SLOW_PEER if case.peer else _SLOW):
            found[10 * large] = cost_at(10 * large)
    return found


def _cells(case: Case, found: dict[int, Cost]) -> list[str]:
    def spent(size: int) -> list[str]:
        cost = found.get(size)
        return [f"{cost.cpu:.2f}", f"{cost.wall:.2f}", f"{cost.megabytes:,.0f}"] if cost else [""] * 3

    (small, large), most = case.sizes, max(found)
    return [
        *(f"{small:,}", f"{found[small].wall:.3f}", f"{large:,}", *spent(large), *spent(10 * large)),
        f"{found[most].cpu / max(found[large].cpu, 1e-3):.1f}" if most > large else "",
        f"{1e6 * found[most].cpu / most:,.1f}",
        f"{most / found[most].wall:,.0f}",
    ]


def _ratio(ours: dict[int, Cost], peer: dict[int, Cost]) -> str:
    """Of speeds in wall time, at the peer's largest size; or at each one's largest, if their sizes differ."""
    theirs = max(peer)
    own = theirs if theirs in ours else max(ours)
    return f"{(own / ours[own].wall) / (theirs / peer[theirs].wall):,.1f}"
