"""Writes a backup: the store as it stood at one moment."""

import asyncio
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from ogive.schema.settings import Settings
from ogive.state.format import StoreError
from ogive.state.stores import HOME, Store, Table
from ogive.state.stores.base import CLOCK, FORMAT_1_WATERMARKS, MIGRATING, RESTORING, WATERMARKS, pause_for
from ogive.streams.connections import check_pairing, connect_store, file_of, source_of
from ogive.streams.worker.partition import decode_outbox
from ogive.streams.worker.scale_cache import load_scale, merge, read_evidence
from ogive.streams.worker.watermarks import Watermarks

from .archive import Manifest, Position, TablePart, writing
from .tables import NOT_COPIED, OF_NO_PARTITION

_PAUSE_SECONDS = 30.0  # for which a pause outlives this process
_NOTICE_SECONDS = 3.0  # in which workers see a pause
_ATTEMPTS = 5  # of a paused backup, which a worker that was slow to notice can disturb


class BackupSummary(NamedTuple):
    counts: Counter[Table]  # of entries
    remark: str


class _Progress(NamedTuple):
    commits: bytes | None
    offset: bytes | None
    watermarks: bytes | None
    outbox: bytes | None
    clock: bytes | None


class _ChangedError(StoreError):
    def __init__(self) -> None:
        super().__init__("the service is changing the store: stop it, or give --pause to have it wait")


async def back_up(
    settings: Settings,
    file: Path,
    *,
    pauses: bool = False,
    on_progress: Callable[[float], None] = lambda _: None,
) -> BackupSummary:
    """Raises `ValueError`, and leaves no file, if anything is committed to the store meanwhile."""
    if file.exists():
        raise ValueError(f"{file} exists already; name a new file")
    if not file.parent.is_dir():
        raise ValueError(f"{file} cannot be written: there is no folder {file.parent}")
    if not settings.redis:
        check_pairing(settings)
        if not file_of(settings).exists():
            raise ValueError(f"{settings.data} holds no store; name the service's folder with --data")
    async with AsyncExitStack() as stack:
        store = await connect_store(settings, stack)
        layout = await store.layout()
        if b"partitions" not in layout or RESTORING in layout:
            raise StoreError("the store is empty or half restored; are `redis_prefix` and the address right?")
        if MIGRATING in layout:
            raise StoreError("the store is half migrated: start `ogive serve` to finish that")
        partitions = int(layout[b"partitions"])
        await store.open(partitions, source_of(settings))
        copy = _Copy(settings, store, partitions, int(layout[b"format"]), on_progress)
        if pauses and settings.redis:
            await stack.enter_async_context(_paused(store))
            for _ in range(_ATTEMPTS - 1):
                await asyncio.sleep(_NOTICE_SECONDS)
                await asyncio.gather(*map(store.claim, range(partitions)))
                try:
                    return await copy.write(file)
                except _ChangedError:
                    continue
        return await copy.write(file)


@asynccontextmanager
async def _paused(store: Store) -> AsyncIterator[None]:
    fields: list[bytes] = []

    async def extend() -> None:
        fields.append(pause_for(_PAUSE_SECONDS))
        await store.put_missing(HOME, Table.LAYOUT, {fields[-1]: b""})

    async def keep_extending() -> None:
        while True:
            await asyncio.sleep(_PAUSE_SECONDS / 3)
            await extend()

    await extend()
    extending = asyncio.create_task(keep_extending())
    try:
        yield
    finally:
        extending.cancel()
        await asyncio.gather(extending, return_exceptions=True)
        await store.drop(HOME, Table.LAYOUT, fields)


class _Copy:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        partitions: int,
        store_format: int,
        on_progress: Callable[[float], None],
    ) -> None:
        self._settings, self._store, self._on_progress = settings, store, on_progress
        self._numbers = range(partitions)
        self._format = store_format

    async def write(self, file: Path) -> BackupSummary:
        before, counts = [await self._progress(number) for number in self._numbers], Counter[Table]()
        manifest = await self._manifest(before)
        with writing(file, manifest) as add:
            async for chunk in self._chunks(before):
                add(chunk)
                counts[chunk.table] += len(chunk.entries)
                await self._check(chunk.partition, before)  # so that a busy service is refused at once
            for number in self._numbers:
                await self._check(number, before)
        if manifest.is_complete:
            return BackupSummary(counts, "")
        if manifest.topic_id:
            return BackupSummary(
                counts, f"{manifest.source} holds later responses, which a restore onto it will read."
            )
        return BackupSummary(
            counts, f"{manifest.source} was not seen, and may hold responses that this does not count."
        )

    async def _progress(self, partition: int) -> _Progress:
        watermarks = FORMAT_1_WATERMARKS if self._format == 1 else WATERMARKS
        fields = [b"commits", b"offset", watermarks, b"outbox", CLOCK]
        return _Progress(*await self._store.get(partition, Table.PROGRESS, fields))

    async def _check(self, partition: int, before: list[_Progress]) -> None:
        now = await self._store.get(partition, Table.PROGRESS, [b"commits", b"offset"])
        if (int(now[0] or 0), now[1]) != (int(before[partition].commits or 0), before[partition].offset):
            raise _ChangedError

    async def _manifest(self, progress: list[_Progress]) -> Manifest:
        manifest = Manifest(self._format, source_of(self._settings), None, [], not self._settings.redis)
        manifest.last_position = max(int(each.clock or 0) for each in progress)
        for number, each in enumerate(progress if self._settings.redis else ()):
            if not each.watermarks:
                raise StoreError(f"the store has lost partition {number}, or no worker has read it yet")
            manifest.positions.append(
                Position(int(each.offset or 0), Watermarks.from_bytes(each.watermarks).origin)
            )
        if self._settings.kafka:
            from .topic import describe_source

            manifest.topic_id, is_read = await describe_source(
                self._settings, self._store, manifest.positions
            )
            unsent = {
                outgoing.topic for each in progress if each.outbox for outgoing in decode_outbox(each.outbox)
            }
            manifest.is_complete = is_read and "responses" not in unsent
        return manifest

    async def _chunks(self, progress: list[_Progress]) -> AsyncIterator[TablePart]:
        async for chunk in self._scales():
            yield chunk
        for table in (Table.SCALE_SUMMARIES, Table.BANKS):
            async for entries in self._store.scan(HOME, table, 1):
                yield TablePart(table, HOME, entries)
        tables = [table for table in Table if table not in (*NOT_COPIED, *OF_NO_PARTITION)]
        for number in self._numbers:
            if outbox := progress[number].outbox:
                yield TablePart(Table.PROGRESS, number, {b"outbox": outbox})
            for done, table in enumerate(tables, 1):
                async for entries in self._store.scan(number, table):
                    yield TablePart(table, number, entries)
                self._on_progress((number + done / len(tables)) / len(self._numbers))

    async def _scales(self) -> AsyncIterator[TablePart]:
        """Each with its waiting evidence merged, and with no memory of the old store's commits."""
        waiting = await read_evidence(self._store, len(self._numbers))
        names = {name.decode() for name in await self._store.read_all(HOME, Table.REVISIONS)}
        for name in sorted(names.union(*(evidence for _, _, evidence in waiting))):
            scale = await load_scale(self._store, self._settings, name)
            for partition, commit, evidence in waiting:
                merge(scale, partition, commit, evidence.get(name, ()))
            scale.merged = {}
            yield TablePart(Table.SCALES, HOME, {name.encode(): scale.to_bytes()})
            yield TablePart(Table.REVISIONS, HOME, {name.encode(): secrets.token_bytes(8)})
