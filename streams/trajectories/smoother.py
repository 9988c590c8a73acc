"""Keeps stored trajectory posteriors up to date, in a process of its own so that torch holds nothing up."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

import numpy as np

from ogive.engine.reads.subjects import history_of
from ogive.models.compiled import Array
from ogive.models.dynamics.sites import Site
from ogive.models.dynamics.trajectory import History, posteriors
from ogive.state.loading import StoredPosterior
from ogive.state.stores import Commit, Table
from ogive.state.subjects import Subjects, names_of
from ogive.streams.worker.partition import Partition
from ogive.streams.worker.worker import Worker

from .forecast_scoring import score_and_register
from .side_process import SideProcess

log = logging.getLogger("Ogive")

_SUBJECTS_PER_ROUND = 500
_GATHERING_SECONDS = 0.005  # of CPU in one round, during which the partition takes no responses

Job = tuple[int, int, bytes]  # a subject's sequence, axis and sites


def job_of(subjects: Subjects, slot: int, history: History) -> Job:
    sites, axis = history
    return subjects.records.heads["sequence"].item(slot), axis, sites.tobytes()


def _smooth(jobs: Sequence[Job], dynamics: Array) -> tuple[list[bytes], float]:
    from ogive.models.dynamics import gp  # noqa: F401  (imported first, so that it is not counted as work)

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
        partition, groups, seconds = behind[self._turn % len(behind)], [], 0.0
        async with self._worker.holding(partition) as is_held:
            if is_held:
                names, started = await self._load(partition), time.thread_time()
                groups = self._gather(partition, names)
                seconds = time.thread_time() - started  # much, for a subject with long runs
        for dynamics, jobs in groups:
            found, took = await self._smooth_each(list(jobs.values()), dynamics)
            seconds += took
            async with self._worker.holding(partition) as is_held:
                if is_held:
                    await self._store(partition, jobs, found)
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

    async def _load(self, partition: Partition) -> dict[bytes, tuple[str, str]]:
        """Reads the longest-stale subjects and their scales, and returns their names."""
        subjects = partition.subjects
        names = {field: names_of(field) for field in islice(partition.stale, _SUBJECTS_PER_ROUND)}
        absent = [field for field in names if subjects.slot_of(*names[field]) is None]
        await partition.load(absent)
        await self._worker.scales.ensure({scale for scale, _ in names.values()})
        partition.smoothing = set(names)
        return names

    def _gather(
        self, partition: Partition, names: dict[bytes, tuple[str, str]]
    ) -> list[tuple[Array, dict[bytes, Job]]]:
        """Jobs in groups with the same dynamics. Small scales all have the default ones."""
        subjects, groups = partition.subjects, dict[bytes, tuple[Array, dict[bytes, Job]]]()
        deadline = time.thread_time() + _GATHERING_SECONDS
        for field, (name, subject) in names.items():
            if (slot := subjects.slot_of(name, subject)) is not None:
                scale = self._worker.scales.processors[name].scale
                _, jobs = groups.setdefault((dynamics := scale.fitted["dynamics"]).tobytes(), (dynamics, {}))
                jobs[field] = job_of(subjects, slot, history_of(subjects, slot, scale))
                if time.thread_time() > deadline:
                    break
        return list(groups.values())

    async def _store(
        self, partition: Partition, jobs: dict[bytes, Job], found: Sequence[bytes | None]
    ) -> None:
        commit, subjects, slots = Commit(), partition.subjects, defaultdict[str, list[int]](list)
        sequences = subjects.records.heads["sequence"]
        for (field, job), posterior in zip(jobs.items(), found, strict=True):
            if field not in partition.smoothing:
                continue  # erased meanwhile
            if posterior is not None:
                commit.puts[Table.POSTERIORS][field] = posterior
            del partition.stale[field]
            name, subject = names_of(field)
            if (slot := subjects.slot_of(name, subject)) is not None:
                slots[name].append(slot)
            if slot is not None and sequences.item(slot) == job[0]:
                commit.drops[Table.STALE].append(field)
            else:
                partition.stale[field] = None  # to the back of the queue
        with self._worker.scales.changing():
            score_and_register(self._worker, partition, slots, commit)
        await partition.commit(commit)
        self._worker.metrics.posteriors += len(commit.puts[Table.POSTERIORS])
