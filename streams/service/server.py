"""Starts and stops the service: store, transport, worker, background chores and HTTP."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web
from redis.exceptions import RedisError

from ...state.stores import Store
from ...state.stores.redis import RedisStore
from ...state.stores.sqlite import SqliteStore
from ..settings import Settings
from ..warming import warm_up
from .curator import Curator
from .embedded import EmbeddedTransport
from .http import application
from .messages import Transport
from .queries import Queries
from .routes import Routes
from .scales import bank_in
from .smoother import Smoother
from .worker import Worker

log = logging.getLogger("Ogive")

_ROUND_SECONDS = 1.0
_ROWS_PER_SECOND = 30_000  # of scales stored or loaded, which keeps that work to a few percent of a core
_SMOOTHING_REST = 4  # seconds of rest for each second of smoothing, while responses are waiting


@asynccontextmanager
async def serving(settings: Settings) -> AsyncIterator[asyncio.Task[None]]:
    """Runs the service inside a `with` block, from when it is ready. The task ends only if the service fails."""
    async with AsyncExitStack() as stack:
        for name in ["", *settings.scales]:
            if file := settings.of_scale(name).bank:
                bank_in(file)
        store, transport = await _open(settings, stack)
        worker = Worker(settings, store, transport)
        smoother = Smoother(worker)
        stack.callback(smoother.close)
        await asyncio.to_thread(warm_up)

        stack.push_async_callback(worker.release_all)
        reading = asyncio.create_task(transport.run(worker))
        stack.push_async_callback(_cancel, reading)
        await _listen(settings, Routes(worker, Queries(worker, smoother)), stack)
        for chore in _chores(worker, smoother):
            stack.push_async_callback(_cancel, asyncio.create_task(_repeat(chore)))
        while not transport.is_reading:
            if (await asyncio.wait([reading], timeout=0.01))[0]:
                reading.result()
        # A batch makes many objects and no cycles, so looking for cycles at the usual rate is wasted.
        gc.freeze()
        gc.set_threshold(200_000, 20, 20)
        yield reading


async def _open(settings: Settings, stack: AsyncExitStack) -> tuple[Store, Transport]:
    if bool(settings.kafka) != bool(settings.redis):
        raise ValueError("give both --kafka and --redis, or neither for the embedded service")
    if not settings.redis:
        file = SqliteStore(settings.data / "ogive.sqlite")
        stack.push_async_callback(file.close)
        await file.open(EmbeddedTransport.partitions, "http")
        return file, EmbeddedTransport()

    from ..kafka.transport import KafkaTransport

    store = RedisStore(settings.redis, settings.redis_prefix)
    transport = KafkaTransport(settings, store)
    stack.push_async_callback(store.close)
    stack.push_async_callback(transport.close)
    await transport.open()
    try:
        await store.open(transport.partitions, settings.responses_topic)
    except RedisError as error:
        raise OSError(f"Redis cannot be used: {error}") from None
    return store, transport


async def _listen(settings: Settings, routes: Routes, stack: AsyncExitStack) -> None:
    app = application(routes, routes.all, settings.host, settings.public_url)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=10, max_line_size=1 << 16)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, settings.host, settings.port, backlog=1024).start()
    settings.port = runner.addresses[0][1]  # port 0 asks for any free one


def _chores(worker: Worker, smoother: Smoother) -> list[Callable[[], Awaitable[float]]]:
    """Each does one round, and returns the seconds to rest before its next."""
    curator = Curator(worker)

    async def merge() -> float:
        return max(await curator.merge() / _ROWS_PER_SECOND, _ROUND_SECONDS)

    async def refresh() -> float:
        return max(await worker.scales.refresh() / _ROWS_PER_SECOND, _ROUND_SECONDS / 2)

    async def smooth() -> float:
        seconds = await smoother.catch_up()
        return _ROUND_SECONDS if seconds is None else max(_SMOOTHING_REST * seconds * worker.is_busy, 0.05)

    async def tidy() -> float:
        await worker.tidy()
        return _ROUND_SECONDS

    return [merge, refresh, smooth, tidy]


async def _repeat(chore: Callable[[], Awaitable[float]]) -> None:
    rest = _ROUND_SECONDS / 4
    while True:
        await asyncio.sleep(rest)
        try:
            rest = await chore()
        except Exception as error:
            is_plain = isinstance(error, OSError | RedisError)
            log.warning(
                "%s failed, and will be tried again: %r", chore.__name__, error, exc_info=not is_plain
            )
            rest = _ROUND_SECONDS


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
