"""Fills an empty store from a backup."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Literal

import msgspec

from ogive.schema.settings import Settings
from ogive.state.format import FORMAT_VERSION, StoreError
from ogive.state.stores import HOME, Claim, Commit, FencedError, Store, Table
from ogive.state.stores.base import CLOCK, MIGRATING, RESTORING, WATERMARKS, new_layout
from ogive.streams.connections import check_pairing, connect_store, open_transport, source_of
from ogive.streams.worker.messages import OutgoingRecords, Topic, Transport
from ogive.streams.worker.migration import migrate
from ogive.streams.worker.partition import decode_outbox

from .archive import Archive
from .saving import BackupSummary
from .tables import DATA, placed
from .topic import Resumption, check_nothing_is_left, resumption


async def restore(
    settings: Settings,
    file: Path,
    *,
    start: Literal["earliest", "latest"] | None = None,
    abandons_unread: bool = False,
    on_progress: Callable[[float], None] = lambda _: None,
) -> BackupSummary:
    """Checks the whole file, the store and the topic before it writes. If it is cut off, run it again."""
    check_pairing(settings)
    async with AsyncExitStack() as stack:
        archive = Archive(file, stack.enter_context(file.open("rb")))
        if not settings.kafka and not abandons_unread:
            check_nothing_is_left(archive.manifest)
        store = await connect_store(settings, stack)
        layout = await store.layout()
        is_continued = layout.get(RESTORING) == archive.checksum
        if not is_continued:
            if RESTORING in layout:
                raise StoreError("the store holds part of another backup: finish that, or use an empty store")
            await _check_empty(store, int(layout.get(b"partitions", 1)))
        transport, resumed = await open_transport(settings, store, stack), Resumption([], "")
        partitions = transport.partitions
        if "partitions" in settings.model_fields_set and settings.kafka and settings.partitions != partitions:
            raise ValueError(
                f"{settings.responses_topic} has {partitions} partitions, not {settings.partitions}"
            )
        if is_continued and int(layout[b"partitions"]) != partitions:
            raise StoreError(f"this restore was begun with {int(layout[b'partitions'])} partitions")
        if settings.kafka:
            resumed = await resumption(settings, archive.manifest, partitions, start, abandons_unread)

        # 1. Workers that are running keep off from here on, and the claims fence any that are late.
        claims = [await store.claim(number) for number in range(partitions)]
        if not is_continued:
            await _check_empty(store, partitions)
        target, wanted = _Target(store, claims), new_layout(partitions, source_of(settings))
        if archive.manifest.store_format < FORMAT_VERSION:
            wanted[MIGRATING] = b""
        await target.put(HOME, Table.LAYOUT, wanted | {RESTORING: archive.checksum})
        # 2. The data.
        counts, outboxes = await _copy(archive, target, transport, on_progress)
        # 3. Where to go on from, and last the mark by which workers know that the store is whole.
        for number, (offset, watermarks) in enumerate(resumed.starts):
            progress = {b"offset": b"%d" % offset, WATERMARKS: watermarks.to_bytes()}
            progress[b"outbox"] = msgspec.msgpack.encode(_outgoing_for(number, outboxes, transport))
            await target.put(number, Table.PROGRESS, progress)
        for number in range(partitions):
            await target.put(number, Table.PROGRESS, {CLOCK: b"%d" % archive.manifest.last_position})
        await migrate(store, settings)
        await store.drop(HOME, Table.LAYOUT, [RESTORING])
        return BackupSummary(counts, resumed.remark)


class _Target:
    def __init__(self, store: Store, claims: list[Claim]) -> None:
        self._store, self._claims = store, claims

    async def put(self, partition: int, table: Table, entries: dict[bytes, bytes]) -> None:
        claim, changes = self._claims[partition], Commit()
        changes.puts[table] = entries
        try:
            await self._store.commit(partition, claim.epoch, claim.commits + 1, changes)
        except FencedError:
            raise StoreError(
                "a worker or another restore took the store: stop it, and restore again"
            ) from None
        self._claims[partition] = claim._replace(commits=claim.commits + 1)


async def _check_empty(store: Store, partitions: int) -> None:
    for partition in range(partitions):
        for table in DATA:
            async for _ in store.scan(partition, table, 1):
                raise StoreError(
                    "the store holds data, and is never overwritten: use a new --data or --prefix"
                )


async def _copy(
    archive: Archive, target: _Target, transport: Transport, on_progress: Callable[[float], None]
) -> tuple[Counter[Table], list[OutgoingRecords]]:
    counts, outboxes = Counter[Table](), list[OutgoingRecords]()
    for chunk in archive.chunks():
        if chunk.table == Table.PROGRESS:
            outboxes += decode_outbox(chunk.entries[b"outbox"])
            continue
        shares = defaultdict[int, dict[bytes, bytes]](dict)
        for partition, field, value in placed(chunk, transport):
            shares[partition][field] = value
        for partition, entries in shares.items():
            await target.put(partition, chunk.table, entries)
        counts[chunk.table] += len(chunk.entries)
        on_progress(archive.share_read)
    return counts, outboxes


def _outgoing_for(
    partition: int, outboxes: Iterable[OutgoingRecords], transport: Transport
) -> list[OutgoingRecords]:
    """A partition's share of the outputs that may not have been published."""
    own: dict[Topic, OutgoingRecords] = {}
    for outgoing in outboxes:
        for key, value in zip(outgoing.keys, outgoing.values, strict=True):
            if transport.partition_of(key.decode()) == partition:
                share = own.setdefault(outgoing.topic, OutgoingRecords(outgoing.topic, partition, [], []))
                share.keys.append(key)
                share.values.append(value)
    return list(own.values())
