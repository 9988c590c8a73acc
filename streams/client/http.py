"""The blocking client over HTTP."""

import time
from typing import Self

import urllib3

from .exchange import Exchange, NoReply, Reply, Request, Result, checked_url, common_headers, retrying
from .methods import Blocking
from .operations import Operations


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
