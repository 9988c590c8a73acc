"""The interface that both stores have."""

import secrets
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from ogive.state.format import FORMAT_VERSION, StoreError


class Table(StrEnum):
    PROGRESS = "progress"  # epoch, commits, offset, outbox, watermarks and clock
    SUBJECTS = "subjects"
    PAGES = "pages"
    HISTORY = "history"  # the sealed blocks and the summary of each subject
    TOMBSTONES = "tombstones"  # of erased subjects, under a hash of the name
    STAGED = "staged"  # recomputed subjects and alerts, until the partition takes them over
    POSTERIORS = "posteriors"
    STALE = "stale"  # subjects whose posterior is older than their last response
    OPEN_RUNS = "open-runs"  # subjects in the middle of a rerun
    ALERTS = "alerts"
    UNDELIVERED = "undelivered"  # alerts and their changes, until the webhook has taken them
    ERASURES = "erasures"  # of ranked subjects, to be repeated when a rebuild is over
    EVIDENCE = "evidence"  # by commit, until it is merged
    # Only in the partition whose worker owns the scales:
    SCALES = "scales"
    SCALE_SUMMARIES = "scale-summaries"  # each scale with its banks, before any response that is kept
    REVISIONS = "revisions"
    BANKS = "banks"  # waiting to be loaded
    LAYOUT = "layout"


HOME = 0  # the partition that holds what belongs to none
RESTORING = b"restoring"  # in the layout: the checksum of the backup that is being restored
MIGRATING = b"migrating"  # in the layout: the store is on its way from format 1
CLOCK = b"clock"  # in the progress: the position of the partition's last entry
WATERMARKS = b"watermarks"  # in the progress
FORMAT_1_WATERMARKS = b"trail"
_PAUSE = b"paused until "


class FencedError(Exception):
    """Another worker has claimed the partition since this one did."""


class Claim(NamedTuple):
    epoch: int
    commits: int
    offset: int | None
    outbox: bytes | None


@dataclass(slots=True)
class Commit:
    """Changes that are made together or not at all. Drops come before puts."""

    puts: defaultdict[Table, dict[bytes, bytes]] = field(default_factory=lambda: defaultdict(dict))
    drops: defaultdict[Table, list[bytes]] = field(default_factory=lambda: defaultdict(list))

    @property
    def tables(self) -> list[Table]:
        return [
            table for table in {**self.drops, **self.puts} if self.drops.get(table) or self.puts.get(table)
        ]


class Store(ABC):
    """A store that cannot be reached, or cannot write, raises `OSError`."""

    identity = ""  # tells this store's contents from any other's, once it is open

    async def scrub(self) -> None:  # noqa: B027
        """Overwrites the old values that a log still holds, where that is in the store's power."""

    async def connect(self) -> None:  # noqa: B027
        """Comes before any other call. Raises `StoreError` if the server is no safe place for state."""

    async def layout(self) -> dict[bytes, bytes]:
        """Empty for a new store. Raises `StoreError` if the store has a newer format."""
        found = await self.read_all(HOME, Table.LAYOUT)
        check_format("the store", int(found.get(b"format", FORMAT_VERSION)), FORMAT_VERSION)
        return found

    async def open(self, partitions: int, source: str) -> None:
        """Checks the stored format, source and count of partitions. An empty store takes these."""
        wanted, found = new_layout(partitions, source), await self.layout()
        if b"identity" not in found:
            await self.put_missing(HOME, Table.LAYOUT, wanted)
            found = wanted | await self.layout()
        if RESTORING in found:
            raise StoreError("a restore into the store has not finished: wait for it, or run it again")
        if found[b"source"] != wanted[b"source"]:
            raise StoreError(
                f"the store holds offsets in {found[b'source'].decode()}, not {source}: use another prefix"
            )
        if found[b"partitions"] != wanted[b"partitions"]:
            raise StoreError(
                f"the store was made for {int(found[b'partitions'])} partitions, and the responses now have "
                f"{partitions}. Subjects would lose their state, so move it by backup and restore."
            )
        self.identity = found[b"identity"].decode()

    async def probe(self, partition: int) -> None:
        """A write that changes nothing, and that a full or read-only server refuses."""
        await self.put_missing(partition, Table.PROGRESS, {b"commits": b"0"})

    async def get(self, partition: int, table: Table, fields: Sequence[bytes]) -> list[bytes | None]:
        return (await self.read(partition, {table: fields}))[table]

    @abstractmethod
    async def claim(self, partition: int) -> Claim:
        """Gives the partition a new epoch, so that commits under any earlier claim fail."""

    @abstractmethod
    async def commit(self, partition: int, epoch: int, number: int, changes: Commit) -> None:
        """Makes the partition's commit `number`, or raises `FencedError`. Making it twice is harmless."""

    @abstractmethod
    async def read(
        self, partition: int, fields: Mapping[Table, Sequence[bytes]]
    ) -> dict[Table, list[bytes | None]]:
        """Values as they all stood at one moment."""

    @abstractmethod
    async def read_all(self, partition: int, table: Table) -> dict[bytes, bytes]: ...

    @abstractmethod
    def scan(
        self, partition: int, table: Table, count: int = 500, prefix: bytes = b""
    ) -> AsyncIterator[dict[bytes, bytes]]:
        """A table in steps of about `count` entries, none of them empty, in no order.

        It gives only the fields that start with `prefix` and go on as UTF-8, or all with no prefix.
        An entry that is there throughout comes at least once; twice only if the table changes meanwhile.
        """

    @abstractmethod
    async def sample(self, partition: int, table: Table, prefix: bytes, count: int) -> dict[bytes, bytes]:
        """Up to `count` entries whose field starts with `prefix`, found with bounded effort."""

    @abstractmethod
    async def put_missing(self, partition: int, table: Table, entries: Mapping[bytes, bytes]) -> None:
        """Adds the entries that are not there yet, under no claim."""

    @abstractmethod
    async def drop(self, partition: int, table: Table, fields: Sequence[bytes]) -> None:
        """Removes entries, under no claim."""

    @abstractmethod
    async def merge_expiring(
        self, entries: Mapping[str, Mapping[bytes, bytes]], seconds: float
    ) -> dict[str, dict[bytes, bytes]]:
        """Puts entries under each key, and returns all that each key then holds.

        A key belongs to no table and no backup, and is forgotten `seconds` after its last entry was put.
        Of two calls that share a key, at least one sees what the other put.
        """

    @abstractmethod
    async def close(self) -> None: ...


def check_format(what: str, found: int, known: int) -> None:
    if not 1 <= found <= known:
        raise StoreError(f"{what} has format {found}, and this Ogive reads up to {known}: upgrade Ogive")


def new_layout(partitions: int, source: str) -> dict[bytes, bytes]:
    return {
        b"format": b"%d" % FORMAT_VERSION,
        b"partitions": b"%d" % partitions,
        b"source": source.encode(),
        b"identity": secrets.token_hex(4).encode(),
    }


def pause_for(seconds: float) -> bytes:
    """A field for the layout, which asks workers to keep off the store. It lapses if its writer dies."""
    return b"%b%f" % (_PAUSE, time.time() + seconds)


def is_paused(layout: Mapping[bytes, bytes]) -> bool:
    ends = (float(field.removeprefix(_PAUSE)) for field in layout if field.startswith(_PAUSE))
    return max(ends, default=0) > time.time()


def new_epoch() -> int:
    """Not a count, since a store that lost its data would give an old claim's number out again."""
    return secrets.randbits(62) + 1


def claim_from(epoch: int, commits: bytes | None, offset: bytes | None, outbox: bytes | None) -> Claim:
    return Claim(epoch, int(commits or 0), None if offset is None else int(offset), outbox)
