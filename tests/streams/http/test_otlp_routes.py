"""OpenTelemetry's own exporters against a running service."""

import gzip
import json

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from ogive.schema.events import MAX_REQUEST_BYTES
from ogive.streams import Client, RefusedError
from ogive.streams.client.upload import upload
from tests.streams.harness import PATIENCE, Service, eventually
from tests.telemetry import Application, as_json, inferred

SECRET = "hunter2-hunter2-"
TOKENS = {
    "admin": {"secret": f"{SECRET}admin", "rights": ["administer"]},
    "read": {"secret": f"{SECRET}read", "rights": ["read"]},
    "own": {"secret": f"{SECRET}own", "rights": ["send"], "scales": ["own"]},
}
PROTOBUF = "application/x-protobuf"


def bearer(name="admin"):
    return {"Authorization": f"Bearer {SECRET}{name}"}


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    evaluations = {"scores": {"graded": {"min_score": 1, "max_score": 5}}}
    settings = {"tokens": json.dumps(TOKENS), "evaluations": json.dumps(evaluations)}
    with Service(tmp_path_factory.mktemp("otlp"), **settings) as service:
        yield service.start()


@pytest.fixture(scope="module")
def client(worker):
    with Client(worker.url, token=f"{SECRET}admin") as client:
        yield client


@pytest.fixture
def app():
    return Application()


def export(worker, signal, batch, **options):
    exporter_class = OTLPLogExporter if signal == "logs" else OTLPSpanExporter
    exporter = exporter_class(f"{worker.url}/v1/{signal}", headers=bearer(), timeout=PATIENCE, **options)
    assert exporter.export(batch).name == "SUCCESS"
    exporter.shutdown()


def post(worker, body, content_type=PROTOBUF, token="admin", **headers):
    return worker.request("POST", "/v1/logs", body, bearer(token) | {"Content-Type": content_type} | headers)


def counts(client, scale, *subjects):
    def count(subject):
        try:
            return client.subject(subject, scale).responses
        except RefusedError:
            return 0

    return [count(subject) for subject in subjects]


@pytest.mark.parametrize("compression", [Compression.NoCompression, Compression.Gzip])
def test_events_count_once_for_the_model_of_their_span(worker, client, app, compression):
    scale = compression.name
    for number in range(30):
        with app.chat("large" if number % 3 else "small"):
            app.evaluate(scale, number % 3 > 0)
    for _ in range(2):
        export(worker, "traces", app.spans, compression=compression)
        export(worker, "logs", app.logs, compression=compression)
    assert counts(client, scale, "large", "small", "helpdesk") == [20, 10, 0]
    assert client.subject("large", scale).theta > client.subject("small", scale).theta


def test_json_protobuf_and_a_file_are_one_export(worker, client, app, tmp_path):
    with app.span({"llm.model_name": "large"} | inferred("evaluations", {"name": "graded", "score": 4})):
        app.evaluate("graded", 1)
    logs, traces = app.requests()
    export(worker, "traces", app.spans)
    export(worker, "logs", app.logs)
    assert client.send_traces(as_json(traces)).partial_success is None
    assert client.send_logs(logs.SerializeToString()).partial_success is None
    zipped = gzip.compress(json.dumps(as_json(logs)).encode())
    reply = post(worker, zipped, "application/json", **{"Content-Encoding": "gzip"})
    assert (reply.status, reply.json()) == (200, {})
    file = tmp_path / "telemetry.json"
    file.write_text(json.dumps([as_json(logs), as_json(traces)]))
    assert sum(sent.responses for sent in upload(client, file, {"min_score": 1, "max_score": 5})) == 2
    assert counts(client, "graded", "large") == [2]


def test_a_bad_evaluation_is_rejected_alone(worker, client, app):
    for value in (1, 0, 7, "high"):
        app.evaluate("mixed", value)
    logs = app.requests()[0]
    partial = ExportLogsServiceResponse.FromString(
        post(worker, logs.SerializeToString()).data
    ).partial_success
    assert (partial.rejected_log_records, partial.error_message) == (
        2,
        "the score of 'mixed' is 'high', which is not a number",
    )
    assert client.send_logs(as_json(logs)).partial_success.rejected_log_records == "2"
    assert counts(client, "mixed", "helpdesk") == [2]
    assert "which is not a number" in worker.log.read_text()


def test_a_span_that_spoils_one_evaluation_does_not_refuse_the_others(worker, client, app):
    for step in (5, "fifth"):
        with app.chat("large", {"ogive.step": step}):
            app.evaluate("stepped", 1)
    export(worker, "traces", app.spans)
    assert "`step`" in client.send_logs(as_json(app.requests()[0])).partial_success.error_message
    assert counts(client, "stepped", "large") == [1]


def test_a_lone_1_of_a_wider_range_is_not_full_marks(client):
    for value in (4, 5, 1):
        app = Application()
        app.evaluate("stars", value)
        assert (
            "does not run from 0 to 1"
            in client.send_logs(as_json(app.requests()[0])).partial_success.error_message
        )
    assert counts(client, "stars", "helpdesk") == [0]


def test_tokens_hold_for_each_evaluation(worker, client, app):
    app.evaluate("theirs", 1)
    body = app.requests()[0].SerializeToString()
    replies = [post(worker, body, token=token) for token in ("unknown", "read", "own")]
    assert [reply.status for reply in replies] == [401, 403, 403]
    assert Status.FromString(replies[2].data).message == "this token is not for the scale 'theirs'"
    app.evaluate("own", 1)
    assert post(worker, app.requests()[0].SerializeToString(), token="own").status == 200
    assert counts(client, "own", "helpdesk") + counts(client, "theirs", "helpdesk") == [1, 0]


@pytest.mark.parametrize(
    ("body", "content_type", "encoding", "status", "message"),
    [
        (b"\xff\xff", PROTOBUF, "identity", 400, "not an OTLP export of logs"),
        (b"{oops", "application/json", "identity", 400, "not OTLP in JSON"),
        (b'{"resourceSpans": []}', "application/json", "identity", 400, "`resourceLogs` is required"),
        (b"{}", "text/plain", "identity", 415, "OTLP is sent as"),
        (b"not gzip at all", PROTOBUF, "gzip", 400, "not valid gzip"),
        (gzip.compress(bytes(MAX_REQUEST_BYTES + 1), 1), PROTOBUF, "gzip", 413, "bytes"),
    ],
    ids=["protobuf", "json", "signal", "media type", "gzip", "expanded"],
)
def test_a_refusal_names_its_cause(worker, body, content_type, encoding, status, message):
    reply = post(worker, body, content_type, **{"Content-Encoding": encoding})
    assert reply.status == status
    assert message.encode() in reply.data


def test_too_many_evaluations_are_refused_and_an_empty_export_is_not(client):
    record = {"attributes": [{"key": "gen_ai.evaluation.name", "value": {"stringValue": "many"}}]}
    with pytest.raises(RefusedError, match="10,000 evaluations") as refusal:
        client.send_logs({"resourceLogs": [{"scopeLogs": [{"logRecords": [record] * 10_001}]}]})
    assert refusal.value.status == 413
    with pytest.raises(RefusedError, match="100,000 records"):
        client.send_logs({"resourceLogs": [{"scopeLogs": [{"logRecords": [{}] * 100_001}]}]})
    assert client.send_logs({}).partial_success is client.send_traces(b"").partial_success is None


def test_a_span_and_its_evaluation_meet_across_workers(service, app):
    first, second = service.start_two()
    with app.chat("large"):
        app.evaluate("correctness", 1)
    export(first, "traces", app.spans)
    export(second, "logs", app.logs)
    export(first, "logs", app.logs)
    assert counts(second.client, "correctness", "large", "helpdesk") == [1, 0]


def test_an_evaluation_that_comes_before_its_span_moves_to_its_model(worker, client, app):
    for number in range(20):
        with app.chat("large" if number % 4 else "small"):
            app.evaluate("early", number % 2)
    export(worker, "logs", app.logs)
    assert counts(client, "early", "large", "small", "helpdesk") == [0, 0, 20]
    for _ in range(2):
        export(worker, "traces", app.spans)
        export(worker, "logs", app.logs)
    eventually(lambda: counts(client, "early", "large", "small", "helpdesk"), [15, 5, 0])
