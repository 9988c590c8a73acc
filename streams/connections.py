"""The store and the transport that the settings name, each closed with the stack that it is given."""

from contextlib import AsyncExitStack
from pathlib import Path
from typing import Protocol

from ogive.schema.settings import Settings
from ogive.state.stores import Store
from ogive.state.stores.sqlite import SqliteStore

from .worker.embedded import EmbeddedTransport
from .worker.faust_app import App
from .worker.messages import Transport
from .worker.worker import Worker


class RunnableTransport(Transport, Protocol):
    async def is_whole(self, partition: int) -> bool:
        """False if the store has lost some of a partition's state, and has not yet made it up."""

    def create_app(self, settings: Settings) -> App:
        """A Faust app with no agents or timers yet."""

    async def feed(self, app: App, worker: Worker) -> None:
        """Queues fetches for the app's agents until cancelled, or until it cannot go on."""


def file_of(settings: Settings) -> Path:
    return settings.data / "ogive.sqlite"


def source_of(settings: Settings) -> str:
    """What the store's offsets count."""
    return settings.responses_topic if settings.redis else "http"


def check_pairing(settings: Settings) -> None:
    if bool(settings.kafka) != bool(settings.redis):
        raise ValueError("give both --kafka and --redis, or neither for the embedded service")


async def connect_store(settings: Settings, stack: AsyncExitStack) -> Store:
    store: Store
    if settings.redis:
        from ogive.state.stores.redis import RedisStore

        store = RedisStore(settings.redis, settings.redis_prefix)
    else:
        store = SqliteStore(file_of(settings))
    stack.push_async_callback(store.close)
    await store.connect()
    return store


async def open_transport(settings: Settings, store: Store, stack: AsyncExitStack) -> RunnableTransport:
    """Creates the topics that are missing."""
    if not settings.kafka:
        return EmbeddedTransport()

    from ogive.state.stores.redis import RedisStore

    from .kafka.transport import KafkaTransport

    assert isinstance(store, RedisStore)
    transport = KafkaTransport(settings, store)
    stack.push_async_callback(transport.close)
    await transport.open()
    return transport
