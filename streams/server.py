"""Starts and stops the service: store, transport, worker, background chores and HTTP."""

import asyncio
import gc
import logging
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import ClientSession, web

from ogive.engine.warm_up import warm_up
from ogive.schema.settings import Settings

from .connections import check_pairing, connect_store, open_transport, source_of
from .http.admission import Admission
from .http.application import application
from .http.forecast_routes import ForecastRoutes
from .http.guard import Guard
from .http.health_routes import HealthRoutes
from .http.page_routes import HomeRoutes
from .http.platform_routes import ProtocolRoutes
from .http.routes import Routes
from .queries.queries import Queries
from .tasks.delivery import Alertmanager, Webhook
from .tasks.erasures import repeat_erasures
from .tasks.expiry import expire_idle_subjects
from .tasks.idle_runs import close_idle_runs
from .tasks.joint_solve import JointSolveTask
from .tasks.scale_merger import ScaleMerger
from .tasks.skill_survey import SkillSurvey
from .tasks.watchlist import WatchList
from .trajectories.smoother import Smoother
from .worker.scale_cache import bank_in, predict_ahead
from .worker.worker import Worker

log = logging.getLogger("Ogive")

_ROUND_SECONDS = 1.0
_FINISH_SECONDS = 5.0
_COLLECTING_SECONDS = 30.0
_LONGEST_RETRY_SECONDS = 8.0
_ROWS_PER_SECOND = 30_000  # of scales stored or loaded, which keeps that work to a few percent of a core
_SMOOTHING_REST = 4  # seconds of rest for each second of smoothing, while responses are waiting


@asynccontextmanager
async def serving(settings: Settings) -> AsyncIterator[asyncio.Task[None]]:
    """Runs the service in a `with` block, from when it is ready. The task ends only if the service fails."""
    Guard(settings)  # refuses unsafe settings before anything listens
    async with AsyncExitStack() as stack:
        for name in ["", *settings.scales]:
            if file := settings.of_scale(name).bank:
                bank_in(file)
        check_pairing(settings)
        store = await connect_store(settings, stack)
        transport = await open_transport(settings, store, stack)
        await store.open(transport.partitions, source_of(settings))
        worker = Worker(settings, store, transport)
        listener = stack.enter_context(_bind(settings))  # before the slow steps, and before joining the group
        session = await stack.enter_async_context(ClientSession())
        smoother = Smoother(worker)
        stack.callback(smoother.close)
        queries = Queries(worker, smoother)
        await asyncio.to_thread(warm_up)
        await predict_ahead(store, settings)

        stack.push_async_callback(worker.release_all)
        reading = asyncio.create_task(transport.run(worker))
        stack.push_async_callback(_cancel, reading)
        stack.push_async_callback(worker.finish, _FINISH_SECONDS)
        gc.freeze()  # what was imported lasts, and need never be searched for cycles
        for task in [*_tasks(worker, queries, smoother), *_deliveries(worker, session)]:
            stack.push_async_callback(_cancel, asyncio.create_task(_repeat(task)))
        if settings.kafka and settings.source_topic:
            from .kafka.bridge import Bridge

            stack.push_async_callback(_cancel, asyncio.create_task(_repeat(Bridge(worker).run)))
        await _listen(worker, listener, _routes(worker, queries), stack)  # last, so that it drains first
        while not transport.is_reading:
            if (await asyncio.wait([reading], timeout=0.01))[0]:
                reading.result()
        # A batch makes many objects and no cycles, so looking for cycles at the usual rate is wasted.
        gc.set_threshold(1_000_000, 20, 20)
        sys.setswitchinterval(0.001)  # the loop waits this long for a fitting thread, after each system call
        yield reading


def _bind(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        problem = str(error.strerror).partition(" (while")[0]
        raise OSError(f"port {settings.port} on {settings.host} cannot be used: {problem}") from None
    settings.port = listener.getsockname()[1]  # port 0 asks for any free one
    return listener


def _routes(worker: Worker, queries: Queries) -> list[object]:
    return [
        Routes(worker, queries),
        ForecastRoutes(worker, queries),
        ProtocolRoutes(worker),
        HealthRoutes(worker),
        HomeRoutes(queries),
    ]


async def _listen(
    worker: Worker, listener: socket.socket, routes: list[object], stack: AsyncExitStack
) -> None:
    app, admission = application(routes, worker.settings), Admission(worker)
    app.middlewares.append(admission.admit)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, max_line_size=1 << 16)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    stack.push_async_callback(admission.drain)
    await web.SockSite(runner, listener.dup(), backlog=1024).start()
    listener.close()  # or connections would still queue on it once the site has stopped


def _tasks(worker: Worker, queries: Queries, smoother: Smoother) -> list[Callable[[], Awaitable[float]]]:
    """Each does one round, and returns the seconds to rest before its next."""
    merger = ScaleMerger(worker)

    async def merge() -> float:
        return max(await merger.merge() / _ROWS_PER_SECOND, _ROUND_SECONDS)

    async def refresh() -> float:
        return max(await worker.scales.refresh() / _ROWS_PER_SECOND, _ROUND_SECONDS / 2)

    async def smooth() -> float:
        seconds = await smoother.catch_up()
        return _ROUND_SECONDS if seconds is None else max(_SMOOTHING_REST * seconds * worker.is_busy, 0.05)

    async def close_runs() -> float:
        return await close_idle_runs(worker)

    async def expire() -> float:
        return await expire_idle_subjects(worker)

    async def erase_again() -> float:
        return await repeat_erasures(worker, queries)

    async def clear_outbox() -> float:
        await worker.clear_outbox()
        return _ROUND_SECONDS

    async def collect_cycles() -> float:
        """Python goes by the count of objects, and a few that a failure left can hold a whole fetch."""
        gc.collect()
        return _COLLECTING_SECONDS

    solve, watch = JointSolveTask(worker, merger).solve, WatchList(worker, queries).refresh
    return [
        merge,
        solve,
        refresh,
        smooth,
        close_runs,
        expire,
        erase_again,
        watch,
        SkillSurvey(worker, queries).refresh,
        clear_outbox,
        collect_cycles,
    ]


def _deliveries(worker: Worker, session: ClientSession) -> Iterator[Callable[[], Awaitable[None]]]:
    if url := worker.settings.webhook:
        yield Webhook(worker, session, str(url)).deliver
    if url := worker.settings.alertmanager:
        yield Alertmanager(worker, session, str(url)).reconcile


async def _repeat(task: Callable[[], Awaitable[float | None]]) -> None:
    rest, retry = _ROUND_SECONDS / 4, _ROUND_SECONDS
    while True:
        await asyncio.sleep(rest)
        try:
            rest, retry = await task() or _ROUND_SECONDS / 2, _ROUND_SECONDS
        except Exception as error:
            name, is_plain = task.__qualname__.rpartition(">.")[2], isinstance(error, OSError)
            log.warning("%s failed, and will be tried again: %s", name, error, exc_info=not is_plain)
            rest, retry = retry, min(2 * retry, _LONGEST_RETRY_SECONDS)


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
