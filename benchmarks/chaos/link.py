"""A relay on loopback between the workers and their servers, which can be slowed, stalled and cut."""

import asyncio
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from deploy.processes import LOOPBACK

_CHUNK_BYTES = 4 << 20


class Link:
    """Passes what comes to each port of `routes` on to that port's value, in a thread of its own."""

    def __init__(self, routes: Mapping[int, int]) -> None:
        self.delay = 0.0  # seconds, each way
        self.is_stalled = False
        self._routes, self._writers = routes, set[asyncio.StreamWriter]()
        self._is_open, self._is_over = threading.Event(), asyncio.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    def __enter__(self) -> "Link":
        self._thread.start()
        self._is_open.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._is_over.set)
        self._thread.join()

    def cut(self) -> None:
        """Ends every connection, and drops what is on its way. New ones can be made at once."""
        self._loop.call_soon_threadsafe(lambda: [each.transport.abort() for each in self._writers])

    async def _serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        servers = [
            await asyncio.start_server(partial(self._relay, target), LOOPBACK, port, limit=_CHUNK_BYTES)
            for port, target in self._routes.items()
        ]
        self._is_open.set()
        await self._is_over.wait()
        for server in servers:
            server.close()

    async def _relay(self, target: int, asked: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        writers = {client}
        with suppress(OSError, asyncio.CancelledError):
            answered, server = await asyncio.open_connection(LOOPBACK, target, limit=_CHUNK_BYTES)
            writers.add(server)
            self._writers |= writers
            await asyncio.gather(self._carry(asked, server), self._carry(answered, client))
        self._writers -= writers
        for writer in writers:
            writer.close()

    async def _carry(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while chunk := await source.read(_CHUNK_BYTES):
                await asyncio.sleep(self.delay)
                while self.is_stalled:
                    await asyncio.sleep(0.05)
                sink.write(chunk)
                await sink.drain()
        sink.close()
