"""What the blocking and the asynchronous client share: requests, retries and errors, without any I/O.

An operation is a generator. It yields each request that it needs, is sent the body of the reply, and returns
its result. `retrying` turns those requests into attempts, and a client only makes the attempts.
"""

import os
import re
from collections.abc import Generator, Mapping
from typing import NamedTuple, TypeVar

from msgspec.json import decode
from urllib3.util import parse_url

from ogive.schema.events import Problem

Result = TypeVar("Result")

MAX_FAILED_CONNECTIONS = 5  # three seconds: a service that is not there should be reported soon
FIRST_PAUSE_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 120
_BUSY = (429, 503)


class RefusedError(ValueError):
    """The request was refused, and would be refused again. Nothing is wrong with the connection.

    Args:
        message: What is wrong, in a sentence.
        status: The HTTP status, from 400 to 499: 401 for an unknown token, 404 for an unknown subject.
        cause: The kind of bad input, such as `missing_field` or `out_of_range`. None for other refusals.
        field: The field at fault, if there is one.
        index: The place of the bad response among all those given to `send_many`.

    Each argument is also an attribute.

    >>> try:
    ...     client.send_many([{"subject": "ada", "score": 1}, {"subject": "bo", "score": 7}])
    ... except RefusedError as refusal:
    ...     print(refusal.status, refusal.cause, refusal.field, refusal.index)
    400 out_of_range score 1
    """

    def __init__(
        self, message: str, status: int, cause: str | None, field: str | None, index: int | None
    ) -> None:
        super().__init__(message, status, cause, field, index)
        self.message = message
        self.status = status
        self.cause = cause
        self.field = field
        self.index = index

    def __str__(self) -> str:
        return self.message


class Request(NamedTuple):
    method: str
    target: str  # the path and the query, percent-encoded
    body: bytes | None = None
    headers: Mapping[str, str] = {}
    is_retried: bool = True


class Attempt(NamedTuple):
    """A request for the client to make, after a pause of so many seconds."""

    request: Request
    pause: float


class Reply(NamedTuple):
    status: int
    reason: str | None
    retry_after: str
    body: bytes


class NoReply(NamedTuple):
    error: BaseException
    was_connected: bool


Exchange = Generator[Request, bytes, Result]
Attempts = Generator[Attempt, Reply | NoReply, Result]


def ask(method: str, target: str, result: type[Result], body: bytes | None = None) -> Exchange[Result]:
    """One request, whose reply is JSON of the type `result`."""
    reply = yield Request(method, target, body)
    return decode(reply, type=result)


def retrying(exchange: Exchange[Result], url: str, retries: int) -> Attempts[Result]:
    """Runs an operation to its end. A request that fails raises inside the operation, where it was made."""
    try:
        request = next(exchange)
        while True:
            try:
                body = yield from _attempts_at(request, url, retries if request.is_retried else 0)
            except (RefusedError, ConnectionError) as error:
                request = exchange.throw(error)
            else:
                request = exchange.send(body)
    except StopIteration as end:
        result: Result = end.value
        return result


def _attempts_at(request: Request, url: str, retries: int) -> Attempts[bytes]:
    outcome = yield Attempt(request, pause=0)
    failed_connections = 0
    backoff = 0.0  # the first retry is at once, since a connection that lay idle may simply have been closed
    for _ in range(retries):
        if isinstance(outcome, NoReply):
            failed_connections += not outcome.was_connected
            if failed_connections > MAX_FAILED_CONNECTIONS:
                break
            pause = backoff
        elif outcome.status in _BUSY:
            asked = int(outcome.retry_after) if outcome.retry_after.isdecimal() else 0
            pause = max(backoff, asked)
        else:
            break
        outcome = yield Attempt(request, min(pause, LONGEST_PAUSE_SECONDS))
        backoff = max(2 * backoff, FIRST_PAUSE_SECONDS)
    return body_of(outcome, url)


def body_of(outcome: Reply | NoReply, url: str) -> bytes:
    if isinstance(outcome, NoReply):
        reason = str(outcome.error) or type(outcome.error).__name__
        raise ConnectionError(f"no answer from {url}: {reason}") from outcome.error
    if outcome.status < 300:
        return outcome.body
    try:
        problem = decode(outcome.body, type=Problem)
    except ValueError:  # from a proxy, or from another program on that port
        problem = Problem(f"{url} answered {outcome.status} {outcome.reason}")
    if outcome.status in _BUSY or not 400 <= outcome.status < 500:
        raise ConnectionError(problem.error)
    raise RefusedError(problem.error, outcome.status, problem.cause, problem.field, problem.index)


def checked_url(url: str) -> str:
    """The service's address, with its scheme and without a slash at the end."""
    if "@" in url:  # first, because every other error shows the address
        raise ValueError("the service's address may hold no password: give it as `token` or OGIVE_TOKEN")
    address = parse_url(url if "://" in url else f"http://{url}")
    if address.scheme not in ("http", "https") or not address.host:
        raise ValueError(f"{url!r} is not an HTTP address, such as http://127.0.0.1:8000")
    return address.url.rstrip("/")


def common_headers(token: str | None) -> dict[str, str]:
    secret = (os.environ.get("OGIVE_TOKEN", "") if token is None else token).strip()
    if not re.fullmatch("[!-~]*", secret):  # an HTTP library's own refusal would quote it
        raise ValueError("a token has only ASCII characters, and no spaces")
    headers = {"Content-Type": "application/json"}
    if secret:
        headers["Authorization"] = f"Bearer {secret}"
    return headers
