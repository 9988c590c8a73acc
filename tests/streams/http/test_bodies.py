"""No request, however large or odd, holds up the service or makes it fail."""

import gzip
import json
import re
import zlib
from urllib.parse import quote, urlencode

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ogive.schema.events import MAX_REQUEST_BYTES
from ogive.streams.http.bodies import zstd
from tests.streams.harness import Service, answers

EVENT = json.dumps({"subject": "zipped", "score": 1}).encode()
JSON = {"Content-Type": "application/json", "X-Experience-API-Version": "1.0.3"}


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("bodies")) as service:
        worker = service.start(bank=service.bank)
        assert worker.request("POST", "/v1/responses", answers(5, subjects=2)).status == 200
        yield worker


@pytest.fixture(scope="module")
def operations(worker):
    paths = worker.request("GET", "/openapi.json").json()["paths"]
    return [(method.upper(), path, about) for path in paths for method, about in paths[path].items()]


def cpu_seconds(worker):
    return sum(psutil.Process(worker.process.pid).cpu_times()[:2])


@pytest.mark.parametrize(
    ("encoding", "body", "status"),
    [
        ("gzip", gzip.compress(EVENT), 200),
        ("gzip", gzip.compress(EVENT[:9]) + gzip.compress(EVENT[9:]), 200),
        ("deflate", zlib.compress(EVENT), 200),
        ("deflate", zlib.compress(EVENT, wbits=-15), 200),
        ("zstd", zstd.compress(EVENT), 200),
        ("gzip", gzip.compress(EVENT)[:-4], 400),
        ("gzip", EVENT, 400),
        ("zstd", EVENT, 400),
        ("gzip", gzip.compress(b"") * 101, 413),
        ("zstd", zstd.compress(bytes(MAX_REQUEST_BYTES + 1)), 413),
        ("compress", EVENT, 415),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_compressed_body(worker, encoding, body, status):
    assert worker.request("POST", "/v1/responses", body, {"Content-Encoding": encoding}).status == status


def test_a_body_that_expands_to_gigabytes_is_not_expanded(worker):
    compressor = zlib.compressobj(wbits=31)
    head, block = (
        compressor.compress(bytes(1 << 20)) + compressor.flush(zlib.Z_FULL_FLUSH) for _ in range(2)
    )
    bomb = head + block * 4095
    before = cpu_seconds(worker)
    for path, status in ("/v1/responses", 413), ("/nowhere", 404):
        assert worker.request("POST", path, bomb, {"Content-Encoding": "gzip"}).status == status
        assert worker.request("GET", "/healthz").status == 200  # on that connection, so after all its bytes
    assert cpu_seconds(worker) - before < 3  # expanding both would take over twenty


@pytest.mark.parametrize(
    "body",
    [
        b"[%b{}]" % (b"{}," * 10_000),
        b'{"data": [%b{}]}' % (b"{}," * 10**6),
        b'{"a": [%b0]}' % (b"0," * 3 * 10**6),
    ],
    ids=["long array", "many objects", "many numbers"],
)
def test_every_route_refuses_too_many_values(worker, operations, body):
    taking_json = [
        (method, path.replace("{scale}", "default"))
        for method, path, about in operations
        if method == "POST" and "application/json" in about.get("requestBody", {}).get("content", ())
    ]
    assert ("POST", "/v1/scales/default/xapi/statements") in taking_json
    for method, path in taking_json:
        reply = worker.request(method, path, body, JSON)
        assert (reply.status, reply.json()["cause"]) == (413, "too_large"), path


WORDS = st.sampled_from(
    ["default", "s0", "q1", "", "0", "-1", "1e400", "nan", "9" * 30, "2026-01-01", "\0", "é/."]
)
TEXTS = WORDS | st.text(max_size=8)
FIELDS = st.sampled_from(
    [
        "subject",
        "score",
        "item",
        "time",
        "step",
        "skill",
        "judge",
        "tutor",
        "opponent",
        "version",
        "session",
        "output",
        "length",
        "candidates",
        "max_score",
        "id",
        "tags",
        "error",
        "data",
        "actor",
        "verb",
        "object",
        "result",
        "action",
        "where",
    ]
)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | TEXTS
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner, max_size=4),
    max_leaves=8,
)
RESPONSES = st.dictionaries(FIELDS, SCALARS, max_size=3).map({"subject": "s0", "score": 1}.__or__)
BODIES = (RESPONSES | VALUES).map(lambda value: json.dumps(value).encode()) | st.binary(max_size=40)


@settings(max_examples=500)
@given(st.data())
def test_no_request_makes_a_route_fail(worker, operations, data):
    method, path, about = data.draw(st.sampled_from(operations))
    usual = {"scale": "default", "subject": "s0"}

    def fill(match):
        return quote(data.draw(st.just(usual.get(match[1], "x")) | TEXTS.filter(bool)), safe="")

    names = [each["name"] for each in about["parameters"] if each["in"] == "query"]
    query = data.draw(st.dictionaries(st.sampled_from(names or ["unknown"]), TEXTS, max_size=3))
    target = f"{re.sub(r'{(.+?)}', fill, path)}?{urlencode(query)}"
    reply = worker.request(method, target, data.draw(BODIES) if "requestBody" in about else None, JSON)
    assert reply.status < 500, (method, target)
    assert "Traceback" not in worker.log.read_text()
