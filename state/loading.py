"""Reads subjects, their histories and their posteriors back from a store."""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ogive.models.dynamics.trajectory import Posterior, SmoothedPoint

from .format import StoreError
from .history.subject_history import SubjectHistory
from .stores import Store, Table
from .subject.packing import ALL_LISTS, StoredSubject
from .subjects import Subjects, history_in

_POSTERIOR_HEAD = struct.Struct("<qf")


class StoredPosterior(NamedTuple):
    sequence: int  # the responses that it has seen
    posterior: Posterior

    def to_bytes(self) -> bytes:
        return _POSTERIOR_HEAD.pack(self.sequence, self.posterior.pace) + self.posterior.points.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> "StoredPosterior":
        sequence, pace = _POSTERIOR_HEAD.unpack_from(data)
        return cls(
            sequence, Posterior(np.frombuffer(data, SmoothedPoint.dtype, offset=_POSTERIOR_HEAD.size), pace)
        )


async def load_subjects(
    store: Store,
    partition: int,
    fields: Sequence[bytes],
    into: Subjects,
    lists: Sequence[int] = ALL_LISTS,
    most_rows: int | None = None,
) -> list[int]:
    """Adds the subjects that are stored, with the given lists or their first rows. Returns their slots."""
    values, pages = await store.get(partition, Table.SUBJECTS, fields), dict[bytes, bytes]()
    while True:
        stored = [
            StoredSubject.of(field, value, lists, most_rows)
            for field, value in zip(fields, values, strict=True)
            if value
        ]
        wanted = [page for subject in stored for page in subject.page_fields]
        if all(page in pages for page in wanted):
            return into.restore(stored, pages)
        # The owner may commit meanwhile, so the heads are read again together with their pages.
        found = await store.read(partition, {Table.SUBJECTS: fields, Table.PAGES: wanted})
        pages = {field: page for field, page in zip(wanted, found[Table.PAGES], strict=True) if page}
        if found[Table.SUBJECTS] == values and len(pages) < len(wanted):
            raise StoreError(f"partition {partition} has lost pages of its subjects' records")
        values = found[Table.SUBJECTS]


async def load_whole_subjects(store: Store, partition: int, fields: Sequence[bytes], into: Subjects) -> None:
    """With their histories, ready to take responses. Only for the partition's owner, as the one writer."""
    slots = await load_subjects(store, partition, fields, into)
    wanted = [field for slot in slots for field in into.histories[slot].stored_fields]
    found = await store.get(partition, Table.HISTORY, wanted) if wanted else []
    if None in found:
        raise StoreError(f"partition {partition} has lost blocks of its subjects' histories")
    into.fill_histories(slots, {field: value or b"" for field, value in zip(wanted, found, strict=True)})


async def load_histories(store: Store, partition: int, values: Mapping[bytes, bytes]) -> list[SubjectHistory]:
    """The histories of subjects whose values have just been read. One erased meanwhile is left out."""
    histories = [history_in(field, value) for field, value in values.items()]
    wanted = [field for history in histories for field in history.stored_fields]
    found = await store.get(partition, Table.HISTORY, wanted) if wanted else []
    parts = {field: value for field, value in zip(wanted, found, strict=True) if value}
    whole = []
    for history in histories:
        try:
            history.fill(parts)
            whole.append(history)
        except KeyError:
            # A block never changes, but the owner may have dropped it since the value was read.
            field = history.subject_field
            (value,) = await store.get(partition, Table.SUBJECTS, [field])
            if value == values[field]:
                raise StoreError(f"partition {partition} has lost blocks of a subject's history") from None
            whole += await load_histories(store, partition, {field: value} if value else {})
    return whole
