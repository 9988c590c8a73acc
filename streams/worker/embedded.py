"""The transport of the embedded service: one partition, fed straight from HTTP."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ogive.schema.settings import Settings
from ogive.state.stores import HOME

from .faust_app import App
from .messages import Answer, Fetch, OutgoingRecords, Submission
from .request_router import MAX_WAITING, MAX_WAITING_BYTES, BusyError
from .worker import Worker

log = logging.getLogger("Ogive")

_RETRY_SECONDS = 1.0


class EmbeddedTransport:
    partitions = 1
    publishes = False  # every decision is someone's HTTP reply, and alerts are stored

    def __init__(self) -> None:
        self.is_reading = False
        self._waiting: list[tuple[Submission, float]] = []
        self._waiting_bytes = 0
        self._has_waiting = asyncio.Event()

    async def is_whole(self, partition: int) -> bool:
        return True  # SQLite loses no commit

    def create_app(self, settings: Settings) -> App:
        return App(settings.group, reads_kafka=False)

    async def feed(self, app: App, worker: Worker) -> None:
        await app.agents.wait_until_agents_started()  # a channel drops what nobody reads yet
        try:
            await worker.claim(HOME)
            self.is_reading = True
            while True:
                with suppress(TimeoutError):  # a claim that was given up is made again, also with no traffic
                    async with asyncio.timeout(_RETRY_SECONDS):
                        await self._has_waiting.wait()
                self._has_waiting.clear()
                waiting = self._waiting
                self._waiting = []
                self._waiting_bytes = 0
                if worker.is_stopping or not await self._commit_waiting(waiting, worker, app):
                    worker.router.fail({submission.reply_to.request for submission, _ in waiting})
        finally:
            self.is_reading = False

    async def _commit_waiting(
        self, waiting: list[tuple[Submission, float]], worker: Worker, app: App
    ) -> bool:
        """All that came during the last commit shares the next one."""
        try:
            offset = (await worker.claim(HOME)).offset or 0
        except OSError as error:
            log.warning("the store cannot be written, and will be tried again: %s", error)
            self.is_reading = False
            return False
        self.is_reading = True
        if not waiting:
            return True
        fetch = Fetch(
            HOME,
            [submission.value for submission, _ in waiting],
            np.array([arrival for _, arrival in waiting]),
            range(offset, offset + len(waiting)),
            {row: submission.reply_to for row, (submission, _) in enumerate(waiting)},
        )
        committed = await app.queue_fetch(fetch)
        return await committed

    def partition_of(self, subject: str) -> int:
        return HOME

    async def submit(self, submissions: Sequence[Submission]) -> None:
        # Records stay here after their request has given up, so the router's limits are not enough.
        size = self._waiting_bytes + sum(len(each.value) for each in submissions)
        if len(self._waiting) + len(submissions) > MAX_WAITING or size > MAX_WAITING_BYTES:
            raise BusyError
        now = time.time()
        self._waiting_bytes = size
        self._waiting += [(submission, now) for submission in submissions]
        self._has_waiting.set()

    async def publish(self, outbox: Sequence[OutgoingRecords]) -> None:
        pass

    async def answer(self, worker: str, answers: list[Answer]) -> None:
        pass
