"""Reads subjects' histories from the store, one at a time or those of a whole scale in steps."""

from collections.abc import AsyncIterator, Iterable

from ogive.engine.history.ledger import merges_in
from ogive.state.history.subject_history import SubjectHistory
from ogive.state.loading import load_histories
from ogive.state.scale.log import ScaleLog
from ogive.state.stores import Table
from ogive.state.subjects import history_in, subject_field
from ogive.streams.worker.worker import Worker

_SUBJECTS_AT_ONCE = 1000
_ENTRIES_AT_ONCE = 50_000


async def read_histories(worker: Worker, scale: str, subjects: Iterable[str]) -> list[SubjectHistory]:
    """Of those that are stored."""
    histories = []
    for subject in subjects:
        partition = worker.transport.partition_of(subject)
        field = subject_field(scale, subject)
        (value,) = await worker.store.get(partition, Table.SUBJECTS, [field])
        if value:
            histories += await load_histories(worker.store, partition, {field: value})
    return histories


async def scan_subjects(worker: Worker, scale: str) -> AsyncIterator[tuple[int, dict[bytes, bytes]]]:
    """The stored value of each subject once, in steps, with their partition."""
    for partition in range(worker.transport.partitions):
        seen: set[int] = set()
        async for step in worker.store.scan(
            partition, Table.SUBJECTS, _SUBJECTS_AT_ONCE, subject_field(scale, "")
        ):
            yield partition, {field: value for field, value in step.items() if hash(field) not in seen}
            seen.update(map(hash, step))


async def scan_histories(worker: Worker, scale: str) -> AsyncIterator[tuple[int, list[SubjectHistory]]]:
    """In steps of a bounded count of entries, unless one history alone has more."""
    async for partition, values in scan_subjects(worker, scale):
        step: dict[bytes, bytes] = {}
        entries = 0
        for field, value in values.items():
            step[field] = value
            entries += history_in(field, value).size
            if entries >= _ENTRIES_AT_ONCE:
                yield partition, await load_histories(worker.store, partition, step)
                step = {}
                entries = 0
        if step:
            yield partition, await load_histories(worker.store, partition, step)


async def scan_for_corrections(
    worker: Worker, scale: str, log: ScaleLog
) -> AsyncIterator[list[SubjectHistory]]:
    """In steps that can each be corrected alone. So all subjects that a merge names come in the last."""
    merged = {subject_field(scale, name) for merge in merges_in(log) for name in merge}
    held = []
    async for _, histories in scan_histories(worker, scale):
        held += [history for history in histories if history.subject_field in merged]
        yield [history for history in histories if history.subject_field not in merged]
    if held:
        yield held
