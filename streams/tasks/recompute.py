"""Recomputes a scale from its history, and folds histories that have outgrown their bound.

A scale is recomputed after a correction, and when it has grown and its responses pause. The owner of the
scales does it, in a thread, while the partitions go on taking responses:

1. It notes how far each partition has come, and reads the histories up to there.
2. It measures them from the start, with the corrections applied.
3. It adds the evidence that has been merged meanwhile, and stores the result as the scale.
4. Each partition adopts its subjects' records and alerts, and adds the responses that came meanwhile.
5. It notes in the scale which responses and corrections are now covered.

Until step 5 the scale says that it needs recomputing, so after a crash the next owner starts again.
"""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from ogive.engine.history.folding import fold
from ogive.engine.history.ledger import merges_in
from ogive.engine.history.recompute import Recomputation, Recomputed, RecomputedParty, succeed
from ogive.engine.reads.scales import has_grown
from ogive.formats.banks.reading import parse_bank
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
_REST = 3  # seconds for each second of recomputing
_AFTER_GROWTH = ""  # in place of a scale's name, for the rest that all share
_LONGEST_WAIT_SECONDS = 600  # for a pause
# What one commit adopts, and so how long it holds its partition's decisions up.
_STAGED_PARTIES = 500
_STAGED_BYTES = 4 << 20


class NoLongerOwnedError(Exception):
    pass


class _Growth(NamedTuple):
    """Of a scale that waits for a pause. The times are monotonic."""

    responses: int
    began_at: float
    changed_at: float


class RecomputeTask:
    def __init__(self, worker: Worker, merger: ScaleMerger) -> None:
        self._worker = worker
        self._store = worker.store
        self._merger = merger
        self._partitions = range(worker.transport.partitions)
        self._rested_at: dict[str, float] = {}
        self._growth: dict[str, _Growth] = {}

    async def run(self) -> float:
        """One round. Returns the seconds to rest before the next."""
        due = [
            name
            for name, scale in self._merger.owned.items()
            if scale.log.needs_recomputing or scale.log.has_long_history
        ]
        for name in sorted(due, key=lambda name: self._rested_at.get(name, 0.0)):
            await self._take_turn(name, rest=name)
        # Growth is less urgent than a correction, so here all scales share one rest.
        if self._paused_scales() and self._has_rested(_AFTER_GROWTH):
            await self._merger.merge()  # a busy worker merges seldom, which must not pass for a pause
            if paused := self._paused_scales():
                await self._take_turn(paused[0], rest=_AFTER_GROWTH)
        return _POLL_SECONDS

    def _paused_scales(self) -> list[str]:
        """Those that have grown and whose responses have paused, the one that has waited longest first."""
        settings = self._worker.settings
        now = time.monotonic()
        growth = {}
        for name, scale in self._merger.owned.items():
            if has_grown(scale, settings):
                responses = scale.log.responses_since
                seen = self._growth.get(name) or _Growth(responses, now, now)
                growth[name] = seen if seen.responses == responses else _Growth(responses, seen.began_at, now)
        self._growth = growth
        paused = [
            name
            for name, seen in growth.items()
            if now - seen.changed_at >= settings.settle_after_seconds
            or now - seen.began_at >= _LONGEST_WAIT_SECONDS
        ]
        return sorted(paused, key=lambda name: growth[name].began_at)

    def _has_rested(self, rest: str) -> bool:
        return not self._worker.unfit and time.monotonic() >= self._rested_at.get(rest, 0.0)

    async def _take_turn(self, name: str, rest: str) -> None:
        if not self._has_rested(rest):
            return
        self._growth.pop(name, None)  # so that one that fails goes to the back
        started = time.monotonic()
        busy_before = time.process_time()
        try:
            with suppress(NoLongerOwnedError):
                await self._drop_staged()
                await self._fold_long_histories(name)
                await self._recompute(name)
        finally:
            busy = min(time.process_time() - busy_before, time.monotonic() - started)
            self._rested_at[rest] = time.monotonic() + _REST * busy

    async def _recompute(self, name: str) -> None:
        await self._merger.merge()
        old = self._owned(name)
        if not old.log.needs_recomputing and not has_grown(old, self._worker.settings):
            return
        edits = old.log.edits
        responses = old.log.responses_since
        bank_version = old.bank_version
        with self._merger.recording(name) as merged_meanwhile:
            progress = [await self._progress(partition) for partition in self._partitions]
            positions = [position for position, _ in progress]
            await self._merger.merge()  # so that the log has every correction up to there
            recomputed = await self._measure(name, old, positions)
            # The old scale may have raised some meanwhile, which the new one would never end.
            recomputed.take_place_of([each for each in await self._alerts(name) if each.role != "subject"])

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
        new.log.responses_since -= responses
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
        banks = [(at, await asyncio.to_thread(parse_bank, file)) for at, file in summary.log.later_banks]
        job = Recomputation(name, settings, summary, log, histories, until, alerts, banks, idle_since)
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
                    scale.log.last_folded = time.time()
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
