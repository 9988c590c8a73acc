"""Reads subjects and their posteriors back from a store."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ogive.models.dynamics.trajectory import Posterior, SmoothedPoint

from .format import StoreError
from .stores import Store, Table
from .subject.packing import ALL_LISTS, StoredSubject
from .subject.subjects import Subjects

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
