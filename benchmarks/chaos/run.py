"""Sends responses without a pause while one fault follows another."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.chaos.faults import Faults, Observations
from benchmarks.chaos.stack import Stack
from benchmarks.chaos.traffic import Ledger, Senders


class Size(NamedTuple):
    responses: int  # at least
    faults: int
    workers: int
    rate: int  # learners' responses a second
    session_timeout: float
    fault_seconds: float
    flood: int


FULL = Size(1_000_000, faults=50, workers=3, rate=500, session_timeout=10, fault_seconds=4, flood=128_000)
SHORT = Size(20_000, faults=10, workers=2, rate=400, session_timeout=3, fault_seconds=1, flood=4000)


def run(
    stack: Stack, size: Size, seed: int, tell: Callable[[str], object] = print
) -> tuple[Ledger, Observations]:
    """Leaves the stack running, for the audit."""
    stack.start(size.workers, size.session_timeout)
    with Senders(stack, seed) as senders:
        senders.start(size.rate)
        stack.wait_until_caught_up()
        faults = Faults(stack, senders, seed, seconds=size.fault_seconds, flood=size.flood)
        for number, fault in enumerate(faults.schedule(size.faults), 1):
            tell(f"{number:3} {fault.__name__}, after {senders.ledger.routes.total():,} responses")
            faults.strike(fault)
        senders.send(max(size.responses - senders.ledger.routes.total(), 0))
        senders.finish()
    return senders.ledger, faults.seen
