"""A worker's view of the scales: the owner's latest merge, plus what the worker has learned since."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
from xxhash import xxh3_128_hexdigest

from ogive.engine.cold_start.loading import is_predictable
from ogive.engine.scale_processor import ScaleProcessor
from ogive.formats.banks.reading import read_bank
from ogive.models.bank import Bank
from ogive.schema.settings import MAX_SCALES, Settings
from ogive.state.scale.banking import load_bank
from ogive.state.scale.scale import Scale, ScaleEvidence
from ogive.state.stores import HOME, Store, Table

from .bank_priors import settings_bank
from .pacing import paced

_SCALES_PER_READ = 250

decode_evidence = msgspec.msgpack.Decoder(dict[str, list[ScaleEvidence]]).decode


class _Unmerged(NamedTuple):
    partition: int
    commit: int
    evidence: ScaleEvidence


@cache
def bank_in(file: Path) -> tuple[Bank, str]:
    return read_bank(file), xxh3_128_hexdigest(file.read_bytes())


async def load_scale(store: Store, settings: Settings, name: str) -> Scale:
    (stored,) = await store.get(HOME, Table.SCALES, [name.encode()])
    return await _restored(stored, settings, name)


async def load_summary(store: Store, settings: Settings, name: str) -> tuple[Scale, bytes | None]:
    """The scale with its banks, as it was before any response that is kept, and that as it is stored."""
    (stored,) = await store.get(HOME, Table.SCALE_SUMMARIES, [name.encode()])
    return await _restored(stored, settings, name), stored


async def load_scales(
    store: Store, settings: Settings, names: Sequence[str]
) -> AsyncIterator[tuple[str, Scale, bytes | None]]:
    """Each with its name and revision. On a busy worker every read waits for a batch, so there are few."""
    for part in _in_reads(names):
        fields = [name.encode() for name in part]
        found = await store.read(HOME, {Table.SCALES: fields, Table.REVISIONS: fields})
        rows = zip(part, found[Table.SCALES], found[Table.REVISIONS], strict=True)
        async for name, stored, revision in paced(rows):
            yield name, await _restored(stored, settings, name), revision


def _in_reads(names: Sequence[str]) -> Iterator[Sequence[str]]:
    return (names[first : first + _SCALES_PER_READ] for first in range(0, len(names), _SCALES_PER_READ))


async def _restored(stored: bytes | None, settings: Settings, name: str) -> Scale:
    """A bank file in the settings is loaded when it is new, and not again after that."""
    scale = Scale.from_bytes(stored)
    if file := settings.of_scale(name).bank:
        bank, digest = bank_in(file)
        if digest != scale.bank_digest:
            load_bank(scale, await settings_bank(file, bank, name, scale, settings.text_model))
            scale.bank_digest = digest
    return scale


async def predict_ahead(store: Store, settings: Settings) -> None:
    """Predicts the new items of the settings' banks before any response could wait for that."""
    stored = [name.decode() for name in await store.read_all(HOME, Table.REVISIONS)]
    for name in ["", *settings.scales, *stored]:
        if (file := settings.of_scale(name).bank) and is_predictable(bank_in(file)[0]):
            await load_scale(store, settings, name)


async def read_evidence(
    store: Store, partitions: int
) -> list[tuple[int, int, dict[str, list[ScaleEvidence]]]]:
    """(partition, commit, evidence by scale) for all that waits to be merged, each partition's in order."""
    tables = await asyncio.gather(
        *(store.read_all(partition, Table.EVIDENCE) for partition in range(partitions))
    )
    commits = ((number, commit) for number, table in enumerate(tables) for commit in sorted(table, key=int))
    return [
        (partition, int(commit), decode_evidence(tables[partition][commit]))
        async for partition, commit in paced(commits)
    ]


def merge(scale: Scale, partition: int, commit: int, parts: Iterable[ScaleEvidence]) -> None:
    """Adds a commit's evidence, unless the scale already holds it."""
    if commit > scale.merged.get(partition, 0):
        scale.merged[partition] = commit
        for evidence in parts:
            scale.absorb(evidence)
            if evidence.joint_model and evidence.joint_model.erased:
                scale.joint_model.solved_at = 0  # the others' ranks have changed


def rows_in(scales: Iterable[Scale]) -> int:
    """A measure of the work that it takes to store or load these scales."""
    return sum(
        len(scale.items) + len(scale.item_monitor.detectors) + 20 * len(scale.joint_model.parties) + 200
        for scale in scales
    )


class ScaleCache:
    def __init__(self, store: Store, settings: Settings, partitions: int) -> None:
        self.processors: dict[str, ScaleProcessor] = {}
        self._store, self._settings, self._partitions = store, settings, partitions
        self._revisions: dict[str, bytes | None] = {}
        self._unmerged: defaultdict[str, list[_Unmerged]] = defaultdict(list)
        self._loading = asyncio.Lock()

    async def ensure(self, names: Iterable[str]) -> None:
        """Loads scales, as far as the limit allows."""
        for part in _in_reads([name for name in names if name not in self.processors]):
            async with self._loading:
                absent = [name for name in part if name not in self.processors]
                await self._load(absent[: self._make_room(len(absent))])

    def keep(self, partition: int, commit: int, evidence: Mapping[str, list[ScaleEvidence]]) -> None:
        for name, parts in evidence.items():
            self._unmerged[name] += [_Unmerged(partition, commit, part) for part in parts]

    @contextmanager
    def changing(self) -> Iterator[None]:
        """If a step inside fails it may have changed any scale, so the next refresh reloads them all."""
        try:
            yield
        except BaseException:
            self._revisions = dict.fromkeys(self._revisions, b"void")
            raise

    def disown(self, partition: int, commits: int) -> bool:
        """Takes back what was learned from a partition's commits after `commits`, which were never made.

        Returns whether any scale must be reloaded.
        """
        for name, parts in self._unmerged.items():
            made = [part for part in parts if part.partition != partition or part.commit <= commits]
            if len(made) < len(parts):
                parts[:], self._revisions[name] = made, b"void"
        return b"void" in self._revisions.values()

    async def refresh(self) -> int:
        """Reloads the scales that their owner has changed. Returns the rows that this took."""
        revisions = await self._store.read_all(HOME, Table.REVISIONS) if self.processors else {}
        changed = [name for name in self.processors if revisions.get(name.encode()) != self._revisions[name]]
        for part in _in_reads(changed):
            async with self._loading:  # and not for all at once, since a response to a new scale waits for it
                await self._load([name for name in part if name in self.processors])
        return rows_in(self.processors[name].scale for name in changed if name in self.processors)

    async def complete(self, name: str) -> Scale:
        """The scale with everything that any worker has committed, merged or not."""
        waiting = await read_evidence(self._store, self._partitions)  # first, or a merge could slip between
        scale = await load_scale(self._store, self._settings, name)
        for partition, commit, evidence in waiting:
            merge(scale, partition, commit, evidence.get(name, ()))
        return scale

    async def _load(self, names: Sequence[str]) -> None:
        async for name, scale, revision in load_scales(self._store, self._settings, names):
            own = self._unmerged[name]
            own[:] = [part for part in own if part.commit > scale.merged.get(part.partition, 0)]
            for part in own:
                scale.absorb(part.evidence)
            self.processors[name], self._revisions[name] = (
                ScaleProcessor(name, scale, self._settings),
                revision,
            )

    def _make_room(self, wanted: int) -> int:
        """Returns for how many more scales there is room."""
        if len(self.processors) + wanted > MAX_SCALES:
            for name in [name for name, known in self.processors.items() if known.scale.responses == 0]:
                del self.processors[name], self._revisions[name]  # only ever asked about
        return MAX_SCALES - len(self.processors)
