"""Erases a subject from everything that holds its responses or its name."""

import asyncio
from collections.abc import Sequence

import msgspec

from ogive.engine.history.erasure import Erasure, locate
from ogive.engine.history.ledger import merges_in, senders_of
from ogive.state.format import key_of
from ogive.state.history.blocks import read_columns
from ogive.state.history.subject_history import SubjectHistory
from ogive.state.subjects import names_of
from ogive.streams.queries.histories import read_histories, scan_histories
from ogive.streams.queries.queries import NotFoundError, Queries
from ogive.streams.worker.messages import Answer, Command
from ogive.streams.worker.worker import Worker

from .expiry import give_commands, redact_alerts


async def erase_subject(worker: Worker, queries: Queries, scale: str, subject: str) -> Answer:
    """Erases the responses that are now the subject's, under whichever names they were sent."""
    state = await worker.scales.complete(scale)
    erasure = Erasure([subject], {})
    if any(subject in merge for merge in merges_in(state.log)):
        histories = await read_histories(worker, scale, senders_of(subject, state.log))
        erasure = await asyncio.to_thread(locate, subject, histories, state.log)
        if not any(names_of(history.subject_field)[1] == subject for history in histories):
            erasure.whole.insert(0, subject)  # it may have been an opponent
    contenders = [name for name in erasure.whole if name in state.joint_model.contenders.rows]
    is_corrected = any(key_of(subject) in each.subject_keys for each in state.log.corrections.values())
    is_named_by_scale = bool(contenders) or is_corrected
    if is_named_by_scale:
        await queries.merged()  # partitions are merged in any order, so earlier evidence could bring it back
    # First the other histories, since a recomputation would otherwise find the name there.
    for name in contenders:
        await _forget_opponent(worker, scale, name)
    commands = [Command("trim", scale, name, positions=own) for name, own in erasure.positions.items()]
    # The subject comes last, so that a retry finds the rest.
    commands += [
        Command("erase", scale, name, is_contender=name in contenders) for name in erasure.whole[::-1]
    ]
    if not commands:
        raise NotFoundError(
            f"scale {scale!r} has no subject {subject!r}: its responses were merged into another"
        )
    answers = await give_commands(worker, commands)
    if is_named_by_scale:
        await queries.merged()
        await redact_alerts(worker, scale, contenders)
        await worker.store.scrub()
    return min(answers, key=lambda answer: answer.status)


async def _forget_opponent(worker: Worker, scale: str, opponent: str) -> None:
    async for _, histories in scan_histories(worker, scale):
        players = await asyncio.to_thread(_who_played, histories, opponent)
        await give_commands(worker, [Command("forget", scale, name, erased=opponent) for name in players])


def _who_played(histories: Sequence[SubjectHistory], opponent: str) -> set[str]:
    columns = read_columns(
        [each.blocks for each in histories], [each.tail for each in histories], ["opponent"]
    )
    opponents = msgspec.json.decode(columns.arrays.get("opponent", b"[]"))
    owners = {int(columns.owners[row]) for row, name in enumerate(opponents) if name == opponent}
    return {names_of(histories[owner].subject_field)[1] for owner in owners}
