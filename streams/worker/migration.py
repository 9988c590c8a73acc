"""Takes a store from format 1 to format 2.

No subject is rewritten. A record of format 1 is a valid one of format 2 with an empty history, and becomes
that history's summary when the subject next answers. Only the scales need a summary now, since they move on
with everyone's responses.

Each step is a fenced commit that can be made again, so a migration that is cut off, or that several workers
make at once, loses nothing.
"""

import asyncio
import logging
import random
from collections import defaultdict

from ogive.schema.settings import Settings
from ogive.state.format import FORMAT_VERSION
from ogive.state.stores import HOME, Commit, FencedError, Store, Table
from ogive.state.stores.base import FORMAT_1_WATERMARKS, MIGRATING, WATERMARKS

from .partition import decode_alert
from .scale_cache import load_scale, merge, read_evidence

log = logging.getLogger("Ogive")

_LONGEST_WAIT_SECONDS = 2.0


class _Writer:
    """Commits to one partition, under a claim of its own."""

    def __init__(self, store: Store, partition: int, epoch: int, commits: int) -> None:
        self._store = store
        self._partition = partition
        self._epoch = epoch
        self._commits = commits

    @classmethod
    async def claiming(cls, store: Store, partition: int) -> "_Writer":
        claim = await store.claim(partition)
        return cls(store, partition, claim.epoch, claim.commits)

    async def change(self, table: Table, puts: dict[bytes, bytes], drops: list[bytes]) -> None:
        changes = Commit()
        changes.puts[table] = puts
        changes.drops[table] = drops
        await self._store.commit(self._partition, self._epoch, self._commits + 1, changes)
        self._commits += 1


async def migrate(store: Store, settings: Settings) -> None:
    """Returns once the store has the present format."""
    while _is_due(await store.layout()):
        try:
            await _migrate(store, settings)
        except FencedError:  # another worker is at it too
            await asyncio.sleep(random.uniform(0, _LONGEST_WAIT_SECONDS))


def _is_due(layout: dict[bytes, bytes]) -> bool:
    return int(layout[b"format"]) < FORMAT_VERSION or MIGRATING in layout


async def _migrate(store: Store, settings: Settings) -> None:
    home = await _Writer.claiming(store, HOME)
    layout = await store.layout()
    if not _is_due(layout):
        return
    partitions = int(layout[b"partitions"])
    log.info("migrating the store to format %d", FORMAT_VERSION)

    # 1. From here on, an Ogive that knows only format 1 refuses to start, and one that runs exits.
    await home.change(Table.LAYOUT, {b"format": b"%d" % FORMAT_VERSION, MIGRATING: b""}, [])

    # 2. The claims fence its commits. It cannot claim again, as it no longer finds a partition's watermarks.
    for partition in range(partitions):
        writer = home if partition == HOME else await _Writer.claiming(store, partition)
        (watermarks,) = await store.get(partition, Table.PROGRESS, [FORMAT_1_WATERMARKS])
        if watermarks:
            await writer.change(Table.PROGRESS, {WATERMARKS: watermarks}, [FORMAT_1_WATERMARKS])

    # 3. Each scale as it now stands, with all its evidence, is where a recomputation will start from.
    alerts = await _alert_ids_by_scale(store, partitions)
    waiting = await read_evidence(store, partitions)
    names = {name.decode() for name in await store.read_all(HOME, Table.REVISIONS)}
    for name in sorted(names.union(*(evidence for _, _, evidence in waiting))):
        scale = await load_scale(store, settings, name)
        for partition, commit, evidence in waiting:
            merge(scale, partition, commit, evidence.get(name, ()))
        scale.log.summarised_alerts = alerts[name]
        await home.change(Table.SCALE_SUMMARIES, {name.encode(): scale.to_bytes()}, [])

    await home.change(Table.LAYOUT, {}, [MIGRATING])


async def _alert_ids_by_scale(store: Store, partitions: int) -> defaultdict[str, list[str]]:
    ids = defaultdict(list)
    for partition in range(partitions):
        for alert in map(decode_alert, (await store.read_all(partition, Table.ALERTS)).values()):
            ids[alert.scale].append(alert.id)
    return ids
