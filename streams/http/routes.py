"""The HTTP routes. A handler's docstring, query and result are also its entry in /openapi.json."""

import asyncio
from typing import Annotated, Literal

import msgspec
from aiohttp import web
from msgspec import Meta, Raw, Struct

from ogive.engine.reads.parties import judges_in, leaderboard_of, tutors_in
from ogive.formats.banks.reading import parse_bank
from ogive.schema.events import (
    MAX_CANDIDATES,
    Name,
    Response,
    explain_malformed,
)
from ogive.schema.outputs import (
    Alert,
    AlertStatus,
    Decision,
    ItemResult,
    JudgeSummary,
    Ranked,
    SubjectSummary,
    Trajectory,
    TutorSummary,
)
from ogive.streams.queries.queries import Queries
from ogive.streams.queries.stored_alerts import Heading, alerts_as_json
from ogive.streams.tasks.erasing import erase_subject
from ogive.streams.worker.messages import Answer, Command
from ogive.streams.worker.worker import Worker

from .application import json_reply, route
from .guard import grant_of
from .submit import submit

SUBJECT_PATH = "/v1/scales/{scale}/subjects/{subject}"
_split = msgspec.json.Decoder(list[Raw]).decode


class OfScale(Struct):
    scale: Name


class OfSubject(OfScale):
    subject: Name


class NextQuery(OfSubject):
    session: Name | None = None
    candidates: Annotated[list[Name], Meta(max_length=MAX_CANDIDATES)] | None = None


class TrajectoryQuery(OfSubject):
    forecast: Annotated[list[float], Meta(max_length=1000)] = []


class ResultsQuery(OfSubject):
    version: Name


class AlertsQuery(Struct):
    scale: Name | None = None
    name: Name | None = None
    kind: Literal["regression", "improvement", "drift"] | None = None
    status: AlertStatus | None = None
    limit: Annotated[int, Meta(ge=1)] = 10_000


class OfAlert(Struct):
    id: Name


class LoadedBank(Struct):
    scale: str
    items: int
    bank_version: int


class Routes:
    def __init__(self, worker: Worker, queries: Queries) -> None:
        self._worker, self._queries = worker, queries

    @route(
        "POST",
        "/v1/responses",
        body=Response | list[Response],
        result=Decision | list[Decision],
        right="send",
    )
    async def respond(self, request: web.Request, _: None) -> web.Response:
        """Takes one response or an array, and replies with the decisions once they are durable."""
        body = await request.read()
        is_array = body.lstrip()[:1] == b"["
        raws = _elements(body) if is_array else [body]
        decisions = await submit(self._worker, request, raws, is_array=is_array)
        return json_reply(Raw(b"[%b]" % b",".join(decisions) if is_array else decisions[0]))

    @route("GET", f"{SUBJECT_PATH}/next", query=NextQuery, result=Decision)
    async def next(self, _: web.Request, query: NextQuery) -> web.Response:
        """The current decision; for a new subject or a new session, the first item."""
        return json_reply(
            await self._queries.next(query.scale, query.subject, query.session, query.candidates)
        )

    @route("GET", SUBJECT_PATH, query=OfSubject, result=SubjectSummary)
    async def subject(self, _: web.Request, query: OfSubject) -> web.Response:
        """A subject's count of responses, its ability and its skills."""
        return json_reply(await self._queries.subject(query.scale, query.subject))

    @route("DELETE", SUBJECT_PATH, query=OfSubject, status=204, right="administer")
    async def erase(self, _: web.Request, query: OfSubject) -> web.Response:
        """Erases a subject's responses, record, trajectory and alerts."""
        return relay(await erase_subject(self._worker, self._queries, query.scale, query.subject))

    @route("GET", f"{SUBJECT_PATH}/trajectory", query=TrajectoryQuery, result=Trajectory)
    async def trajectory(self, _: web.Request, query: TrajectoryQuery) -> web.Response:
        """The posterior of ability over time, with a forecast at each `forecast` position on its axis."""
        return json_reply(await self._queries.trajectory(query.scale, query.subject, query.forecast))

    @route("GET", f"{SUBJECT_PATH}/results", query=ResultsQuery, result=list[ItemResult])
    async def results(self, _: web.Request, query: ResultsQuery) -> web.Response:
        """How one version, or else the checkpoint at that step, did on each item."""
        return json_reply(await self._queries.results(query.scale, query.subject, query.version))

    @route("GET", "/v1/alerts", query=AlertsQuery, result=list[Alert], minds_scales=True)
    async def alerts(self, request: web.Request, query: AlertsQuery) -> web.Response:
        """Stored alerts, the newest first."""
        grant = grant_of(request)

        def is_wanted(alert: Heading) -> bool:
            return (
                grant.covers(alert.scale)
                and query.scale in (None, alert.scale)
                and query.name in (None, alert.name)
                and query.kind in (None, alert.kind)
                and query.status in (None, alert.status)
            )

        return json_reply(list(map(Raw, await alerts_as_json(self._worker, is_wanted, query.limit))))

    @route(
        "POST", "/v1/alerts/{id}/accept", query=OfAlert, result=Alert, right="administer", minds_scales=True
    )
    async def accept(self, request: web.Request, query: OfAlert) -> web.Response:
        """Takes the level that raised the alert as the baseline."""
        alert = await self._queries.alert(query.id, grant_of(request))
        return await self._command(Command("accept", alert.scale, alert.name, alert.id))

    @route("GET", "/v1/scales/{scale}/judges", query=OfScale, result=list[JudgeSummary])
    async def judges(self, _: web.Request, query: OfScale) -> web.Response:
        """Each judge's severity over time, its reliability and its biases."""
        return json_reply(judges_in(await self._queries.joint_model(query.scale)))

    @route("GET", "/v1/scales/{scale}/tutors", query=OfScale, result=list[TutorSummary])
    async def tutors(self, _: web.Request, query: OfScale) -> web.Response:
        """Each tutor's help over time, and the pace at which its students learn."""
        return json_reply(tutors_in(await self._queries.joint_model(query.scale)))

    @route("GET", "/v1/scales/{scale}/leaderboard", query=OfScale, result=list[Ranked])
    async def leaderboard(self, _: web.Request, query: OfScale) -> web.Response:
        """Judged and paired subjects, with intervals on their ranks within each comparable group."""
        return json_reply(leaderboard_of(await self._queries.joint_model(query.scale)))

    @route("GET", "/v1/scales/{scale}/bank", query=OfScale, result="text/csv")
    async def export_bank(self, _: web.Request, query: OfScale) -> web.Response:
        """The scale's items, with what has been learned of them."""
        return web.Response(
            body=await self._queries.bank(query.scale), content_type="text/csv", charset="utf-8"
        )

    @route(
        "PUT",
        "/v1/scales/{scale}/bank",
        query=OfScale,
        body="text/csv",
        result=LoadedBank,
        right="administer",
    )
    async def load_bank(self, request: web.Request, query: OfScale) -> web.Response:
        """Loads or replaces the scale's bank."""
        file = await request.read()
        bank = await asyncio.to_thread(parse_bank, file)
        return json_reply(
            LoadedBank(query.scale, len(bank), await self._queries.load_bank(query.scale, file, bank))
        )

    async def _command(self, command: Command) -> web.Response:
        (answer,) = await self._worker.router.ask(
            [(command.subject, msgspec.json.encode(command))], is_command=True
        )
        return relay(answer)


def _elements(body: bytes) -> list[bytes]:
    try:
        raws = _split(body)
    except (ValueError, RecursionError) as error:
        raise explain_malformed(body, error) from None
    return list(map(bytes, raws))


def relay(answer: Answer) -> web.Response:
    return json_reply(Raw(answer.body), answer.status) if answer.body else web.Response(status=answer.status)
