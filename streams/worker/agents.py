"""The Faust agents. They take whole fetches from a channel, whichever transport fills it."""

import asyncio
import logging
from collections.abc import AsyncIterable
from typing import Any, NamedTuple

import faust
from faust.app.base import BootStrategy
from mode.utils.queues import FlowControlEvent, ThrowableQueue

from .messages import Fetch
from .worker import Worker

log = logging.getLogger("Ogive")

_CONCURRENT_FETCHES = 8  # while one partition waits for Redis or Kafka, another computes
RECORDS_AT_ONCE = 25_000  # each takes some kilobytes until it is committed


class App(faust.App):
    def FlowControlQueue(self, maxsize: int | None = None, **_: Any) -> ThrowableQueue[Any]:
        """Faust's own queues are emptied at a rebalance, and whoever waits for a fetch in one would hang."""
        return ThrowableQueue(maxsize or 0, flow_control=FlowControlEvent(initially_suspended=False))


def faust_app(name: str, *, reads_kafka: bool, **options: Any) -> App:
    """An app that writes no files, and leaves HTTP, producing and topic creation to Ogive."""

    class Boot(BootStrategy):
        enable_kafka = enable_kafka_consumer = reads_kafka
        enable_kafka_producer = enable_web = enable_sensors = False

    class OwnApp(App):
        BootStrategy = Boot

        async def on_first_start(self) -> None:
            pass

    return OwnApp(name, web_enabled=False, topic_disable_leader=True, topic_allow_declare=False, **options)


class _Delivery(NamedTuple):
    fetch: Fetch
    taken: asyncio.Future[bool]


class Agents:
    def __init__(self, app: faust.App, worker: Worker) -> None:
        self._channel: Any = app.channel(maxsize=_CONCURRENT_FETCHES)
        self._in_hand: dict[asyncio.Future[bool], int] = {}  # with their counts of records

        async def measure(deliveries: AsyncIterable[Any]) -> None:
            async for fetch, taken in deliveries:
                try:
                    is_taken = await worker.process(fetch)
                except Exception:
                    log.exception("partition %d could not be processed", fetch.partition)
                    is_taken = False
                if not taken.done():
                    taken.set_result(is_taken)

        app.agent(self._channel, name="ogive.measure", concurrency=_CONCURRENT_FETCHES)(measure)

    async def hand_over(self, fetch: Fetch) -> asyncio.Future[bool]:
        """Queues a fetch once there is room. The future says whether it was committed and published."""
        while sum(self._in_hand.values()) >= RECORDS_AT_ONCE:
            await asyncio.wait(self._in_hand, return_when=asyncio.FIRST_COMPLETED)
        taken = asyncio.get_running_loop().create_future()
        self._in_hand[taken] = len(fetch.values)
        taken.add_done_callback(self._in_hand.pop)
        await self._channel.put(_Delivery(fetch, taken))
        return taken
