"""Erases ranked subjects once more after a rebuild.

Partitions are read again at their own pace, so the games of one can bring back the name of an opponent
whose erasure another has already passed.
"""

import msgspec

from ogive.state.stores import Table
from ogive.state.subjects import names_of
from ogive.streams.queries.queries import Queries
from ogive.streams.worker.messages import Command
from ogive.streams.worker.worker import Worker

from .expiry import redact_alerts

_REST_SECONDS = 3.0


async def repeat_erasures(worker: Worker, queries: Queries) -> float:
    """One round. Returns the seconds to rest before the next."""
    for number in [] if worker.unfit else list(worker.partitions):
        for field in await worker.store.read_all(number, Table.ERASURES):
            await queries.merged()
            if worker.unfit:
                return _REST_SECONDS
            if await worker.store.get(number, Table.SUBJECTS, [field]) == [None]:  # it has not come back
                scale, subject = names_of(field)
                command = msgspec.json.encode(Command("erase", scale, subject, is_contender=True))
                await worker.router.ask([(subject, command)], is_command=True)
                await queries.merged()
                await redact_alerts(worker, scale, [subject])
            await worker.store.drop(number, Table.ERASURES, [field])
    return _REST_SECONDS
