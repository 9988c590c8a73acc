"""The routes that monitoring calls."""

import asyncio

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ...state.stores import HOME, Table
from ..events import Problem
from .http import json_reply, refusal, route
from .worker import Worker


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
        """Answers 200 while this worker reads its partitions and reaches its store, and else 503."""
        if not self._worker.transport.is_reading:
            return refusal(503, Problem("this worker is not reading its partitions"))
        async with asyncio.timeout(2):
            await self._worker.store.get(HOME, Table.LAYOUT, [b"format"])
        return json_reply({"status": "ready"})
