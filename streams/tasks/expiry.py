"""Erases subjects that have been idle for too long, and takes erased subjects out of others' alerts."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Sequence

import msgspec

from ogive.engine.history.erasure import locate
from ogive.engine.history.ledger import merges_in, senders_of
from ogive.engine.monitor.alerts import is_output_of
from ogive.models.dynamics.prior import DAY
from ogive.state.format import key_of
from ogive.state.scale.log import ScaleLog
from ogive.state.stores import Table
from ogive.state.subject.heads import heads_in
from ogive.state.subjects import names_of
from ogive.streams.queries.histories import read_histories
from ogive.streams.queries.stored_alerts import Heading, find_alerts
from ogive.streams.worker.messages import Answer, Command
from ogive.streams.worker.worker import Worker

_SHORTEST_REST, _LONGEST_REST = 0.5, 3600.0
_STEP, _STEP_REST = 500, 0.02
_ERASED_AT_ONCE = 5000  # the embedded store rewrites its file for each commit that erases


async def expire_idle_subjects(worker: Worker) -> float:
    """One pass over this worker's partitions. Returns the seconds to rest before the next."""
    if (days := worker.settings.expire_after_days) is None:
        return _LONGEST_REST
    if not worker.partitions:
        return _SHORTEST_REST
    for partition in list(worker.partitions):
        async for commands in _idle_subjects(worker, partition, time.time() - days * DAY):
            by_scale = defaultdict[str, list[Command]](list)
            for command in commands:
                by_scale[command.scale].append(command)
            for scale, own in by_scale.items():
                await _expire(worker, scale, own)
    return min(max(days * DAY / 10, _SHORTEST_REST), _LONGEST_REST)


async def redact_alerts(worker: Worker, scale: str, erased: Collection[str]) -> None:
    """A judge's alert may list a subject's outputs as worth grading again."""

    def may_list_them(alert: Heading) -> bool:
        return (alert.scale, alert.basis) == (scale, "ambiguous")

    commands = [
        Command("redact", scale, alert.name, alert.id, erased=subject)
        for table in (Table.ALERTS, Table.UNDELIVERED)
        for alert in await find_alerts(worker, may_list_them, table=table)
        for subject in erased
        if any(is_output_of(each, subject) for each in alert.items)
    ]
    await give_commands(worker, commands)


async def _idle_subjects(worker: Worker, partition: int, since: float) -> AsyncIterator[list[Command]]:
    commands: list[Command] = []
    async for step in worker.store.scan(partition, Table.SUBJECTS, _STEP):
        heads = heads_in(step.values())[["arrival", "sequence"]].tolist()
        commands += [
            Command("expire", *names_of(field), sequence=sequence)
            for field, (arrival, sequence) in zip(step, heads, strict=True)
            if arrival + 1 < since  # arrivals are rounded down to whole seconds
        ]
        if len(commands) >= _ERASED_AT_ONCE:
            yield commands
            commands = []
        await asyncio.sleep(_STEP_REST)
    yield commands


async def _expire(worker: Worker, scale: str, commands: list[Command]) -> None:
    """Spares opponents, who can be in play without sending anything themselves."""
    state = await worker.scales.complete(scale)
    opponents = set(state.joint_model.cells()["opponent"].tolist())
    merged = {name for merge in merges_in(state.log) for name in merge}
    commands = [each for each in commands if key_of(each.subject) not in opponents]
    await give_commands(worker, [each for each in commands if each.subject not in merged])
    for command in commands:
        if command.subject in merged and command.sequence:
            await _expire_merged(worker, command, state.log)
    expired = {command.subject for command in commands}
    if contenders := expired & state.joint_model.contenders.rows.keys():
        await redact_alerts(worker, scale, contenders)


async def _expire_merged(worker: Worker, command: Command, log: ScaleLog) -> None:
    """Its responses may lie under other names, and others' under its own."""
    scale = command.scale
    histories = await read_histories(worker, scale, senders_of(command.subject, log))
    erasure = await asyncio.to_thread(locate, command.subject, histories, log)
    if command.subject in erasure.whole:
        await give_commands(worker, [command])
        if await read_histories(worker, scale, [command.subject]):
            return  # it has just answered
    commands = [Command("trim", scale, name, positions=own) for name, own in erasure.positions.items()]
    commands += [Command("erase", scale, name) for name in erasure.whole if name != command.subject]
    await give_commands(worker, commands)


async def give_commands(worker: Worker, commands: Sequence[Command]) -> list[Answer]:
    records = [(command.subject, msgspec.json.encode(command)) for command in commands]
    return await worker.router.ask(records, is_command=True) if records else []
