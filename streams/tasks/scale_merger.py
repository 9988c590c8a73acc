"""The one owner of the scales: merges every partition's evidence exactly once, loads banks and refits.

It is whichever worker holds the home partition, and that partition's epoch fences what it stores. A scale
records the last commit of each partition that it holds, so evidence that is read twice is merged once.
"""

import asyncio
import logging
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from ogive.engine.history.recording import Clock
from ogive.formats.banks.reading import parse_bank
from ogive.state.scale.banking import load_bank
from ogive.state.scale.scale import Scale, ScaleEvidence
from ogive.state.stores import HOME, Commit, Table
from ogive.streams.worker.messages import BankOrder
from ogive.streams.worker.pacing import paced
from ogive.streams.worker.partition import Partition
from ogive.streams.worker.scale_cache import load_scales, load_summary, merge, read_evidence, rows_in
from ogive.streams.worker.worker import Worker

from .refitting import Refit, is_due, refit_from_store

log = logging.getLogger("Ogive")

_SECONDS_BETWEEN_REFITS = 2.0
_LATER_BANKS = 16  # that a summary keeps apart. Earlier ones count as loaded from the start


class MergedEvidence(NamedTuple):
    partition: int
    commit: int
    parts: list[ScaleEvidence]


class ScaleMerger:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._store = worker, worker.store
        self.changes = Counter[str]()  # how often it has changed each scale
        self._home: Partition | None = None
        self._scales: dict[str, Scale] = {}
        self._refits: dict[str, asyncio.Task[Refit]] = {}
        self._refitted_at: dict[str, float] = {}
        self._rested_at = 0.0
        self._marked: set[str] = set()
        self._recordings: dict[str, list[MergedEvidence]] = {}
        self._summaries: dict[str, Scale] = {}  # that the next round is to store
        self._round = asyncio.Lock()
        worker.metrics.scales = lambda: self.owned

    @property
    def owned(self) -> dict[str, Scale]:
        return self._scales if self._home and not self._home.is_lost else {}

    def mark_changed(self, name: str) -> None:
        """Has the next round store a scale that was changed from outside."""
        self._marked.add(name)

    @contextmanager
    def recording(self, name: str) -> Iterator[list[MergedEvidence]]:
        """Gathers the evidence that is merged into a scale meanwhile."""
        self._recordings[name] = []
        try:
            yield self._recordings[name]
        finally:
            del self._recordings[name]

    async def replace(self, name: str, old: Scale, make: Callable[[], Scale | None]) -> Scale | None:
        """Stores what `make` gives in a scale's place. None if it gives none, or `old` is not owned."""
        async with self._round:
            if self.owned.get(name) is not old or (new := make()) is None:
                return None
            if task := self._refits.pop(name, None):
                task.cancel()
            self._scales[name] = new
            self._marked.add(name)
            await self._merge_or_give_up()
            return new if self.owned.get(name) is new else None

    async def replace_summary(self, name: str, stored: bytes | None, summary: Scale) -> bool:
        """Stores a scale's summary, unless that has changed since it was `stored`."""
        async with self._round:
            scale = self.owned.get(name)
            if scale is None or await self._store.get(HOME, Table.SCALE_SUMMARIES, [name.encode()]) != [
                stored
            ]:
                return False
            self._summaries[name] = summary
            self._marked.add(name)
            await self._merge_or_give_up()
            return self.owned.get(name) is scale

    async def merge(self) -> int:
        """One round. Returns the rows that it stored."""
        async with self._round:
            return await self._merge_or_give_up()

    async def _merge_or_give_up(self) -> int:
        try:
            return await self._merge()
        except BaseException:
            self._home = None  # what is in memory may be ahead of what is stored
            raise
        finally:
            self._summaries = {}

    async def _merge(self) -> int:
        if (home := self._worker.partitions.get(HOME)) is not self._home:
            await self._become_owner(home)
        if home is None:
            return 0
        waiting = await read_evidence(self._store, self._worker.transport.partitions)
        changed, commit = self._adopt_refits() | (self._marked & self._scales.keys()), Commit()
        self._marked = set()
        merges = [
            (name, partition, number, parts)
            for partition, number, evidence in waiting
            for name, parts in evidence.items()
        ]
        changed |= await self._ensure(name for name, *_ in merges)
        async for name, partition, number, parts in paced(merges):
            await self._merge_commit(name, MergedEvidence(partition, number, parts))
        for field, value in sorted((await self._store.read_all(HOME, Table.BANKS)).items()):
            changed |= await self._load_bank(msgspec.msgpack.decode(value, type=BankOrder))
            commit.drops[Table.BANKS].append(field)
        if not changed:
            self._start_refits()
            return 0

        self.changes.update(changed)
        async for name in paced(changed):
            self._scales[name].prune(self._worker.settings.of_scale(name).max_unrepeated_items)
            commit.puts[Table.SCALES][name.encode()] = self._scales[name].to_bytes()
            commit.puts[Table.REVISIONS][name.encode()] = secrets.token_bytes(8)
        for name, summary in self._summaries.items():
            commit.puts[Table.SCALE_SUMMARIES][name.encode()] = summary.to_bytes()
        async with self._worker.holding(home) as is_held:
            if is_held:
                await home.commit(commit)
        if not home.is_lost:
            merged = defaultdict(list)
            for partition, number, _ in waiting:
                merged[partition].append(b"%d" % number)
            await asyncio.gather(*(self._store.drop(each, Table.EVIDENCE, merged[each]) for each in merged))
            self._start_refits()
        return rows_in(self._scales[name] for name in changed)

    async def _merge_commit(self, name: str, evidence: MergedEvidence) -> None:
        scale = self._scales[name]
        if name in self._recordings and evidence.commit > scale.merged.get(evidence.partition, 0):
            self._recordings[name].append(evidence)
        merge(scale, *evidence)
        for part in evidence.parts:
            for subject in part.joint_model.erased if part.joint_model else ():
                (await self._summary(name)).joint_model.erase(subject)

    async def _summary(self, name: str) -> Scale:
        """To be changed. This round then stores it."""
        if name not in self._summaries:
            self._summaries[name], _ = await load_summary(self._store, self._worker.settings, name)
        return self._summaries[name]

    async def _become_owner(self, home: Partition | None) -> None:
        for task in self._refits.values():
            task.cancel()
        self._scales = {}
        self._refits = {}
        self._summaries = {}
        await self._ensure(
            map(bytes.decode, await self._store.read_all(HOME, Table.REVISIONS) if home else ())
        )
        self._home = home

    async def _ensure(self, names: Iterable[str]) -> set[str]:
        """Loads those of the scales that it lacks, and returns all the names."""
        wanted = set(names)
        absent = sorted(wanted - self._scales.keys())
        async for name, scale, _ in load_scales(self._store, self._worker.settings, absent):
            self._scales[name] = scale
        return wanted

    async def _load_bank(self, order: BankOrder) -> set[str]:
        """An order that cannot be carried out is passed over, or it would stop every later merge."""
        names = await self._ensure([order.scale])
        try:
            bank = await asyncio.to_thread(parse_bank, order.file)
            summary = await self._summary(order.scale)
            load_bank(self._scales[order.scale], bank)
            is_fresh = self._scales[order.scale].responses == summary.responses
            await asyncio.to_thread(_add_to_summary, summary, order.file, is_fresh=is_fresh)
        except ValueError:
            log.exception("a bank for scale %r could not be loaded", order.scale)
        if task := self._refits.pop(order.scale, None):
            task.cancel()
        return names

    def _start_refits(self) -> None:
        """One at a time, and the scales in turn."""
        if self._refits or time.monotonic() < self._rested_at:
            return
        if due := [name for name, scale in self._scales.items() if is_due(scale)]:
            name = min(due, key=lambda name: self._refitted_at.get(name, 0.0))
            self._refitted_at[name] = time.monotonic()
            self._rested_at = time.monotonic() + _SECONDS_BETWEEN_REFITS
            self._refits[name] = asyncio.create_task(refit_from_store(self._worker, name, self._scales[name]))

    def _adopt_refits(self) -> set[str]:
        finished = {name for name, task in self._refits.items() if task.done()}
        for name in finished:
            if error := (task := self._refits.pop(name)).exception():
                cause = None if isinstance(error, OSError) else error
                log.warning(
                    "the refit of %r failed, and will be tried again: %s", name, error, exc_info=cause
                )
            else:
                task.result().adopt(self._scales[name])
        return finished


def _add_to_summary(summary: Scale, file: bytes, *, is_fresh: bool) -> None:
    """A recomputation loads a bank at its own moment, since earlier responses had the earlier one."""
    banks = summary.log.later_banks
    banks.append((Clock().advance(), file))
    while len(banks) > (0 if is_fresh else _LATER_BANKS):
        _, oldest = banks.pop(0)
        load_bank(summary, parse_bank(oldest))
