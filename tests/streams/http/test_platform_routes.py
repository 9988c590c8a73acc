"""xAPI and Caliper over HTTP. Each test has a scale of its own on one service."""

import json
from uuid import UUID

import pytest

from tests.platforms import CALIPER, LEARNER, edx_submission, envelope, grade, statement, uuid, voiding
from tests.streams.harness import Service

VERSION = "X-Experience-API-Version"
JSON = {"Content-Type": "application/json"}
XAPI = JSON | {VERSION: "1.0.1"}
ADA = "ada@example.org"


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("protocols")) as service:
        yield service.start()


def skipped(worker, source):
    samples = worker.samples("ogive_skipped_total")
    return {
        each.labels["reason"]: each.value
        for each in samples
        if each.labels["source"] == source and each.value
    }


def test_posted_statements_count_once_and_each_gets_an_id(worker):
    path = "/v1/scales/posted/xapi/statements"
    batch = [statement(1), statement(2, result={"response": "An essay."}), statement(3), voiding(4, 3)]
    for _ in range(2):
        reply = worker.request("POST", path, batch, XAPI)
        assert (reply.status, reply.json(), reply.headers[VERSION]) == (
            200,
            list(map(uuid, range(1, 5))),
            "1.0.3",
        )
    reply = worker.request("POST", path, statement(5, id=None), JSON | {VERSION: "2.0"})
    assert ([UUID(each).version for each in reply.json()], reply.headers[VERSION]) == ([5], "2.0.0")
    assert worker.client.subject(ADA, "posted").responses == 2
    assert skipped(worker, "xapi") == {"ungraded": 2, "voided": 2, "voiding": 2}


def test_a_statement_is_put_under_its_id(worker):
    path = f"/v1/scales/put/xapi/statements?statementId={uuid(1)}"
    statuses = [
        worker.request("PUT", path, statement(1, id=name), XAPI).status for name in (None, uuid(1), uuid(2))
    ]
    assert statuses == [204, 204, 400]
    assert worker.client.subject(ADA, "put").responses == 1


def test_ralph_forwards_with_no_version_header_and_no_statement_id(worker):
    path = "/v1/scales/forwarded/xapi/statements"
    assert worker.request("PUT", path, statement(1), JSON).status == 204
    assert worker.request("POST", path, [statement(1), statement(2)], JSON).status == 200
    assert worker.client.subject(ADA, "forwarded").responses == 2


def test_moodle_retries_statements_that_have_no_id(worker):
    batch = [statement(number, id=None) for number in (1, 2, 2)]
    first, second = (
        worker.request("POST", "/v1/scales/retried/xapi/statements", batch, XAPI) for _ in range(2)
    )
    assert first.json() == second.json()
    assert worker.client.subject(ADA, "retried").responses == 2


@pytest.mark.parametrize("size", [1, 100])
def test_open_edx_counts_once_in_requests_of_any_size(worker, size):
    told = [*edx_submission(1), *edx_submission(10, parts=2), *edx_submission(20, "drag-and-drop-v2")]
    for start in range(0, len(told), size):
        worker.request("POST", f"/v1/scales/edx{size}/xapi/statements", told[start : start + size], XAPI)
    assert worker.client.subject(ADA, f"edx{size}").responses == 4


def test_too_many_statements_are_refused_before_they_are_read(worker):
    assert worker.request("POST", "/v1/scales/many/xapi/statements", [7] * 10_001, XAPI).status == 413


def test_attachments_are_dropped(worker):
    parts = [("application/json", json.dumps(statement(1))), ("text/plain", "Working.")]
    body = "".join(f"--a:b\r\nContent-Type: {kind}\r\n\r\n{text}\r\n" for kind, text in parts) + "--a:b--"
    headers = XAPI | {"Content-Type": 'multipart/mixed; boundary="a:b"'}
    assert worker.request("POST", "/v1/scales/parts/xapi/statements", body, headers).json() == [uuid(1)]
    assert worker.client.subject(ADA, "parts").responses == 1


REFUSED = {
    "1.0.x or 2.0.x": ([], JSON | {VERSION: "1.1.0"}),
    "are sent as": ([], XAPI | {"Content-Type": "text/plain"}),
    "have one `id`": ([statement(2, id=uuid(1))], XAPI),
    "event 1: `id` must be a UUID": ([statement(2, id="2")], XAPI),
    "event 1: a statement must be": ([7], XAPI),
    "event 2: not a valid xAPI statement": ([statement(2, result=None), statement(3, actor=None)], XAPI),
    "event 1: `time`": ([statement(2, timestamp="soon")], XAPI),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_faulty_batch_is_refused_whole(worker, message):
    others, headers = REFUSED[message]
    reply = worker.request("POST", "/v1/scales/refused/xapi/statements", [statement(1), *others], headers)
    assert (reply.status, reply.headers[VERSION]) == (400, "1.0.3")
    assert message in reply.json()["error"]
    assert worker.request("GET", f"/v1/scales/refused/subjects/{ADA}").status == 404


def test_both_protocols_tell_their_versions(worker):
    about = worker.request("GET", "/v1/scales/any/xapi/about")
    assert (about.json(), about.headers[VERSION]) == ({"version": ["1.0.3", "2.0.0"]}, "1.0.3")
    assert CALIPER in worker.request("GET", "/v1/scales/any/caliper").json()["versions"]


def test_an_envelope_counts_its_grades_once(worker):
    body = envelope(grade(1), {"id": LEARNER, "type": "Person"}, grade(2))
    for _ in range(2):
        reply = worker.request("POST", "/v1/scales/graded/caliper", body, JSON)
        assert (reply.status, reply.data) == (200, b"")
    assert worker.client.subject(LEARNER, "graded").responses == 2
    assert skipped(worker, "caliper") == {"not_an_answer": 2}


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (grade(1), JSON, 400),
        ("{", JSON, 400),
        (envelope(grade(1), sendTime=None), JSON, 400),
        (envelope(grade(1), grade(2, generated={"scoreGiven": "most"})), JSON, 400),
        (envelope(*[{}] * 10_001), JSON, 413),
        (envelope(grade(1)), {"Content-Type": "text/plain"}, 415),
        (envelope(grade(1), dataVersion=CALIPER.replace("v1p2", "v1p0")), JSON, 422),
    ],
    ids=["bare", "not JSON", "malformed", "bad event", "too many", "media type", "version"],
)
def test_a_sensor_gets_the_status_that_caliper_names(worker, body, headers, status):
    assert worker.request("POST", "/v1/scales/unsent/caliper", body, headers).status == status
