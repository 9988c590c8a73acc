"""The routes by which learning platforms send xAPI statements and Caliper events."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from email import message_from_bytes
from functools import partial
from typing import Annotated, Any
from uuid import uuid4

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from ogive.formats.platforms import caliper, xapi
from ogive.formats.platforms.outcomes import Outcome, Reason, Skipped, shaped
from ogive.formats.platforms.repeats import Report, find_repeats
from ogive.schema.corrections import CorrectionMessage, voiding_of
from ogive.schema.events import (
    MAX_REQUEST_BYTES,
    MAX_RESPONSES_PER_REQUEST,
    InvalidResponseError,
    Name,
    Problem,
    explain_malformed,
    parse_response,
)
from ogive.streams.worker.messages import command_for
from ogive.streams.worker.skip_counter import skip_counter_of
from ogive.streams.worker.worker import Worker

from .application import RefusalError, json_reply, route
from .guard import grant_of
from .submit import submit

_JSON = "application/json"
_XAPI, _CALIPER = "/v1/scales/{scale}/xapi", "/v1/scales/{scale}/caliper"
_VERSION_HEADER = "X-Experience-API-Version"
_VERSIONS = {"1.0": "1.0.3", "2.0": "2.0.0"}  # the latest patch of each
_UUID = r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
_xapi_route = partial(route, headers=((_VERSION_HEADER, _VERSIONS["1.0"]),))


class ScaleOfEvents(Struct, forbid_unknown_fields=True):
    scale: Name


class OfStatement(ScaleOfEvents, rename="camel"):
    statement_id: Annotated[str, Meta(pattern=_UUID)] | None = None  # Ralph forwards a PUT without it


class XapiAbout(Struct):
    version: list[str]


class CaliperAbout(Struct, rename="camel"):
    versions: tuple[str, ...]
    max_payload_size: int


class _EnvelopeOutline(Struct):
    data: list[msgspec.Raw] = []


_decode_outline = msgspec.json.Decoder(list[msgspec.Raw] | _EnvelopeOutline).decode


class ProtocolRoutes:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._skipped = skip_counter_of(worker)

    @_xapi_route(
        "POST", f"{_XAPI}/statements", query=ScaleOfEvents, body=_JSON, result=list[str], right="send"
    )
    async def post_statements(self, request: web.Request, query: ScaleOfEvents) -> web.Response:
        """Takes one xAPI statement or an array, and replies with their ids once they are durable."""
        version = _version_of(request)
        body = await _statements_in(request)
        statements = body if isinstance(body, list) else [body]
        ids = [_give_id(statement, index) for index, statement in enumerate(statements)]
        _refuse_clashing_ids(statements)
        await self._take(request, query.scale, "xapi", statements, xapi.read)
        reply = json_reply(ids)
        reply.headers[_VERSION_HEADER] = version
        return reply

    @_xapi_route("PUT", f"{_XAPI}/statements", query=OfStatement, body=_JSON, status=204, right="send")
    async def put_statement(self, request: web.Request, query: OfStatement) -> web.Response:
        """Takes one xAPI statement under the given id."""
        version = _version_of(request)
        statement = await _statements_in(request)
        name = _give_id(statement, 0, query.statement_id)
        if query.statement_id and name.lower() != query.statement_id.lower():
            raise ValueError("the statement's `id` differs from `statementId`")
        await self._take(request, query.scale, "xapi", [statement], xapi.read)
        return web.Response(status=204, headers={_VERSION_HEADER: version})

    @_xapi_route("GET", f"{_XAPI}/about", query=ScaleOfEvents, result=XapiAbout, right=None)
    async def xapi_about(self, _: web.Request, __: ScaleOfEvents) -> web.Response:
        """The versions of xAPI that are taken."""
        return json_reply(XapiAbout(list(_VERSIONS.values())))

    @route("POST", _CALIPER, query=ScaleOfEvents, body=caliper.Envelope, right="send")
    async def post_envelope(self, request: web.Request, query: ScaleOfEvents) -> web.Response:
        """Takes a Caliper envelope, and replies once its grades are durable."""
        if request.content_type != _JSON:
            raise RefusalError(415, Problem(f"Caliper is sent as {_JSON}"))
        envelope = shaped(_decoded(await request.read()), caliper.Envelope, "Caliper envelope")
        if not envelope.data_version.startswith(caliper.VERSIONS):  # a profile's extension adds to the IRI
            raise RefusalError(422, Problem(f"`dataVersion` must be {' or '.join(caliper.VERSIONS)}"))
        read = partial(caliper.read, described=caliper.described_in(envelope.data))
        await self._take(request, query.scale, "caliper", envelope.data, read)
        return web.Response()

    @route("GET", _CALIPER, query=ScaleOfEvents, result=CaliperAbout, right="send")
    async def caliper_ping(self, _: web.Request, __: ScaleOfEvents) -> web.Response:
        """Tells a Caliper sensor what it may send."""
        return json_reply(CaliperAbout(caliper.VERSIONS, MAX_REQUEST_BYTES))

    async def _take(
        self,
        request: web.Request,
        scale: str,
        source: str,
        events: Sequence[Any],
        read: Callable[[Any], Outcome | xapi.ScoredStatement],
    ) -> None:
        """All of the events, or none."""
        responses: dict[int, bytes] = {}
        reports: dict[int, Report] = {}
        passed: list[Skipped] = []
        for index, event in enumerate(events):
            try:
                outcome = read(event)
                if isinstance(outcome, Skipped):
                    passed.append(outcome)
                    continue
                if isinstance(outcome, xapi.ScoredStatement):
                    reports[index] = outcome.report
                    outcome = outcome.fields
                responses[index] = msgspec.json.encode(outcome | {"scale": scale})
                parse_response(responses[index])
            except InvalidResponseError as fault:
                self._worker.metrics.rejected[fault.cause,] += 1
                raise _refusal(index, fault) from None
        voided = {each.voids for each in passed}
        standing = {index: report for index, report in reports.items() if report.id not in voided}
        dropped: dict[int, Reason] = dict.fromkeys(reports.keys() - standing.keys(), "voided")
        dropped |= {index: "repeat" for index, report in standing.items() if report.is_echo}
        dropped |= find_repeats(standing)
        raws = [raw for index, raw in responses.items() if index not in dropped]
        await submit(self._worker, request, raws, is_array=False)
        await self._void(request, scale, sorted(filter(None, voided)))
        skipped = Counter(each.reason for each in passed) + Counter(dropped.values())
        self._skipped.add(source, skipped)

    async def _void(self, request: web.Request, scale: str, statement_ids: list[str]) -> None:
        by = grant_of(request).name
        messages = [CorrectionMessage(scale, voiding_of(name), by=by) for name in statement_ids]
        records = [(scale, msgspec.json.encode(command_for(message))) for message in messages]
        for answer in await self._worker.router.ask(records, is_command=True) if records else ():
            if answer.status != 200:
                raise RefusalError(answer.status, msgspec.json.decode(answer.body, type=Problem))


def _version_of(request: web.Request) -> str:
    """The version in which to reply."""
    stated = request.headers.get(_VERSION_HEADER) or "1.0"  # Ralph forwards statements without the header
    found = re.fullmatch(r"(\d\.\d)(\.\d+)?", stated)
    if not found or found[1] not in _VERSIONS:
        raise ValueError(f"the header {_VERSION_HEADER} must name version 1.0.x or 2.0.x")
    return _VERSIONS[found[1]]


async def _statements_in(request: web.Request) -> Any:
    """Attachments, which follow the statements in a body of several parts, are dropped."""
    body = await request.read()
    if request.content_type == "multipart/mixed":
        heading = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode(errors="replace")
        if not (boundary := message_from_bytes(heading).get_boundary()):
            raise ValueError("a body of several parts needs a `boundary`")
        parts = body.split(f"--{boundary}".encode(errors="replace"), 2)
        return _decoded(parts[1].partition(b"\r\n\r\n")[2] if len(parts) == 3 else b"")
    if request.content_type != _JSON:
        raise ValueError(f"statements are sent as {_JSON} or multipart/mixed")
    return _decoded(body)


def _decoded(body: bytes) -> Any:
    """Counts the events first, which takes far less time and memory than decoding millions of them."""
    try:
        outline = _decode_outline(body)
    except msgspec.ValidationError:
        outline = []
    except (ValueError, RecursionError) as error:
        raise explain_malformed(body, error) from None
    if len(outline if isinstance(outline, list) else outline.data) > MAX_RESPONSES_PER_REQUEST:
        problem = f"a request may hold {MAX_RESPONSES_PER_REQUEST:,} events"
        raise InvalidResponseError("too_large", None, problem)
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError) as error:
        raise explain_malformed(body, error) from None


def _give_id(statement: Any, index: int, default: str | None = None) -> str:
    if not isinstance(statement, dict):
        raise _refusal(index, InvalidResponseError("not_json", None, "a statement must be a JSON object"))
    if statement.get("id") is None:
        statement["id"] = default or xapi.derived_id(statement) or str(uuid4())
    name = statement["id"]
    if not (isinstance(name, str) and re.fullmatch(_UUID, name)):
        raise _refusal(index, InvalidResponseError("invalid_field", "id", "must be a UUID"))
    return name


def _refuse_clashing_ids(statements: list[dict[str, Any]]) -> None:
    """A statement that is sent twice is harmless, and counts once."""
    first_with_id: dict[str, dict[str, Any]] = {}
    for statement in statements:
        first = first_with_id.setdefault(statement["id"].lower(), statement)
        if any(first.get(key) != statement.get(key) for key in ("actor", "verb", "object", "result")):
            raise ValueError("two different statements of the batch have one `id`")


def _refusal(index: int, fault: InvalidResponseError) -> RefusalError:
    return RefusalError(400, Problem(f"event {index}: {fault}", fault.cause, fault.field, index))
