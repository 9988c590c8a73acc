"""The routes that monitoring calls."""

import asyncio
import logging

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ogive.schema.events import Problem
from ogive.state.stores import HOME
from ogive.streams.worker.worker import Worker

from .application import json_reply, refusal, route

log = logging.getLogger("Ogive")

_PROBE_SECONDS = 5


class HealthRoutes:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    @route("GET", "/metrics", result="text/plain")
    async def metrics(self, request: web.Request, _: None) -> web.Response:
        """This worker's metrics, for Prometheus."""
        body = generate_latest(self._worker.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    @route("GET", "/healthz", result=dict[str, str], right=None)
    async def health(self, request: web.Request, _: None) -> web.Response:
        """Answers while the process runs."""
        return json_reply({"status": "alive"})

    @route("GET", "/readyz", result=dict[str, str], right=None)
    async def readiness(self, request: web.Request, _: None) -> web.Response:
        """Answers 200 while this worker can measure and store responses, and else 503 with the cause."""
        if cause := await self._store_trouble() or self._worker.trouble():
            return refusal(503, Problem(cause))
        return json_reply({"status": "ready"})

    async def _store_trouble(self) -> str | None:
        """Anyone may ask, so the store's own words go to the log."""
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await asyncio.gather(*map(self._worker.store.probe, {HOME, *self._worker.partitions}))
        except OSError as error:
            log.warning("not ready: %r", error)
            return "the store does not take writes; the log has the cause"
        return None
