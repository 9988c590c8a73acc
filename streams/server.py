"""Starts and stops the service: the store, the transport, the Faust app and HTTP."""

import asyncio
import gc
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from aiohttp import ClientSession, web

from ogive.engine.warm_up import warm_up
from ogive.schema.events import MAX_REQUEST_BYTES
from ogive.schema.settings import Settings

from .app import add_agents, add_timers
from .connections import check_pairing, connect_store, open_transport, source_of
from .http.admission import Admission
from .http.application import application
from .http.bodies import BoundedRequest
from .http.forecast_routes import ForecastRoutes
from .http.guard import Guard
from .http.health_routes import HealthRoutes
from .http.history_routes import HistoryRoutes
from .http.otlp_routes import OtlpRoutes, errors_as_status
from .http.page_routes import HomeRoutes
from .http.platform_routes import ProtocolRoutes
from .http.routes import Routes
from .queries.queries import Queries
from .trajectories.smoother import Smoother
from .worker.migration import migrate
from .worker.scale_cache import bank_in, predict_ahead
from .worker.worker import Worker

_FINISH_SECONDS = 5.0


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
        await migrate(store, settings)
        worker = Worker(settings, store, transport)
        listener = stack.enter_context(_bind(settings))  # before the slow steps, and before joining the group
        session = await stack.enter_async_context(ClientSession())
        smoother = Smoother(worker)
        stack.callback(smoother.close)
        queries = Queries(worker, smoother)
        await asyncio.to_thread(warm_up)
        await predict_ahead(store, settings)

        app = transport.create_app(settings)
        add_agents(app, worker)
        add_timers(app, worker, queries, smoother, session)

        # The stack undoes these from last to first.
        stack.push_async_callback(worker.release_all)
        running = asyncio.create_task(app.run(transport.feed(app, worker)))
        stack.push_async_callback(_cancel, running)
        stack.push_async_callback(worker.finish, _FINISH_SECONDS)
        stack.callback(app.end_paced_timers)
        gc.freeze()  # what was imported lasts, and need never be searched for cycles
        web_app = application(_routes(worker, queries), settings)
        admission = Admission(worker, transport.is_whole)
        await _listen(web_app, admission, listener, stack)  # last, so that it drains first
        while not transport.is_reading:
            if (await asyncio.wait([running], timeout=0.01))[0]:
                running.result()
        # A batch makes many objects and no cycles, so looking for cycles at the usual rate is wasted.
        gc.set_threshold(1_000_000, 20, 20)
        sys.setswitchinterval(0.001)  # the loop waits this long for a fitting thread, after each system call
        yield running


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
        HistoryRoutes(worker, queries),
        ForecastRoutes(worker, queries),
        ProtocolRoutes(worker),
        OtlpRoutes(worker),
        HealthRoutes(worker),
        HomeRoutes(queries),
    ]


async def _listen(
    app: web.Application, admission: Admission, listener: socket.socket, stack: AsyncExitStack
) -> None:
    app.middlewares.append(admission.admit)
    app.middlewares.insert(0, errors_as_status)
    runner = web.AppRunner(
        app, access_log=None, shutdown_timeout=1, max_line_size=1 << 16, auto_decompress=False
    )
    await runner.setup()
    assert runner.server
    loop = asyncio.get_running_loop()
    runner.server.request_factory = partial(BoundedRequest, loop=loop, client_max_size=MAX_REQUEST_BYTES)
    stack.push_async_callback(runner.cleanup)
    stack.push_async_callback(admission.drain)
    await web.SockSite(runner, listener.dup(), backlog=1024).start()
    listener.close()  # or connections would still queue on it once the site has stopped


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
