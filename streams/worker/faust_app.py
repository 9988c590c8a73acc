"""What Ogive adds to a Faust app: a channel of whole fetches, and timers that set their own pace."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple, TypeVarTuple

import faust
from faust.app.base import BootStrategy
from mode.utils.queues import FlowControlEvent, ThrowableQueue

from .messages import Fetch

log = logging.getLogger("Ogive")

Arguments = TypeVarTuple("Arguments")

CONCURRENT_FETCHES = 8  # while one partition waits for Redis or Kafka, another computes
RECORDS_AT_ONCE = 25_000  # each takes some kilobytes until it is committed
_FIRST_REST_SECONDS = 0.25
_USUAL_REST_SECONDS = 0.5
_FIRST_RETRY_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 8.0


class QueuedFetch(NamedTuple):
    fetch: Fetch
    committed: asyncio.Future[bool]  # the agent sets it


class App(faust.App):
    """Writes no files, and leaves HTTP, producing and the creation of topics to Ogive.

    Agents read whole fetches from the channel `fetches`, and not single records from a topic. Faust's own
    stream costs 45 µs a record against 4 µs, and acknowledges the records on which an agent has failed.
    """

    def __init__(self, name: str, *, reads_kafka: bool, **options: Any) -> None:
        super().__init__(
            name, web_enabled=False, topic_disable_leader=True, topic_allow_declare=False, **options
        )
        self.boot_strategy = BootStrategy(
            self, enable_kafka=reads_kafka, enable_kafka_producer=False, enable_sensors=False
        )
        self.fetches: Any = self.channel(maxsize=CONCURRENT_FETCHES)
        self._uncommitted: dict[asyncio.Future[bool], int] = {}  # with their counts of records
        self._runs_rounds = True

    async def queue_fetch(self, fetch: Fetch) -> asyncio.Future[bool]:
        """Waits for room in the channel. The future says whether the fetch was committed and published."""
        while sum(self._uncommitted.values()) >= RECORDS_AT_ONCE:
            await asyncio.wait(self._uncommitted, return_when=asyncio.FIRST_COMPLETED)
        committed = asyncio.get_running_loop().create_future()
        self._uncommitted[committed] = len(fetch.values)
        committed.add_done_callback(self._uncommitted.pop)
        await self.fetches.put(QueuedFetch(fetch, committed))
        return committed

    def paced_timer(
        self, do_round: Callable[[*Arguments], Awaitable[float | None]], *arguments: *Arguments
    ) -> None:
        """Like `timer`, for work whose cost varies or that needs a server.

        Each round may return the seconds to rest before the next. A round that fails is logged and tried
        again, where under `timer` it would crash the app.
        """

        async def repeat() -> None:
            retry_seconds = _FIRST_RETRY_SECONDS
            await asyncio.sleep(_FIRST_REST_SECONDS)
            while self._runs_rounds:
                try:
                    rest_seconds = await do_round(*arguments) or _USUAL_REST_SECONDS
                    retry_seconds = _FIRST_RETRY_SECONDS
                except Exception as error:
                    is_bug = not isinstance(error, OSError)
                    name = do_round.__qualname__.rpartition("<locals>.")[2]
                    log.warning("%s failed, and will be tried again: %s", name, error, exc_info=is_bug)
                    rest_seconds = retry_seconds
                    retry_seconds = min(2 * retry_seconds, _LONGEST_RETRY_SECONDS)
                await asyncio.sleep(rest_seconds)

        self.task(repeat)

    def end_paced_timers(self) -> None:
        """Starts no further round. Those under way are cancelled when the app stops."""
        self._runs_rounds = False

    async def run(self, feed: Coroutine[Any, Any, None]) -> None:
        """Runs the app beside `feed`, which queues the fetches, until cancelled or until either fails.

        `feed` is no service of the app, since those start only once the group has assigned partitions. It
        would then never hear that the group has refused this worker.
        """

        async def run_until_crashed() -> None:
            await self.start()
            await self.wait(asyncio.Future())  # which ends with the app
            raise self.crash_reason or OSError("the Faust app stopped")

        tasks = [asyncio.create_task(run_until_crashed()), asyncio.create_task(feed)]
        try:
            await next(asyncio.as_completed(tasks))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self.stop()

    async def on_first_start(self) -> None:
        """Faust would make folders for its tables."""

    def FlowControlQueue(self, maxsize: int | None = None, **_: Any) -> ThrowableQueue[Any]:
        """Faust's own queues are emptied at a rebalance, and whoever waits for a fetch in one would hang."""
        return ThrowableQueue(maxsize or 0, flow_control=FlowControlEvent(initially_suspended=False))
