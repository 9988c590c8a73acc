"""The routes by which OpenTelemetry's exporters send logs and traces: OTLP over HTTP."""

import asyncio
import logging
from collections import Counter
from functools import lru_cache

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsPartialSuccess,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from ogive.formats.telemetry import otlp
from ogive.formats.telemetry.attributes import FieldFinder
from ogive.formats.telemetry.conventions import find_evaluations
from ogive.formats.telemetry.evaluations import Findings
from ogive.formats.telemetry.scores import Scorer
from ogive.schema.access import ForbiddenError, Grant
from ogive.schema.evaluation_settings import EvaluationSettings
from ogive.schema.events import MAX_RESPONSES_PER_REQUEST, InvalidResponseError, Problem, parse_responses
from ogive.schema.otlp_replies import Exported, PartialSuccess
from ogive.streams.worker.skip_counter import skip_counter_of
from ogive.streams.worker.worker import Worker

from .application import RefusalError, json_reply, route
from .guard import grant_of
from .submit import submit
from .trace_join import Fields, Scored, TraceJoin

log = logging.getLogger("Ogive")

MAX_RECORDS = 100_000  # log records or spans in one request. A Collector sends 8,192 by default

_JSON = "application/json"
_PROTOBUF = "application/x-protobuf"
_LOGS = "/v1/logs"
_TRACES = "/v1/traces"


class OtlpRoutes:
    def __init__(self, worker: Worker) -> None:
        settings = EvaluationSettings.parse(worker.settings.evaluations)
        self._worker = worker
        self._finder = FieldFinder(settings)
        self._scorer = Scorer(settings)
        self._join = TraceJoin(worker.store, self._finder, 60 * settings.join_minutes)
        self._skipped = skip_counter_of(worker)

    @route("POST", _LOGS, body=(_JSON, _PROTOBUF), result=Exported, right="send")
    async def export_logs(self, request: web.Request, _: None) -> web.Response:
        """Takes OTLP logs, and replies once the evaluations among them are durable."""
        return await self._export(request, "logs")

    @route("POST", _TRACES, body=(_JSON, _PROTOBUF), result=Exported, right="send")
    async def export_traces(self, request: web.Request, _: None) -> web.Response:
        """Takes OTLP traces, and replies once the evaluations in them are durable."""
        return await self._export(request, "traces")

    async def _export(self, request: web.Request, signal: otlp.Signal) -> web.Response:
        """An exporter drops all that is refused, so one bad evaluation must not refuse the rest."""
        if request.content_type not in (_JSON, _PROTOBUF):
            raise RefusalError(415, Problem(f"OTLP is sent as {_PROTOBUF} or {_JSON}"))
        findings = await asyncio.to_thread(self._read, await request.read(), request.content_type, signal)
        grant = grant_of(request)
        usable, faults = self._score(findings, grant)
        responses = await self._join.responses(usable, findings.spans)
        raws = _sendable(responses, grant, faults)
        for start in range(0, len(raws), MAX_RESPONSES_PER_REQUEST):
            await submit(
                self._worker, request, raws[start : start + MAX_RESPONSES_PER_REQUEST], is_array=False
            )

        self._skipped.add("otlp", Counter({"not_an_answer": findings.others}))
        self._worker.metrics.rejected.update((fault.cause,) for fault in faults)
        if faults:
            _warn_once(str(faults[0]))
        return _reply(_reply_type(request), signal, faults)

    def _read(self, body: bytes, content_type: str, signal: otlp.Signal) -> Findings:
        decode = otlp.from_json if content_type == _JSON else otlp.from_protobuf
        batches = decode(body, signal)
        if sum(len(batch.log_records) + len(batch.spans) for batch in batches) > MAX_RECORDS:
            raise InvalidResponseError(
                "too_large", None, f"a request may hold {MAX_RECORDS:,} records or spans"
            )
        findings = find_evaluations(batches, self._finder)
        if len(findings.evaluations) > MAX_RESPONSES_PER_REQUEST:
            problem = f"a request may hold {MAX_RESPONSES_PER_REQUEST:,} evaluations"
            raise InvalidResponseError("too_large", None, problem)
        return findings

    def _score(self, findings: Findings, grant: Grant) -> tuple[list[Scored], list[InvalidResponseError]]:
        """The evaluations that can be used, and what is wrong with the others."""
        faults = [InvalidResponseError("invalid_field", None, problem) for problem in findings.faults]
        permitted = []
        for evaluation in findings.evaluations:
            scale = self._finder.fields(evaluation)["scale"]
            if grant.covers(scale):
                permitted.append(evaluation)
            else:
                faults.append(_not_permitted(scale))
        if findings.evaluations and not permitted:
            raise ForbiddenError(str(faults[-1]))

        self._scorer.survey(permitted)
        usable = []
        for evaluation in permitted:
            try:
                usable.append(Scored(evaluation, self._scorer.score(evaluation)))
            except InvalidResponseError as fault:
                faults.append(fault)
        return usable, faults


def _sendable(responses: list[Fields], grant: Grant, faults: list[InvalidResponseError]) -> list[bytes]:
    """In order of time. A span may have spoiled a response, or completed one that another token sent.

    Such a response is added to the `faults`, and is not voided where it has counted before.
    """
    responses = sorted(responses, key=lambda response: response.get("time", 0))
    raws = list(map(msgspec.json.encode, responses))
    _, unusable = parse_responses(raws)
    for index, response in enumerate(responses):
        if not grant.covers(response["scale"]):
            unusable[index] = _not_permitted(response["scale"])
    faults += unusable.values()
    ids = {responses[index]["id"] for index in unusable}
    return [raw for raw, response in zip(raws, responses, strict=True) if response["id"] not in ids]


def _not_permitted(scale: str) -> InvalidResponseError:
    return InvalidResponseError("invalid_field", None, f"this token is not for the scale {scale!r}")


@web.middleware
async def errors_as_status(request: web.Request, handler: Handler) -> web.StreamResponse:
    """OTLP wants a refusal as a `Status` message, in the encoding of the request."""
    reply = await handler(request)
    if request.path in (_LOGS, _TRACES) and reply.status >= 400 and isinstance(reply, web.Response):
        assert isinstance(reply.body, bytes)
        problem = msgspec.json.decode(reply.body)
        if _reply_type(request) == _PROTOBUF:
            reply.body = Status(message=problem["error"]).SerializeToString()
            reply.content_type = _PROTOBUF
        else:
            reply.body = msgspec.json.encode(problem | {"message": problem["error"]})
    return reply


def _reply_type(request: web.Request) -> str:
    """That of the request, unless it asks for JSON alone."""
    return _JSON if request.headers.get("Accept") == _JSON else request.content_type


@lru_cache(maxsize=1000)
def _warn_once(problem: str) -> None:
    """Most exporters do not show a partial success to their user."""
    log.warning("an evaluation was rejected: %s", problem)


def _reply(content_type: str, signal: otlp.Signal, faults: list[InvalidResponseError]) -> web.Response:
    if not faults:
        return json_reply(Exported()) if content_type == _JSON else web.Response(content_type=_PROTOBUF)
    message = str(faults[0])
    if content_type == _JSON:
        if signal == "logs":
            return json_reply(Exported(PartialSuccess(message, rejected_log_records=str(len(faults)))))
        return json_reply(Exported(PartialSuccess(message, rejected_spans=str(len(faults)))))
    if signal == "logs":
        of_logs = ExportLogsPartialSuccess(rejected_log_records=len(faults), error_message=message)
        body = ExportLogsServiceResponse(partial_success=of_logs).SerializeToString()
    else:
        of_spans = ExportTracePartialSuccess(rejected_spans=len(faults), error_message=message)
        body = ExportTraceServiceResponse(partial_success=of_spans).SerializeToString()
    return web.Response(body=body, content_type=_PROTOBUF)
