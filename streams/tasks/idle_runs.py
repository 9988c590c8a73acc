"""Ends runs of repeated items that have gone quiet, so that the last run of a job is tested too."""

import time

import msgspec

from ogive.state.stores import Table
from ogive.state.subjects import names_of
from ogive.streams.worker.messages import Command, OpenRun
from ogive.streams.worker.worker import Worker

_LONGEST_REST = 30.0
_RUNS_PER_ROUND = 1000


async def close_idle_runs(worker: Worker) -> float:
    """One round. Returns the seconds to rest before the next."""
    idle_seconds, records = worker.settings.run_idle_seconds, []
    for number in list(worker.partitions):
        for field, value in (await worker.store.read_all(number, Table.OPEN_RUNS)).items():
            run = msgspec.msgpack.decode(value, type=OpenRun)
            if time.time() - run.last_heard > idle_seconds:
                command = Command("close", *names_of(field), sequence=run.sequence)
                records.append((command.subject, msgspec.json.encode(command)))
    if records:
        await worker.router.ask(records[:_RUNS_PER_ROUND], is_command=True)
    return min(idle_seconds / 4, _LONGEST_REST)
