"""Turns requests away before they take memory: under overload, while stopping, or if the store is unfit."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

from ogive.schema.events import MAX_REQUEST_BYTES, Problem
from ogive.streams.worker.request_router import BusyError
from ogive.streams.worker.worker import Worker

from .application import refusal

MAX_REQUESTS = 4096  # at once
MAX_BODY_BYTES = 128 * 1024 * 1024  # of all of them together
UPLOAD_SECONDS = 120
DRAIN_SECONDS = 15
_MONITORING = "/healthz", "/readyz", "/metrics"


class Admission:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._requests = self._bytes = 0

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in _MONITORING:
            return await handler(request)
        if self._worker.is_draining:
            (reply := refusal(503, Problem("this worker is stopping; nothing was taken"))).force_close()
            return reply
        if self._worker.unfit:
            return refusal(503, Problem(self._worker.unfit))
        if self._requests >= MAX_REQUESTS:
            raise BusyError
        self._requests += 1
        try:
            if not request.body_exists:
                return await handler(request)
            async with self._room_for(request):
                return await handler(request)
        finally:
            self._requests -= 1

    async def drain(self) -> None:
        """Takes no more requests, and gives those under way time to be answered."""
        self._worker.is_draining = True
        for _ in range(100 * DRAIN_SECONDS):
            if not self._requests:
                return
            await asyncio.sleep(0.01)

    @asynccontextmanager
    async def _room_for(self, request: web.Request) -> AsyncIterator[None]:
        """A body that is chunked or compressed counts as the largest, until all of it has come."""
        body = request.content
        stated = None if "Content-Encoding" in request.headers else request.content_length
        held = min(body.total_bytes if body.is_eof() else stated or MAX_REQUEST_BYTES, MAX_REQUEST_BYTES)
        if self._bytes + held > MAX_BODY_BYTES:
            raise BusyError

        def on_arrival() -> None:
            nonlocal held
            if held and not upload.expired():
                upload.reschedule(None)
                self._bytes, held = self._bytes - held + body.total_bytes, body.total_bytes

        self._bytes += held
        try:
            async with asyncio.timeout(UPLOAD_SECONDS) as upload:
                body.on_eof(on_arrival)
                yield
        finally:
            self._bytes, held = self._bytes - held, 0
