"""Makes Faust hand over whole fetches. Every private name of Faust and aiokafka that Ogive uses is here.

Faust's own loop costs 45 µs a record and acknowledges records that an agent failed on. This consumer keeps
Faust's group membership and leaves reading to a `Reader`, which takes its offsets from the store.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from mode.threads import WorkerThread

from ogive.schema.settings import Settings
from ogive.streams.worker.agents import App, faust_app

from .topics import client_options

Result = TypeVar("Result")

_FETCH_BYTES = 2 * 1024 * 1024  # for each partition
_STOP_SECONDS = 5


class Link:
    """The aiokafka consumer, which lives in a thread of its own, and the state of its group."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer

    @property
    def generation(self) -> int | None:
        """Changes at each rebalance, and is None during one and before the first."""
        return (self._consumer.settled_rebalances or None) if self._consumer.flow_active else None

    @property
    def reaches_group(self) -> bool:
        return self._consumer._thread._ensure_consumer()._coordinator.coordinator_id is not None

    @property
    def assignment(self) -> list[int]:
        return sorted(place.partition for place in self._consumer.assignment())

    async def call(self, work: Callable[[AIOKafkaConsumer], Coroutine[Any, Any, Result]]) -> Result:
        thread = self._consumer._thread
        running = asyncio.run_coroutine_threadsafe(work(thread._ensure_consumer()), thread.thread_loop)
        return await asyncio.wrap_future(running)


class _NoTables(TableManager):
    async def sleep(self, *_: Any, **__: Any) -> None:
        """Faust waits a second at the start for tables to be declared, and Ogive has none."""


class _Daemon(WorkerThread):
    """An app that is stopped while it starts leaves its thread running, and the process must still end."""

    def start(self) -> None:
        self.daemon = True
        super().start()


def kafka_app(settings: Settings) -> App:
    """An app that joins the group and reads nothing."""

    class Thread(driver.AIOKafkaConsumerThread):
        Worker = _Daemon

        def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
            return AIOKafkaConsumer(
                group_id=settings.group,
                enable_auto_commit=False,
                auto_offset_reset="earliest",  # if the stored offset has left the topic
                isolation_level="read_committed",
                max_partition_fetch_bytes=_FETCH_BYTES,
                session_timeout_ms=int(settings.session_timeout * 1000),
                heartbeat_interval_ms=int(settings.session_timeout * 100),
                max_poll_interval_ms=int(settings.session_timeout * 3000),  # then it leaves the group
                metadata_max_age_ms=30_000,
                **client_options(settings),
            )

        async def on_thread_stop(self) -> None:
            """With no broker, aiokafka's `stop` hangs or is cancelled, and the thread would never end."""
            await asyncio.wait([asyncio.create_task(super().on_thread_stop())], timeout=_STOP_SECONDS)

    class Consumer(driver.Consumer):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            self.settled_rebalances, self.is_connected = 0, asyncio.Event()
            super().__init__(*arguments, **options)

        async def on_started(self) -> None:
            self.is_connected.set()

        def _new_consumer_thread(self) -> Thread:
            return Thread(self, loop=self.loop, beacon=self.beacon)

        async def perform_seek(self) -> None:
            """The reader seeks, between two fetches, so that no record from before can follow."""

        def resume_flow(self) -> None:
            self.settled_rebalances += 1
            super().resume_flow()

        async def verify_all_partitions_active(self) -> None:
            """Faust would take the offsets that it does not commit itself for a stall."""

        async def _drain_messages(self, fetcher: Any) -> None:
            """Faust's own loop over records."""

    class Transport(driver.Transport):
        pass

    Transport.Consumer = Consumer
    app = faust_app(
        settings.group,
        reads_kafka=True,
        TableManager=_NoTables,
        stream_wait_empty=False,
        **settings.kafka_security.faust_options(),
    )
    app.transport = Transport(app.conf.broker, app)
    app.topics.add(app.topic(settings.responses_topic, acks=False))
    return app


async def run_reading(app: App, read: Callable[[Link], Awaitable[None]]) -> None:
    """Runs the app, and `read` beside it, until cancelled or until either fails."""
    consumer: Any = app.consumer

    async def keep_membership() -> None:
        await app.start()
        await app.wait_first(app._crashed, app._stopped)  # Faust only notes a crash
        raise app._crash_reason or OSError("the Kafka consumer stopped")

    async def keep_reading() -> None:
        # Faust would wait for an assignment, and so never hear that the group has refused this worker.
        await consumer.is_connected.wait()
        await read(Link(consumer))

    tasks = [asyncio.create_task(keep_membership()), asyncio.create_task(keep_reading())]
    try:
        await next(asyncio.as_completed(tasks))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await app.stop()
