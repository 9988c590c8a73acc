"""One claimed partition, and the protocol by which nothing is lost or counted twice."""

import asyncio
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ogive.engine.history.recording import Clock
from ogive.engine.monitor.alerts import AlertRegistry, is_output_of
from ogive.schema.corrections import parse_message
from ogive.schema.events import InvalidResponseError, Response, parse_responses
from ogive.schema.outputs import Alert
from ogive.schema.response_columns import by_scale
from ogive.schema.settings import MAX_SCALES
from ogive.state.history.tombstone import Tombstone
from ogive.state.loading import load_whole_subjects
from ogive.state.stores import Claim, Commit, FencedError, Table
from ogive.state.stores.base import CLOCK, WATERMARKS
from ogive.state.subjects import Subjects, subject_field

from .commands import CommandRunner
from .context import WorkerContext
from .messages import Command, Fetch, OutgoingRecords, Staged, command_for
from .partitioning import tombstone_field
from .pending_commit import PendingCommit
from .watermarks import NO_WATERMARKS, Watermarks

decode_alert = msgspec.json.Decoder(Alert).decode
decode_outbox = msgspec.msgpack.Decoder(list[OutgoingRecords]).decode
_decode_staged = msgspec.msgpack.Decoder(Staged).decode


class StepError(Exception):
    """Measuring a fetch failed, so the partition's memory is no longer to be trusted."""


class _Parsed(NamedTuple):
    rows: Sequence[int]
    responses: Sequence[Response]
    commands: dict[int, Command]
    faults: dict[int, InvalidResponseError]


class Partition:
    """A worker's claim on one partition, with the subjects and alerts that it holds in memory.

    The outbox is the last commit's outgoing records. It is stored with the commit, so that the next owner
    can publish them if this one fails.
    """

    def __init__(
        self,
        worker: WorkerContext,
        number: int,
        claim: Claim,
        watermarks: Watermarks,
        stored: dict[Table, dict[bytes, bytes]],
        clock: Clock,
        has_tombstones: bool,
    ) -> None:
        self.number = number
        self.offset = claim.offset
        self.commits = claim.commits
        self.subjects = Subjects()
        self.registry = AlertRegistry(map(decode_alert, stored[Table.ALERTS].values()))
        self.undelivered = {
            field: decode_alert(value) for field, value in sorted(stored[Table.UNDELIVERED].items())
        }
        self.stale = dict.fromkeys(stored[Table.STALE])  # subjects whose posterior is behind, oldest first
        self.smoothing: set[bytes] = set()  # whose posteriors are being computed
        self.lock = asyncio.Lock()
        self.held_since = 0.0  # when the lock was last taken
        self.is_lost = False
        self.watermarks = watermarks
        self._worker, self._epoch = worker, claim.epoch
        self._clock = clock
        self._has_tombstones = has_tombstones
        self._outbox_is_stored = claim.outbox is not None

    @classmethod
    async def claim(cls, worker: WorkerContext, number: int) -> "Partition":
        """Fences out every earlier owner, and sends what the last one may not have sent."""
        store = worker.store
        claim = await store.claim(number)
        stored, position = await store.get(number, Table.PROGRESS, [WATERMARKS, CLOCK])
        if worker.transport.publishes and not stored:
            raise OSError(f"the store has just lost partition {number}")
        watermarks = Watermarks.from_bytes(stored) if stored else NO_WATERMARKS
        if claim.outbox:
            await worker.transport.publish(decode_outbox(claim.outbox))
        tables = Table.ALERTS, Table.UNDELIVERED, Table.STALE
        return cls(
            worker,
            number,
            claim,
            watermarks,
            {table: await store.read_all(number, table) for table in tables},
            Clock(int(position or 0)),
            bool(await store.sample(number, Table.TOMBSTONES, b"", 1)),
        )

    async def load(self, fields: Sequence[bytes]) -> None:
        """Reads subjects that are not in memory, and the tombstones of any that were erased."""
        store = self._worker.store
        await load_whole_subjects(store, self.number, fields, self.subjects)
        if self._has_tombstones:
            found = await store.get(self.number, Table.TOMBSTONES, list(map(tombstone_field, fields)))
            for field, stored in zip(fields, found, strict=True):
                if stored:
                    self.subjects.tombstones[field] = Tombstone.from_bytes(stored)

    async def process(self, fetch: Fetch, rejection: InvalidResponseError | None = None) -> None:
        """Processes a fetch, under the partition's lock. After any error the claim must be made again.

        With a `rejection`, every record of the fetch is rejected for that cause.
        """
        worker, number = self._worker, self.commits + 1
        was_published = fetch.offsets[-1] < self.watermarks.published  # it is read again to rebuild the store
        publishes = worker.transport.publishes and not was_published

        # 1. Decode the records, and read the subjects and scales that are not in memory.
        with _raising_step_errors():
            parsed = _parse(fetch, rejection)
            staged = await self._read_staged(parsed)
            misplaced = await self._prepare(parsed, staged)

        # 2. Compute, with no `await` during which another partition could see half of it.
        pending = PendingCommit(fetch, self.subjects, self.registry, self._clock, worker.settings)
        with _raising_step_errors(), worker.scales.changing():
            self._compute(pending, parsed, misplaced, CommandRunner(pending, staged))
            commit = pending.commit(number, with_outbox=publishes)
        worker.scales.keep(self.number, number, pending.evidence)
        self._has_tombstones |= bool(commit.puts[Table.TOMBSTONES])
        self._mark_stale(pending, commit)
        self._withdraw_erased(pending, commit)
        undelivered = self._queue_deliveries(pending, commit, number, fetch)
        redacted = self._redact(parsed, commit, undelivered)
        if was_published:
            ranked = [each for each in parsed.commands.values() if each.is_contender]  # on a leaderboard
            commit.puts[Table.ERASURES] = {subject_field(each.scale, each.subject): b"" for each in ranked}

        # 3. Store the records, the next offset and the outbox together, unless the claim has passed on.
        await self.commit(commit)
        self.offset, self._outbox_is_stored = fetch.offsets[-1] + 1, self._outbox_is_stored or publishes
        self.undelivered.update(undelivered)
        pending.count(worker.metrics)
        # The commit has stored again any redacted alert that the webhook took meanwhile.
        if delivered := [field for field in redacted if field not in self.undelivered]:
            await worker.store.drop(self.number, Table.UNDELIVERED, delivered)
        if was_published:
            return

        # 4. Answer and publish. The next commit replaces the outbox, so it waits for the acknowledgements.
        await worker.router.deliver(pending.answers)
        await worker.transport.publish(pending.outbox)
        worker.metrics.observe_latencies(fetch.arrivals)

    def advance_watermarks(self) -> Watermarks:
        """Only between fetches, when all that is committed has been published."""
        watermarks, offset = self.watermarks, self.offset or 0
        delivered = watermarks.delivered if self.undelivered else max(watermarks.delivered, offset)
        self.watermarks = Watermarks(watermarks.origin, max(watermarks.published, offset), delivered)
        return self.watermarks

    async def commit(self, changes: Commit) -> None:
        await self._worker.store.commit(self.number, self._epoch, self.commits + 1, changes)
        self.commits += 1

    async def clear_outbox(self) -> None:
        """Drops an outbox that has been sent, so that the next owner does not send it again.

        With none to drop it checks the claim: Redis may have restarted without the last commits.
        """
        if self._outbox_is_stored:
            changes = Commit()
            changes.drops[Table.PROGRESS].append(b"outbox")
            await self.commit(changes)
            self._outbox_is_stored = False
        else:
            found = await self._worker.store.get(self.number, Table.PROGRESS, [b"epoch", b"commits"])
            if [int(value or 0) for value in found] != [self._epoch, self.commits]:
                raise FencedError(f"partition {self.number} is not in the store as this worker left it")

    async def _read_staged(self, parsed: _Parsed) -> dict[str, Staged]:
        fields = [command.staged for command in parsed.commands.values() if command.action == "adopt"]
        if not fields:
            return {}
        await self._worker.scales.refresh()  # the recomputed scale was stored first
        found = await self._worker.store.get(self.number, Table.STAGED, [field.encode() for field in fields])
        return {field: _decode_staged(value) for field, value in zip(fields, found, strict=True) if value}

    async def _prepare(self, parsed: _Parsed, staged: dict[str, Staged]) -> dict[str, int]:
        """Loads the subjects and scales that are not in memory.

        Returns the misplaced subjects, whose records a producer sent here, each with its own partition.
        """
        worker, slots = self._worker, self.subjects.slots
        named: Sequence[Response | Command] = [*parsed.responses, *parsed.commands.values()]
        absent = {
            (each.scale, each.subject) for each in named if each.subject not in slots.get(each.scale, ())
        }
        for command in parsed.commands.values():
            if command.staged in staged:
                in_memory = slots.get(command.scale, ())
                absent |= {
                    (command.scale, name) for name in staged[command.staged].names() if name not in in_memory
                }
        owners = {subject: worker.transport.partition_of(subject) for _, subject in absent}
        if fields := [subject_field(*names) for names in absent if owners[names[1]] == self.number]:
            await self.load(fields)
        if scales := {each.scale for each in named}.difference(worker.scales.processors):
            await worker.scales.ensure(scales)
        return {subject: owner for subject, owner in owners.items() if owner != self.number}

    def _compute(
        self, pending: PendingCommit, parsed: _Parsed, misplaced: dict[str, int], commands: CommandRunner
    ) -> None:
        """Measures the responses and applies the commands, in the order of their records."""
        processors = self._worker.scales.processors
        for row, fault in parsed.faults.items():
            pending.reject(row, fault)
        rows, responses = parsed.rows, parsed.responses
        if misplaced:
            for row, response in zip(rows, responses, strict=True):
                if response.subject in misplaced:
                    pending.forward(row, response, misplaced[response.subject])
            rows = [
                row
                for row, response in zip(rows, responses, strict=True)
                if response.subject not in misplaced
            ]
            responses = [response for response in responses if response.subject not in misplaced]

        for between, command_row in _between_commands(rows, parsed.commands):
            for name, places, own in by_scale(responses[between]):
                own_rows = (
                    rows[between]
                    if len(own) == len(rows[between])
                    else [rows[between.start + p] for p in places]
                )
                if name in processors:
                    pending.measure(processors[name], own_rows, own)
                else:
                    for row in own_rows:
                        pending.reject(
                            row, InvalidResponseError("limit", "scale", f"would exceed {MAX_SCALES:,} scales")
                        )
            if command := parsed.commands.get(command_row):
                commands.apply(command_row, command, processors.get(command.scale))

    def _mark_stale(self, pending: PendingCommit, commit: Commit) -> None:
        for field in pending.erased:
            self.stale.pop(field, None)
            self.smoothing.discard(field)
        self.smoothing -= pending.recomputed
        if newly_stale := [field for field in commit.puts[Table.SUBJECTS] if field not in self.stale]:
            self.stale.update(dict.fromkeys(newly_stale))
            commit.puts[Table.STALE] = dict.fromkeys(newly_stale, b"")

    def _withdraw_erased(self, pending: PendingCommit, commit: Commit) -> None:
        for field, alert in list(self.undelivered.items()) if pending.erased else ():
            if alert.role == "subject" and subject_field(alert.scale, alert.name) in pending.erased:
                commit.drops[Table.UNDELIVERED].append(field)
                del self.undelivered[field]

    def _queue_deliveries(
        self, pending: PendingCommit, commit: Commit, number: int, fetch: Fetch
    ) -> dict[bytes, Alert]:
        """Adds the new and changed alerts to the commit, for the webhook. Their fields sort in order."""
        is_wanted = self._worker.settings.webhook and fetch.offsets[-1] >= self.watermarks.delivered
        announced = pending.announced if is_wanted else []
        queued = {b"%016d.%08d" % (number, place): alert for place, alert in enumerate(announced)}
        commit.puts[Table.UNDELIVERED] = {
            field: msgspec.json.encode(alert) for field, alert in queued.items()
        }
        return queued

    def _redact(self, parsed: _Parsed, commit: Commit, queued: dict[bytes, Alert]) -> list[bytes]:
        """Takes erased subjects' outputs off the alerts that wait for the webhook. Returns their fields."""
        redactions, changed = [each for each in parsed.commands.values() if each.action == "redact"], []
        for waiting in (self.undelivered, queued) if redactions else ():
            for field, alert in waiting.items():
                erased = [each.erased for each in redactions if each.alert == alert.id]
                kept = [item for item in alert.items if not any(is_output_of(item, name) for name in erased)]
                if kept != alert.items:
                    waiting[field] = replace(alert, items=kept)
                    commit.puts[Table.UNDELIVERED][field] = msgspec.json.encode(waiting[field])
                    changed.append(field)
        return changed


@contextmanager
def _raising_step_errors() -> Iterator[None]:
    """Marks a failure that the same records would cause again. The worker then finds and rejects them."""
    try:
        yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise StepError from error


def _parse(fetch: Fetch, rejection: InvalidResponseError | None) -> _Parsed:
    if rejection:
        return _Parsed((), (), {}, dict.fromkeys(range(len(fetch.values)), rejection))
    values, commands = fetch.values, {}
    for row, reply_to in fetch.reply_tos.items():
        if reply_to.is_command:
            try:
                commands[row] = msgspec.json.decode(values[row], type=Command)
            except ValueError:
                continue  # it is then rejected, like any other record that is not a response
    rows: Sequence[int] = range(len(values))
    if commands:
        rows = [row for row in rows if row not in commands]
        values = [values[row] for row in rows]
    responses, faults = parse_responses(values)
    if not faults:
        return _Parsed(rows, responses, commands, {})
    usable = [row for place, row in enumerate(rows) if place not in faults]
    rejected = {}
    for place, fault in faults.items():
        try:
            if fault.cause != "too_large" and (message := parse_message(values[place])):
                commands[rows[place]] = command_for(message)
            else:
                rejected[rows[place]] = fault
        except InvalidResponseError as faulty_correction:
            rejected[rows[place]] = faulty_correction
    return _Parsed(usable, responses, commands, rejected)


def _between_commands(rows: Sequence[int], commands: dict[int, Command]) -> Iterator[tuple[slice, int]]:
    """Each run of responses, with the row of the command that follows it, or -1 after the last run."""
    start = 0
    for command_row in sorted(commands):
        end = bisect_left(rows, command_row)
        yield slice(start, end), command_row
        start = end
    yield slice(start, len(rows)), -1
