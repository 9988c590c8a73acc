"""Turns what is known of a whole scale into alerts: the joint posterior, and the items that have changed.

A verdict goes as a command to the partition that keeps its party's alerts. Taking one twice changes nothing,
so a new owner simply sends them all again.
"""

import asyncio
import time
from weakref import WeakKeyDictionary

import msgspec

from ogive.engine.fit.joint_solve import adopt, solver_for
from ogive.engine.monitor.item_alerts import item_verdicts
from ogive.engine.monitor.joint_alerts import verdicts_of
from ogive.engine.reads.scales import has_verdicts
from ogive.schema.outputs import Verdict
from ogive.schema.settings import ScaleSettings
from ogive.state.scale.joint_model import JointModelState
from ogive.state.scale.scale import Scale
from ogive.streams.worker.messages import Command
from ogive.streams.worker.pacing import paced
from ogive.streams.worker.worker import Worker

from .scale_merger import ScaleMerger

_REST = 8  # seconds for each second of solving
_UNDER_WAY = -1

Gist = tuple[tuple[object, ...], ...]


def _gist(verdict: Verdict) -> Gist:
    alerts = [(claim.is_sure, claim.alert) for claim in verdict.claims]
    return tuple(
        (sure, a.basis, a.basis == "item" and a.id, a.status, a.severity, round(a.change, 1))
        for sure, a in alerts
    )


async def _solve_apart(scale: Scale, settings: ScaleSettings) -> None:
    """A merge may store the scale meanwhile, and its old parties must not pass for solved then."""
    joint_model = scale.joint_model
    solver, responses = solver_for(joint_model, settings), joint_model.responses
    joint_model.solved_at = _UNDER_WAY
    try:
        adopt(scale, await asyncio.to_thread(solver))
    finally:
        if joint_model.solved_at == _UNDER_WAY:  # and no erasure has asked for another solve
            joint_model.solved_at = responses


class JointSolveTask:
    def __init__(self, worker: Worker, merger: ScaleMerger) -> None:
        self._worker, self._merger = worker, merger
        self._delivered: WeakKeyDictionary[JointModelState | Scale, dict[tuple[str, str], Gist]] = (
            WeakKeyDictionary()
        )
        self._settled_at: WeakKeyDictionary[JointModelState, int] = WeakKeyDictionary()
        self._items_seen_at: WeakKeyDictionary[Scale, int] = WeakKeyDictionary()
        worker.metrics.solved = lambda joint_model: self._settled_at.get(joint_model, 0)

    async def solve(self) -> float:
        """One round. Returns the seconds to rest before the next."""
        working = 0.0
        async for name, scale in paced(list(self._merger.owned.items())):
            joint_model = scale.joint_model
            responses = scale.responses
            if joint_model.responses > joint_model.solved_at:
                started = time.monotonic()
                await _solve_apart(scale, self._worker.settings.of_scale(name))
                working += time.monotonic() - started
                self._merger.mark_changed(name)
            if self._merger.owned.get(name) is not scale:
                break  # a late verdict could undo the next owner's
            solved_at = joint_model.solved_at
            if (
                joint_model.parties
                and self._settled_at.get(joint_model) != solved_at
                and await self._deliver(
                    joint_model, verdicts_of(name, joint_model, self._worker.settings.of_scale(name))
                )
            ):
                self._settled_at[joint_model] = solved_at
            changes = self._merger.changes[name]
            if self._items_seen_at.get(scale) != changes and await self._deliver(
                scale, item_verdicts(name, scale)
            ):
                self._items_seen_at[scale] = changes
            is_delivered = self._items_seen_at.get(scale) == changes and (
                not joint_model.parties or self._settled_at.get(joint_model) == solved_at
            )
            if is_delivered and has_verdicts(scale) and scale.log.reported_responses != responses:
                scale.log.reported_responses = responses
                self._merger.mark_changed(name)
        return max(_REST * working, 0.5)

    async def _deliver(
        self, source: JointModelState | Scale, verdicts: dict[tuple[str, str], Verdict]
    ) -> bool:
        delivered = self._delivered.setdefault(source, {})
        for erased in delivered.keys() - verdicts.keys():
            del delivered[erased]
        news = {
            party: verdict for party, verdict in verdicts.items() if delivered.get(party) != _gist(verdict)
        }
        commands = [
            Command("verdict", verdict.scale, verdict.name, verdict=verdict) for verdict in news.values()
        ]
        records = [(command.subject, msgspec.json.encode(command)) for command in commands]
        answers = await self._worker.router.ask(records, is_command=True) if records else []
        for (party, verdict), answer in zip(news.items(), answers, strict=True):
            if answer.status == 204:
                delivered[party] = _gist(verdict)
        return all(answer.status == 204 for answer in answers)
