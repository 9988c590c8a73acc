"""Refits a scale's guess and slip rates, and its dynamics, on a sample of its stored subjects."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from ogive.engine.fit import dynamics, guess_and_slip
from ogive.engine.reads.subjects import history_of
from ogive.models.adaptive.noise import NoiseFit
from ogive.state.loading import load_subjects
from ogive.state.scale.scale import Scale
from ogive.state.stores import Table
from ogive.state.subject.packing import ITEMS, RESULTS, SITES
from ogive.state.subjects import Subjects, subject_field
from ogive.streams.worker.pacing import paced, viewed
from ogive.streams.worker.worker import Worker

_FEW_SUBJECTS = 200  # on a larger scale, the results of reruns are too much to read


class Refit(NamedTuple):
    responses: int
    noise: NoiseFit | None
    change: dynamics.DynamicsFit | None

    def adopt(self, scale: Scale) -> None:
        if self.noise:
            guess_and_slip.adopt(scale, self.noise)
        if self.change:
            dynamics.adopt(scale, self.change)
            scale.fitted["dynamics_at"] = self.responses


def is_due(scale: Scale) -> bool:
    return guess_and_slip.is_due(scale) or dynamics.is_due(scale)


async def refit_from_store(worker: Worker, name: str, scale: Scale) -> Refit:
    responses, noise, change = scale.responses, None, None
    if guess_and_slip.is_due(scale):
        count = guess_and_slip.SAMPLE_SUBJECTS * guess_and_slip.is_worthwhile(scale)
        subjects, slots = await _sample(worker, name, count, [ITEMS], guess_and_slip.SAMPLE_ITEMS)
        sample = guess_and_slip.sample_of(scale, (subjects.rows(slot, ITEMS) for slot in slots))
        noise = await asyncio.to_thread(sample.fit)
    if dynamics.is_due(scale):
        lists = [SITES, RESULTS] if scale.population["subjects"].sum() <= _FEW_SUBJECTS else [SITES]
        count = dynamics.SAMPLE_SUBJECTS * (not scale.joint_model.is_joint)
        subjects, slots = await _sample(worker, name, count, lists, None)
        histories = [await viewed(history_of, subjects, slot, scale) async for slot in paced(slots)]
        change = await asyncio.to_thread(dynamics.fit, histories, level=not scale.joint_model.is_used)
    return Refit(responses, noise, change)


async def _sample(
    worker: Worker, name: str, count: int, lists: Sequence[int], most_rows: int | None
) -> tuple[Subjects, list[int]]:
    partitions, subjects, slots = worker.transport.partitions, Subjects(), []
    for partition in range(partitions if count else 0):
        found = await worker.store.sample(
            partition, Table.SUBJECTS, subject_field(name, ""), count // partitions + 1
        )
        slots += await load_subjects(worker.store, partition, list(found), subjects, lists, most_rows)
    return subjects, slots
