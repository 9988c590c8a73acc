"""Turns requests away before they take memory: under overload, while stopping, or if the store is unfit."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

from ogive.schema.events import MAX_REQUEST_BYTES, Problem
from ogive.state.stores import HOME
from ogive.streams.queries.queries import NotFoundError
from ogive.streams.worker.request_router import BusyError
from ogive.streams.worker.worker import Worker

from .application import RefusalError, refusal
from .bodies import ON_READ

MAX_REQUESTS = 4096  # at once
MAX_BODY_BYTES = 128 * 1024 * 1024  # of all of them together
UPLOAD_SECONDS = 120
DRAIN_SECONDS = 15
_MONITORING = "/healthz", "/readyz", "/metrics"


class Admission:
    """`is_whole` says whether the store has all the state of a partition."""

    def __init__(self, worker: Worker, is_whole: Callable[[int], Awaitable[bool]]) -> None:
        self._worker = worker
        self._is_whole = is_whole
        self._requests = 0
        self._bytes = 0

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in _MONITORING:
            return await handler(request)
        if self._worker.is_draining:
            reply = refusal(503, Problem("this worker is stopping; nothing was taken"))
            reply.force_close()
            return reply
        if self._worker.unfit:
            return refusal(503, Problem(self._worker.unfit))
        if self._requests >= MAX_REQUESTS:
            raise BusyError
        self._requests += 1
        try:
            if request.body_exists:
                async with self._room_for_body(request):
                    return await self._answer(request, handler)
            return await self._answer(request, handler)
        finally:
            self._requests -= 1

    async def drain(self) -> None:
        """Takes no more requests, and gives those under way time to be answered."""
        self._worker.is_draining = True
        for _ in range(100 * DRAIN_SECONDS):
            if not self._requests:
                return
            await asyncio.sleep(0.01)

    async def _answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """A store that has just lost its data would have a read say that a known subject is new.

        The data may be lost during the read, or be made up during it. So the store is checked on both sides.
        """
        if request.method != "GET":
            return await handler(request)
        await self._check_store(request)
        try:
            reply = await handler(request)
        except NotFoundError:
            await self._check_store(request)
            raise
        await self._check_store(request)
        return reply

    async def _check_store(self, request: web.Request) -> None:
        subject = request.match_info.get("subject")
        partition = self._worker.transport.partition_of(subject) if subject else HOME
        if not await self._is_whole(partition):
            raise RefusalError(503, Problem("the store lacks responses, which are being read again"))

    @asynccontextmanager
    async def _room_for_body(self, request: web.Request) -> AsyncIterator[None]:
        """A body counts at its stated length, or else as the largest, until it is read and decompressed."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            if self._bytes - held + size > MAX_BODY_BYTES:
                raise BusyError
            self._bytes += size - held
            held = size

        def on_read(size: int) -> None:
            if not upload.expired():
                upload.reschedule(None)
            hold(size)

        content = request.content
        stated = content.total_bytes if content.is_eof() else request.content_length
        hold(min(stated or MAX_REQUEST_BYTES, MAX_REQUEST_BYTES))
        try:
            async with asyncio.timeout(UPLOAD_SECONDS) as upload:
                request[ON_READ] = on_read
                yield
        finally:
            self._bytes -= held
