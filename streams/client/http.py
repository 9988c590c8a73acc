"""The blocking client over HTTP."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self

import urllib3

from ogive.schema.listings import ExportSummary

from .exchange import (
    Exchange,
    NoReply,
    Reply,
    Request,
    Result,
    body_of,
    checked_url,
    common_headers,
    retrying,
)
from .methods import Blocking
from .operations import Operations
from .targets import query, scale_path


class Client(Operations, Blocking):
    """Talks to `ogive serve` over connections that stay open. Threads may share one.

    A request is tried again if the connection fails or the service is busy. That never counts a response
    twice, because each one is sent with an id. Every method raises `RefusedError` for what the service
    refuses, and `ConnectionError` if the service fails or stays out of reach.

    Args:
        url: The service's address, with the path under which a proxy serves it, if any.
        token: The secret that goes with every request. By default the variable `OGIVE_TOKEN`, if that is set.
        timeout: The seconds to wait for a connection, and then for a reply.
        retries: How often a request is tried again. The pause doubles each time.

    Raises:
        ValueError: If the address or the token is malformed.

    >>> with Client(url) as client:
    ...     client.send({"subject": "ada", "item": "q7", "score": 1, "scale": "welcome"}).sequence
    1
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
        self._root = urllib3.util.parse_url(self.url).path or ""
        self._headers = common_headers(token)
        self._retries = retries
        self._pool = urllib3.connection_from_url(self.url, maxsize=32, timeout=timeout, retries=False)

    def export(
        self,
        folder: str | os.PathLike[str],
        scale: str = "default",
        *,
        since: str | None = None,
        csv: bool = False,
    ) -> ExportSummary:
        """Writes a scale's responses, abilities, items and alerts into a folder, in bounded memory.

        Args:
            folder: Where the four files go. They replace those of an earlier export once all are whole.
            scale: The scale's name.
            since: The `cursor` of an earlier export, or a time. Then only the responses that have come, or
                have been corrected, since then are written. Those that no longer count have `void` set.
            csv: Write CSV, and not Parquet.

        Returns:
            The count of rows in each file, and the cursor from which a later export can go on.

        Raises:
            RefusedError: If there is no such scale.
            ConnectionError: If the export is cut off. No file is then written.

        >>> _ = client.send({"subject": "ada", "score": 1, "scale": "exported"})
        >>> client.export("out", "exported").rows["responses"]
        1
        """
        from .export import export_scale  # Polars is slow to import

        request = Request("GET", f"{scale_path(scale)}/export{query(since=since)}")
        with self._streaming(request) as stream:
            return export_scale(stream, self, scale, Path(folder), csv=csv)

    def close(self) -> None:
        """Closes the connections, as the end of a `with` block does. Later calls raise `ConnectionError`.

        >>> Client(url).close()
        """
        self._retries = 0
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _perform(self, exchange: Exchange[Result]) -> Result:
        attempts = retrying(exchange, self.url, self._retries)
        try:
            attempt = next(attempts)
            while True:
                if attempt.pause:
                    time.sleep(attempt.pause)
                attempt = attempts.send(self._try(attempt.request))
        except StopIteration as end:
            result: Result = end.value
            return result

    @contextmanager
    def _streaming(self, request: Request) -> Iterator[Callable[[int], bytes]]:
        """Gives a function that reads so many bytes of the reply."""
        try:
            target = self._root + request.target
            reply = self._pool.urlopen(
                request.method, target, None, self._headers, redirect=False, preload_content=False
            )
            with closing(reply):
                if reply.status >= 300:
                    body_of(Reply(reply.status, reply.reason, "", reply.data), self.url)
                yield reply.read
        except urllib3.exceptions.HTTPError as error:
            raise ConnectionError(f"no whole answer from {self.url}: {error.__cause__ or error}") from error

    def _try(self, request: Request) -> Reply | NoReply:
        headers = {**self._headers, **request.headers}
        try:
            reply = self._pool.urlopen(
                request.method, self._root + request.target, request.body, headers, redirect=False
            )
        except urllib3.exceptions.HTTPError as error:
            # A refused connection and an unknown host are kinds of this timeout in urllib3.
            was_connected = not isinstance(error, urllib3.exceptions.ConnectTimeoutError)
            return NoReply(error.__cause__ or error, was_connected)
        return Reply(reply.status, reply.reason, reply.headers.get("Retry-After", ""), reply.data)
