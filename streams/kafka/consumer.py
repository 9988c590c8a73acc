"""Has Faust hold the consumer group, and lends its consumer to the `Reader`, which reads whole fetches.

Ogive uses three private names of Faust and aiokafka. All are in this file, each with its reason.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from mode.threads import WorkerThread

from ogive.schema.settings import Settings
from ogive.streams.worker.faust_app import App

from .topics import client_options

Result = TypeVar("Result")

_FETCH_BYTES = 2 * 1024 * 1024  # for each partition
_STOP_SECONDS = 5


class _DaemonThread(WorkerThread):
    """An app that is stopped while it starts leaves its thread running, and the process must still end."""

    def start(self) -> None:
        self.daemon = True
        super().start()


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    """Faust runs aiokafka's consumer in a thread, so that heartbeats go on while an agent computes."""

    Worker = _DaemonThread
    client: AIOKafkaConsumer

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        # Private. No setting of Faust skips aborted transactions without making its producer transactional,
        # and no public name gives the consumer, whose whole fetches cost 4 µs a record against Faust's 45.
        app: Any = self.app
        settings: Settings = app.settings
        self.client = AIOKafkaConsumer(
            group_id=settings.group,
            enable_auto_commit=False,
            auto_offset_reset="none",  # any other choice would pass over a gap in silence
            isolation_level="read_committed",
            max_partition_fetch_bytes=_FETCH_BYTES,
            session_timeout_ms=int(settings.session_timeout * 1000),
            heartbeat_interval_ms=int(settings.session_timeout * 100),
            max_poll_interval_ms=int(settings.session_timeout * 3000),  # then it leaves the group
            metadata_max_age_ms=30_000,
            **client_options(settings),
        )
        return self.client

    async def on_thread_stop(self) -> None:
        """With no broker, aiokafka's `stop` hangs or is cancelled, and the thread would never end."""
        await asyncio.wait([asyncio.create_task(super().on_thread_stop())], timeout=_STOP_SECONDS)


class GroupMember(driver.Consumer):
    """Faust's consumer. It joins the group and follows its rebalances, and neither reads nor seeks."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.is_connected = asyncio.Event()
        self._settled_rebalances = 0
        super().__init__(*arguments, **options)

    @property
    def generation(self) -> int | None:
        """Changes at each rebalance, and is None during one and before the first."""
        if self.flow_active and self._settled_rebalances:
            return self._settled_rebalances
        return None

    @property
    def assigned_partitions(self) -> list[int]:
        return sorted(assigned.partition for assigned in self.assignment())

    @property
    def reaches_group(self) -> bool:
        # Private. aiokafka tells in no other way that it has lost the group's coordinator. With this,
        # /readyz fails within a second of a broker's end, and without it after 15 seconds.
        return self._own_thread.client._coordinator.coordinator_id is not None

    async def call(self, work: Callable[[AIOKafkaConsumer], Coroutine[Any, Any, Result]]) -> Result:
        """Runs `work` on aiokafka's consumer, in that consumer's thread."""
        thread = self._own_thread
        running = asyncio.run_coroutine_threadsafe(work(thread.client), thread.thread_loop)
        return await asyncio.wrap_future(running)

    def _new_consumer_thread(self) -> _ConsumerThread:
        # Private. It is the only place where Faust lets the thread's class be chosen.
        self._own_thread = _ConsumerThread(self, loop=self.loop, beacon=self.beacon)
        return self._own_thread

    async def on_started(self) -> None:
        self.is_connected.set()

    def resume_flow(self) -> None:
        self._settled_rebalances += 1
        super().resume_flow()

    async def getmany(self, timeout: float) -> AsyncIterator[Any]:
        """Gives Faust's own loop no records."""
        await self.sleep(timeout)
        return
        yield

    async def perform_seek(self) -> None:
        """The reader seeks, between two fetches, so that no record from before can follow."""

    async def verify_all_partitions_active(self) -> None:
        """Faust would take the offsets that it does not commit itself for a stall."""


class _Transport(driver.Transport):
    Consumer = GroupMember


class _NoTables(TableManager):
    async def sleep(self, *_: Any, **__: Any) -> None:
        """Faust waits a second at the start for tables to be declared, and Ogive has none."""


class KafkaApp(App):
    """An app that subscribes to the topic of responses. Its `consumer` is a `GroupMember`."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.group, reads_kafka=True, TableManager=_NoTables, stream_wait_empty=False)
        self.settings = settings
        self.transport = _Transport(self.conf.broker, self)
        self.topics.add(self.topic(settings.responses_topic, acks=False))
