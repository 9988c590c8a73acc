"""Recomputes a scale from its corrected history, and folds histories that have outgrown their bound.

The owner of the scales does it, in a thread, while the partitions go on taking responses:

1. It notes how far each partition has come, and reads the histories up to there.
2. It measures them from the start, with the corrections applied.
3. It adds the evidence that has been merged meanwhile, and stores the result as the scale.
4. Each partition adopts its subjects' records and alerts, and adds the responses that came meanwhile.
5. It notes in the scale which corrections are now covered.

Until step 5 the scale says that it needs recomputing, so after a crash the next owner starts again.
"""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from ogive.engine.history.folding import fold
from ogive.engine.history.ledger import merges_in
from ogive.engine.history.recompute import Recomputation, Recomputed, RecomputedParty, succeed
from ogive.schema.outputs import Alert
from ogive.state.history.subject_history import SubjectHistory
from ogive.state.loading import load_histories, load_whole_subjects
from ogive.state.scale.log import ScaleLog
from ogive.state.scale.scale import Scale
from ogive.state.stores import Table
from ogive.state.stores.base import CLOCK
from ogive.state.subjects import Subjects, history_in, subject_field
from ogive.streams.queries.histories import scan_histories, scan_subjects
from ogive.streams.queries.stored_alerts import find_alerts
from ogive.streams.worker.messages import Command, Staged
from ogive.streams.worker.request_router import BusyError
from ogive.streams.worker.scale_cache import load_summary
from ogive.streams.worker.worker import Worker

from .scale_merger import MergedEvidence, ScaleMerger

_POLL_SECONDS = 0.2
_REST = 3  # seconds for each second of recomputing, before the same scale's next turn
# What one commit adopts, and so how long it holds its partition's decisions up.
_STAGED_PARTIES = 500
_STAGED_BYTES = 4 << 20


class NoLongerOwnedError(Exception):
    pass


class RecomputeTask:
    def __init__(self, worker: Worker, merger: ScaleMerger) -> None:
        self._worker = worker
        self._store = worker.store
        self._merger = merger
        self._partitions = range(worker.transport.partitions)
        self._rested_at: dict[str, float] = {}

    async def run(self) -> float:
        """One round. Returns the seconds to rest before the next."""
        due = [
            name
            for name, scale in self._merger.owned.items()
            if scale.log.needs_recomputing or scale.log.has_long_history
        ]
        for name in sorted(due, key=lambda name: self._rested_at.get(name, 0.0)):
            if self._worker.unfit or time.monotonic() < self._rested_at.get(name, 0.0):
                break
            started = time.monotonic()
            try:
                with suppress(NoLongerOwnedError):
                    await self._drop_staged()
                    await self._fold_long_histories(name)
                    await self._recompute(name)
            finally:
                self._rested_at[name] = time.monotonic() + _REST * (time.monotonic() - started)
        return _POLL_SECONDS

    async def _recompute(self, name: str) -> None:
        await self._merger.merge()
        old = self._owned(name)
        if not old.log.needs_recomputing:
            return
        edits = old.log.edits
        bank_version = old.bank_version
        with self._merger.recording(name) as merged_meanwhile:
            progress = [await self._progress(partition) for partition in self._partitions]
            positions = [position for position, _ in progress]
            await self._merger.merge()  # so that the log has every correction up to there
            recomputed = await self._measure(name, old, positions)

            def caught_up() -> Scale | None:
                if old.bank_version != bank_version:
                    return None
                return _caught_up(old, recomputed, merged_meanwhile, [commits for _, commits in progress])

            new = await self._merger.replace(name, old, caught_up)
        if new is None:
            return

        names = defaultdict(list)
        for party in recomputed.names():
            names[self._worker.transport.partition_of(party)].append(party)
        for partition, own in names.items():
            for parties in _in_parts(recomputed, own):
                await self._hand_over(name, new, partition, Staged(positions[partition], parties))
        new.log.recomputed_edits = edits
        self._merger.mark_changed(name)
        await self._merger.merge()

    async def _measure(self, name: str, scale: Scale, positions: Sequence[int]) -> Recomputed:
        settings = self._worker.settings
        summary, _ = await load_summary(self._store, settings, name)
        log = _copy_of(scale.log)
        alerts = await self._alerts(name)
        histories: list[SubjectHistory] = []
        until: list[int] = []
        async for partition, found in scan_histories(self._worker, name):
            found = [history for history in found if not history.begins_after(positions[partition])]
            histories += found
            until += [positions[partition]] * len(found)
        await self._add_records_of_format_1(name, log, histories)
        idle_since = time.time() - settings.run_idle_seconds
        job = Recomputation(name, settings, summary, log, histories, until, alerts, idle_since)
        try:
            return await asyncio.to_thread(job.run)
        finally:
            job.stop.set()  # if the service is stopping, the thread must not keep it waiting

    async def _add_records_of_format_1(
        self, name: str, log: ScaleLog, histories: list[SubjectHistory]
    ) -> None:
        """A subject that has been silent since then is its own summary. That matters if it gets a merge."""
        receivers = {subject_field(name, receiver): receiver for _, receiver in merges_in(log)}
        for history in histories:
            if history.is_format_1 and history.subject_field in receivers:
                subjects = Subjects()
                partition = self._worker.transport.partition_of(receivers[history.subject_field])
                await load_whole_subjects(self._store, partition, [history.subject_field], subjects)
                for loaded in subjects.histories:
                    history.summary = loaded.summary

    async def _fold_long_histories(self, name: str) -> None:
        scale = self._owned(name)
        if not scale.log.has_long_history:
            return
        settings = self._worker.settings
        scale.log.has_long_history = False  # each further block of a long history says so again
        self._merger.mark_changed(name)
        async for partition, values in scan_subjects(self._worker, name):
            long = {
                field: value
                for field, value in values.items()
                if history_in(field, value).is_longer_than(settings.history_limit)
            }
            for history in await load_histories(self._store, partition, long):
                summary, stored = await load_summary(self._store, settings, name)
                alerts = await self._alerts(name)
                folded = await asyncio.to_thread(
                    fold, history, summary, _copy_of(scale.log), alerts, settings
                )
                if await self._merger.replace_summary(name, stored, summary):
                    await self._hand_over(name, scale, partition, Staged(0, folds=[folded]))
                scale.log.has_long_history = True  # until a pass finds none

    async def _hand_over(self, name: str, scale: Scale, partition: int, staged: Staged) -> None:
        """Returns once the partition has committed it. The command waits behind any backlog."""
        field = secrets.token_hex(8)
        await self._store.put_missing(
            partition, Table.STAGED, {field.encode(): msgspec.msgpack.encode(staged)}
        )
        addressee = staged.names()[0]
        command = msgspec.json.encode(Command("adopt", name, addressee, staged=field))
        while self._owned(name) is scale:
            try:
                await self._worker.router.ask([(addressee, command)], is_command=True)
                return
            except (OSError, BusyError):
                await asyncio.sleep(1)
        raise NoLongerOwnedError

    async def _drop_staged(self) -> None:
        """What an earlier owner left."""
        for partition in self._partitions:
            left = await self._store.read_all(partition, Table.STAGED)
            if left:
                await self._store.drop(partition, Table.STAGED, list(left))

    async def _progress(self, partition: int) -> tuple[int, int]:
        """The position of the partition's last entry, and its count of commits."""
        position, commits = await self._store.get(partition, Table.PROGRESS, [CLOCK, b"commits"])
        return int(position or 0), int(commits or 0)

    async def _alerts(self, name: str) -> list[Alert]:
        return await find_alerts(self._worker, lambda alert: alert.scale == name)

    def _owned(self, name: str) -> Scale:
        if (scale := self._merger.owned.get(name)) is None:
            raise NoLongerOwnedError
        return scale


def _caught_up(
    old: Scale, recomputed: Recomputed, merged: Sequence[MergedEvidence], commits: Sequence[int]
) -> Scale:
    new = recomputed.scale
    for partition, commit, parts in merged:
        if commit > commits[partition]:
            for evidence in parts:
                new.absorb(evidence)
    succeed(old, new)
    for correction_id, count in recomputed.counts.items():
        if new.log.corrections[correction_id].responses is None:
            new.log.corrections[correction_id].responses = count
    return new


def _in_parts(recomputed: Recomputed, names: Sequence[str]) -> Iterator[list[RecomputedParty]]:
    parties: list[RecomputedParty] = []
    size = 0
    for name in names:
        parties.append(recomputed.party(name))
        size += sum(map(len, parties[-1].record or ()))
        if len(parties) == _STAGED_PARTIES or size > _STAGED_BYTES:
            yield parties
            parties = []
            size = 0
    if parties:
        yield parties


def _copy_of(log: ScaleLog) -> ScaleLog:
    return msgspec.msgpack.decode(msgspec.msgpack.encode(log), type=ScaleLog)
