"""The client over HTTP, for asyncio."""

import asyncio
import os
from functools import cached_property, partial
from io import BytesIO
from typing import Self

import aiohttp
from yarl import URL

from ogive.schema.listings import ExportSummary

from .exchange import Exchange, NoReply, Reply, Request, Result, checked_url, common_headers, retrying
from .http import Client
from .methods import Awaiting, with_coroutines
from .operations import Operations

MAX_CONNECTIONS = 100


@with_coroutines
class AsyncClient(Operations, Awaiting):
    """`Client` for asyncio: the same methods, retries and errors, and each call is awaited.

    It may be made anywhere, and is then used on one event loop, whose tasks may share it. Up to 100 requests
    are under way at once, and further ones wait their turn.

    Args:
        url: The service's address, with the path under which a proxy serves it, if any.
        token: The secret that goes with every request. By default the variable `OGIVE_TOKEN`, if that is set.
        timeout: The seconds that one attempt at a request may take, once it has its turn.
        retries: How often a request is tried again. The pause doubles each time.

    Raises:
        ValueError: If the address or the token is malformed.

    >>> async def main():
    ...     async with AsyncClient(url) as client:
    ...         answers = [{"subject": name, "score": 1, "scale": "together"} for name in ("ada", "bo")]
    ...         return await asyncio.gather(*map(client.send, answers))
    >>> [decision.subject for decision in asyncio.run(main())]
    ['ada', 'bo']
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        token: str | None = None,
        timeout: float = 60,
        retries: int = 7,
    ) -> None:
        self.url = checked_url(url)
        self._headers = common_headers(token)
        self._timeout = timeout
        self._retries = retries
        self._blocking = partial(Client, url, token=token, timeout=timeout, retries=retries)
        self._turns = asyncio.Semaphore(MAX_CONNECTIONS)

    async def export(
        self,
        folder: str | os.PathLike[str],
        scale: str = "default",
        *,
        since: str | None = None,
        csv: bool = False,
    ) -> ExportSummary:
        """Writes a scale's responses, abilities, items and alerts as files, in a thread.

        Args:
            folder: Where to write them.
            scale: The scale's name.
            since: The `cursor` of an earlier export, or a time. Only responses changed since are written.
            csv: Write CSV in place of Parquet.

        Returns:
            The count of rows in each file, and the cursor from which to go on.

        Raises:
            RefusedError: If there is no such scale, or `since` is not valid.

        >>> _ = client.send({"subject": "ada", "score": 1, "scale": "awaited"})
        >>> asyncio.run(AsyncClient(url).export("out", "awaited")).rows["responses"]
        1
        """

        def write() -> ExportSummary:
            with self._blocking() as client:
                return client.export(folder, scale, since=since, csv=csv)

        return await asyncio.to_thread(write)

    async def close(self) -> None:
        """Closes the connections, as the end of `async with` does. Later calls raise `ConnectionError`.

        >>> asyncio.run(AsyncClient(url).close())
        """
        await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """Made on first use, since it needs the running loop."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=MAX_CONNECTIONS),
            headers=self._headers,
            timeout=aiohttp.ClientTimeout(total=self._timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def _perform(self, exchange: Exchange[Result]) -> Result:
        attempts = retrying(exchange, self.url, self._retries)
        try:
            attempt = next(attempts)
            while True:
                if attempt.pause:
                    await asyncio.sleep(attempt.pause)
                async with self._turns:
                    outcome = await self._try(attempt.request)
                attempt = attempts.send(outcome)
        except StopIteration as end:
            result: Result = end.value
            return result

    async def _try(self, request: Request) -> Reply | NoReply:
        if self._session.closed:
            raise ConnectionError(f"the client of {self.url} is closed")
        url = URL(self.url + request.target, encoded=True)  # or a name such as ".." would leave the path
        body = None if request.body is None else BytesIO(request.body)  # written in pieces, between tasks
        try:
            async with self._session.request(
                request.method, url, data=body, headers=request.headers, allow_redirects=False
            ) as reply:
                content = await reply.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            return NoReply(error, was_connected=not isinstance(error, aiohttp.ClientConnectorError))
        return Reply(reply.status, reply.reason, reply.headers.get("Retry-After", ""), content)
