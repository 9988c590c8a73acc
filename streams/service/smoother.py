"""Keeps stored trajectory posteriors up to date, in a process of its own so that torch holds nothing up."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

import numpy as np

from ...models.compiled import Array
from ...models.dynamics.sites import Site
from ...models.dynamics.trajectory import History, posteriors
from ...state.loading import StoredPosterior, load_subjects
from ...state.scale import Scale
from ...state.stores import Commit, Table
from ...state.subjects import Subjects, names_of
from ..views import history_of
from .bookkeeping import keep_books
from .partition import Partition
from .side_process import SideProcess
from .worker import Worker

log = logging.getLogger("Ogive")

_SUBJECTS_PER_ROUND = 1000

Job = tuple[int, int, bytes]  # a subject's sequence, axis and sites


def job_of(subjects: Subjects, slot: int, scale: Scale) -> Job:
    sites, axis = history_of(subjects, slot, scale)
    return subjects.records.heads["sequence"].item(slot), axis, sites.tobytes()


def _smooth(jobs: Sequence[Job], dynamics: Array) -> tuple[list[bytes], float]:
    from ...models.dynamics import gp  # noqa: F401  (imported first, so that it is not counted as work)

    started = time.process_time()
    found = posteriors(
        [History(np.frombuffer(sites, Site.dtype), axis) for _, axis, sites in jobs], dynamics[0]
    )
    stored = [
        StoredPosterior(job[0], posterior).to_bytes() for job, posterior in zip(jobs, found, strict=True)
    ]
    return stored, time.process_time() - started


class Smoother:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._process = SideProcess("computes trajectories")
        self._turn = 0

    def close(self) -> None:
        self._process.close()

    async def smooth(self, jobs: Sequence[Job], dynamics: Array) -> tuple[list[bytes], float]:
        """The posteriors in their stored form, and the seconds of work that they took."""
        return await self._process.run(_smooth, jobs, dynamics.copy())

    async def catch_up(self) -> float | None:
        """Refreshes the longest-stale posteriors of one partition. Returns the seconds of work, if any."""
        behind = [partition for partition in self._worker.partitions.values() if partition.stale]
        if not behind:
            return None
        self._turn += 1
        partition, fields, seconds = behind[self._turn % len(behind)], {}, 0.0
        async with self._worker.holding(partition) as is_held:
            fields = await self._gather(partition) if is_held else {}
        for name, jobs in fields.items():
            dynamics = self._worker.scales.instruments[name].scale.fitted["dynamics"]
            found, took = await self._smooth_each(list(jobs.values()), dynamics)
            seconds += took
            async with self._worker.holding(partition) as is_held:
                if is_held:
                    await self._store(partition, name, jobs, found)
        self._worker.limit_memory()
        return seconds

    async def _smooth_each(self, jobs: list[Job], dynamics: Array) -> tuple[Sequence[bytes | None], float]:
        """Like `smooth`, with None for a subject on which it fails, so that one cannot hold up the others."""
        try:
            return await self.smooth(jobs, dynamics)
        except OSError:
            raise
        except Exception:
            if len(jobs) == 1:
                log.exception("a trajectory could not be computed")
                return [None], 0.0
        first, took = await self._smooth_each(jobs[: len(jobs) // 2], dynamics)
        second, more = await self._smooth_each(jobs[len(jobs) // 2 :], dynamics)
        return [*first, *second], took + more

    async def _gather(self, partition: Partition) -> dict[str, dict[bytes, Job]]:
        subjects, jobs = partition.subjects, defaultdict[str, dict[bytes, Job]](dict)
        names = {field: names_of(field) for field in islice(partition.stale, _SUBJECTS_PER_ROUND)}
        absent = [field for field in names if subjects.slot_of(*names[field]) is None]
        await load_subjects(self._worker.store, partition.number, absent, subjects)
        await self._worker.scales.ensure({scale for scale, _ in names.values()})
        for field, (scale, subject) in names.items():
            if (slot := subjects.slot_of(scale, subject)) is not None:
                jobs[scale][field] = job_of(subjects, slot, self._worker.scales.instruments[scale].scale)
        partition.smoothing = set(names)
        return jobs

    async def _store(
        self, partition: Partition, name: str, jobs: dict[bytes, Job], found: Sequence[bytes | None]
    ) -> None:
        commit, subjects, slots = Commit(), partition.subjects, []
        sequences = subjects.records.heads["sequence"]
        for (field, job), posterior in zip(jobs.items(), found, strict=True):
            if field not in partition.smoothing:
                continue  # erased meanwhile
            if posterior is not None:
                commit.puts[Table.POSTERIORS][field] = posterior
            del partition.stale[field]
            slot = subjects.slot_of(*names_of(field))
            slots += [] if slot is None else [slot]
            if slot is not None and sequences.item(slot) == job[0]:
                commit.drops[Table.STALE].append(field)
            else:
                partition.stale[field] = None  # to the back of the queue
        with self._worker.scales.changing():
            keep_books(self._worker, partition, name, slots, commit)
        await partition.commit(commit)
        self._worker.metrics.posteriors += len(commit.puts[Table.POSTERIORS])
