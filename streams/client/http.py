"""The client over HTTP."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Self
from urllib.parse import quote, urlencode

import urllib3
from msgspec.json import decode

from ogive.schema.events import MAX_REQUEST_BYTES, MAX_RESPONSES_PER_REQUEST, Problem, Response
from ogive.schema.listings import Order, ScaleList, Standings
from ogive.schema.outputs import (
    Alert,
    Decision,
    Forecast,
    ItemResult,
    JudgeSummary,
    Places,
    Ranked,
    RegisteredForecast,
    SubjectSummary,
    Trajectory,
    TutorSummary,
    each_of,
)

from .encoding import encode, with_id


class RefusedError(ValueError):
    """The service answered with a 4xx `status`. `index` is the place of a bad response among those given."""

    def __init__(
        self, message: str, status: int, cause: str | None, field: str | None, index: int | None
    ) -> None:
        super().__init__(message, status, cause, field, index)
        self.message, self.status, self.cause, self.field, self.index = message, status, cause, field, index

    def __str__(self) -> str:
        return self.message


class Client:
    """Talks to `ogive serve` over connections that stay open. Threads may share one.

    A request is tried again, up to `retries` times, if the connection fails or the service is busy. That
    never counts a response twice, because each one is sent with an id. What the service refuses raises
    `RefusedError`; a service that fails or stays out of reach raises `ConnectionError`.

    `token` goes with every request. Without one it is the variable `OGIVE_TOKEN`, if that is set.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        token: str | None = None,
        timeout: float = 60,
        retries: int = 7,
    ) -> None:
        if "@" in url:  # first, because every other error shows the address
            raise ValueError("the service's address may hold no password: give it as `token` or OGIVE_TOKEN")
        address = urllib3.util.parse_url(url if "://" in url else f"http://{url}")
        if address.scheme not in ("http", "https") or not address.host:
            raise ValueError(f"{url!r} is not an HTTP address, such as http://127.0.0.1:8000")
        self.url = address.url.rstrip("/")
        self._root = (address.path or "").rstrip("/")
        retry = urllib3.Retry(
            retries,
            connect=min(retries, 5),  # three seconds; a busy service gets twelve
            allowed_methods=None,
            status_forcelist=(429, 503),
            backoff_factor=0.1,
            raise_on_status=False,
        )
        headers = {"Content-Type": "application/json"} | _authorization(token)
        self._pool = urllib3.connection_from_url(
            self.url, maxsize=32, timeout=timeout, retries=retry, headers=headers
        )

    def send(self, response: Response) -> Decision:
        """Returns the decision once the response is durable."""
        return decode(self._request("POST", "/v1/responses", encode(with_id(response))), type=Decision)

    def send_many(self, responses: Iterable[Response]) -> list[Decision]:
        """Returns the decisions in order.

        A request carries up to 10,000 responses and is refused whole for one bad one. Earlier requests stand.
        """
        return self.send_encoded(encode(with_id(response)) for response in responses)

    def send_encoded(self, responses: Iterable[bytes]) -> list[Decision]:
        """Like `send_many`, for responses that are JSON objects already, each with an id."""
        decisions: list[Decision] = []
        for batch in _requests_of(responses):
            body = b"[%b]" % b",".join(batch)
            reply = self._request("POST", "/v1/responses", body, first_index=len(decisions))
            decisions += decode(reply, type=list[Decision])
        return decisions

    def next(
        self,
        subject: str,
        scale: str = "default",
        *,
        session: str | None = None,
        candidates: Iterable[str] = (),
    ) -> Decision:
        """The current decision; for a new subject or a new session, the first item."""
        query = _query([("session", session), *(("candidates", item) for item in each_of(candidates))])
        return decode(self._request("GET", f"{_subject_path(scale, subject)}/next{query}"), type=Decision)

    def subject(self, subject: str, scale: str = "default") -> SubjectSummary:
        return decode(self._request("GET", _subject_path(scale, subject)), type=SubjectSummary)

    def subjects(
        self,
        scale: str = "default",
        *,
        search: str = "",
        order: Order = "highest",
        offset: int = 0,
        limit: int = 50,
    ) -> Standings:
        """Part of a scale's subjects, in order of ability."""
        query = _query([("search", search), ("order", order), ("offset", offset), ("limit", limit)])
        return decode(self._request("GET", f"/v1/scales/{_segment(scale)}/subjects{query}"), type=Standings)

    def scales(self, *, search: str = "", offset: int = 0, limit: int = 50) -> ScaleList:
        query = _query([("search", search), ("offset", offset), ("limit", limit)])
        return decode(self._request("GET", f"/v1/scales{query}"), type=ScaleList)

    def trajectory(
        self, subject: str, scale: str = "default", *, forecast: Iterable[float] = ()
    ) -> Trajectory:
        """The posterior of ability over time, with a forecast at the given positions on its axis."""
        query = _query([("forecast", float(position)) for position in forecast])
        return decode(
            self._request("GET", f"{_subject_path(scale, subject)}/trajectory{query}"), type=Trajectory
        )

    def forecast(
        self,
        subject: str,
        scale: str = "default",
        *,
        at: Places = (),
        ahead: Places = (),
        goal: float | None = None,
        goal_score: float | None = None,
    ) -> Forecast:
        """Ability and expected score at later times or steps, or so far `ahead`, such as "30d"."""
        places = [*(("at", each) for each in each_of(at)), *(("ahead", each) for each in each_of(ahead))]
        query = _query([*places, ("goal", goal), ("goal_score", goal_score)])
        return decode(self._request("GET", f"{_subject_path(scale, subject)}/forecast{query}"), type=Forecast)

    def register_forecast(
        self, subject: str, scale: str = "default", *, at: float | str
    ) -> RegisteredForecast:
        """Has the service write a forecast down, and score it when its time comes."""
        path = f"{_subject_path(scale, subject)}/forecasts{_query([('at', at)])}"
        return decode(self._request("POST", path), type=RegisteredForecast)

    def results(self, subject: str, scale: str = "default", *, version: str) -> list[ItemResult]:
        """How a version, or else the checkpoint at that step, did on each item."""
        path = f"{_subject_path(scale, subject)}/results{_query([('version', version)])}"
        return decode(self._request("GET", path), type=list[ItemResult])

    def erase(self, subject: str, scale: str = "default") -> None:
        self._request("DELETE", _subject_path(scale, subject))

    def alerts(self, scale: str | None = None, status: str | None = None) -> list[Alert]:
        query = _query([("scale", scale), ("status", status)])
        return decode(self._request("GET", f"/v1/alerts{query}"), type=list[Alert])

    def accept(self, alert_id: str) -> Alert:
        """Takes the level that raised the alert as the new baseline."""
        return decode(self._request("POST", f"/v1/alerts/{_segment(alert_id)}/accept"), type=Alert)

    def judges(self, scale: str = "default") -> list[JudgeSummary]:
        return decode(self._request("GET", f"/v1/scales/{_segment(scale)}/judges"), type=list[JudgeSummary])

    def tutors(self, scale: str = "default") -> list[TutorSummary]:
        return decode(self._request("GET", f"/v1/scales/{_segment(scale)}/tutors"), type=list[TutorSummary])

    def leaderboard(self, scale: str = "default") -> list[Ranked]:
        return decode(self._request("GET", f"/v1/scales/{_segment(scale)}/leaderboard"), type=list[Ranked])

    def load_bank(self, file: bytes, scale: str = "default") -> int:
        """Loads or replaces a scale's bank from the bytes of a file, and returns its `bank_version`."""
        return int(decode(self._request("PUT", f"/v1/scales/{_segment(scale)}/bank", file))["bank_version"])

    def export_bank(self, scale: str = "default") -> bytes:
        """The scale's items as CSV, with what has been learned of them."""
        return self._request("GET", f"/v1/scales/{_segment(scale)}/bank")

    def close(self) -> None:
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _request(self, method: str, path: str, body: bytes | None = None, first_index: int = 0) -> bytes:
        try:
            reply = self._pool.urlopen(method, self._root + path, body, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            reason = getattr(error, "reason", error)
            raise ConnectionError(f"no answer from {self.url}: {reason.__cause__ or reason}") from error
        if reply.status < 300:
            return reply.data
        try:
            problem = decode(reply.data, type=Problem)
        except ValueError:  # from a proxy, or from another program on that port
            problem = Problem(f"{self.url} answered {reply.status} {reply.reason}")
        if reply.status == 429 or not 400 <= reply.status < 500:
            raise ConnectionError(problem.error)
        index = None if problem.index is None else first_index + problem.index
        raise RefusedError(problem.error, reply.status, problem.cause, problem.field, index)


def _authorization(token: str | None) -> dict[str, str]:
    secret = (os.environ.get("OGIVE_TOKEN", "") if token is None else token).strip()
    if not re.fullmatch("[!-~]*", secret):  # http.client's own refusal would quote it
        raise ValueError("a token has only ASCII characters, and no spaces")
    return {"Authorization": f"Bearer {secret}"} if secret else {}


def _requests_of(responses: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = len(b"[]")
    for response in responses:
        if batch and (len(batch) == MAX_RESPONSES_PER_REQUEST or size + len(response) >= MAX_REQUEST_BYTES):
            yield batch
            batch, size = [], len(b"[]")
        batch.append(response)
        size += len(response) + len(b",")
    if batch:
        yield batch


def _subject_path(scale: str, subject: str) -> str:
    return f"/v1/scales/{_segment(scale)}/subjects/{_segment(subject)}"


def _segment(name: str) -> str:
    if name == "":
        raise ValueError("a scale, a subject or an alert cannot have an empty name")
    # `quote` leaves dots, but "." and ".." would be read as steps in the path.
    return quote(str(name), safe="").replace(".", "%2E")


def _query(pairs: Iterable[tuple[str, object]]) -> str:
    given = [(name, value) for name, value in pairs if value is not None]
    return f"?{urlencode(given)}" if given else ""
