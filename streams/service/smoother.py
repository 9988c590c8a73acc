"""Keeps stored trajectory posteriors up to date, in a process of its own so that torch holds nothing up."""

import asyncio
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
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
from .partition import Partition
from .worker import Worker

log = logging.getLogger("Ogive")

_SUBJECTS_PER_ROUND = 1000

Job = tuple[int, int, bytes]  # a subject's sequence, axis and sites


def job_of(subjects: Subjects, slot: int, scale: Scale) -> Job:
    sites, axis = history_of(subjects, slot, scale)
    return subjects.records.heads["sequence"].item(slot), axis, sites.tobytes()


def _settle_in() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(10)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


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
        self._pool = self._start()
        self._turn = 0

    def _start(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _settle_in)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        for process in multiprocessing.active_children():
            process.kill()

    async def smooth(self, jobs: Sequence[Job], dynamics: Array) -> tuple[list[bytes], float]:
        """The posteriors in their stored form, and the seconds of work that they took."""
        pool = self._pool
        try:
            return await asyncio.get_running_loop().run_in_executor(pool, _smooth, jobs, dynamics.copy())
        except BrokenProcessPool as error:
            self._pool = self._start() if pool is self._pool else self._pool
            raise OSError(
                "the process that computes trajectories ended, and has been started again"
            ) from error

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
        self, partition: Partition, jobs: dict[bytes, Job], found: Sequence[bytes | None]
    ) -> None:
        commit, subjects = Commit(), partition.subjects
        sequences = subjects.records.heads["sequence"]
        for (field, job), posterior in zip(jobs.items(), found, strict=True):
            if field not in partition.smoothing:
                continue  # erased meanwhile
            if posterior is not None:
                commit.puts[Table.POSTERIORS][field] = posterior
            del partition.stale[field]
            slot = subjects.slot_of(*names_of(field))
            if slot is not None and sequences.item(slot) == job[0]:
                commit.drops[Table.STALE].append(field)
            else:
                partition.stale[field] = None  # to the back of the queue
        await partition.commit(commit)
        self._worker.metrics.posteriors += len(commit.puts[Table.POSTERIORS])
