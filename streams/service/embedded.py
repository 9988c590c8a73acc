"""The transport of the embedded service: one partition, fed straight from HTTP."""

import asyncio
import time
from collections.abc import Sequence

import numpy as np

from ...state.stores import HOME
from .agents import Agents, faust_app
from .messages import Answer, Fetch, Letters, Submission
from .worker import Worker


class EmbeddedTransport:
    partitions = 1
    publishes = False  # every decision is someone's HTTP reply, and alerts are stored

    def __init__(self) -> None:
        self.is_reading = False
        self._waiting: list[tuple[Submission, float]] = []
        self._has_waiting = asyncio.Event()

    async def run(self, worker: Worker) -> None:
        app = faust_app(worker.settings.group, reads_kafka=False)
        agents = Agents(app, worker)
        await app.start()
        try:
            await worker.claim(HOME)
            self.is_reading = True
            while await self._has_waiting.wait():
                await self._pass_on(worker, agents)
        finally:
            self.is_reading = False
            await app.stop()

    async def _pass_on(self, worker: Worker, agents: Agents) -> None:
        """All that came during the last commit shares the next one."""
        offset = (await worker.claim(HOME)).offset or 0
        waiting, self._waiting = self._waiting, []
        self._has_waiting.clear()
        fetch = Fetch(
            HOME,
            [submission.value for submission, _ in waiting],
            np.array([arrival for _, arrival in waiting]),
            range(offset, offset + len(waiting)),
            {row: submission.ticket for row, (submission, _) in enumerate(waiting)},
        )
        if not await (await agents.hand_over(fetch)):
            worker.exchange.fail({ticket.request for ticket in fetch.tickets.values()})

    def partition_of(self, subject: str) -> int:
        return HOME

    async def submit(self, submissions: Sequence[Submission]) -> None:
        now = time.time()
        self._waiting += [(submission, now) for submission in submissions]
        self._has_waiting.set()

    async def publish(self, outbox: Sequence[Letters]) -> None:
        pass

    async def answer(self, worker: str, answers: list[Answer]) -> None:
        pass
