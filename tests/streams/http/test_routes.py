"""One contract for HTTP, whichever way the service runs."""

import csv
import io
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import numpy as np
import pytest
from openapi_spec_validator import validate

from ogive.schema.events import MAX_REQUEST_BYTES, MAX_RESPONSE_BYTES, MAX_RESPONSES_PER_REQUEST
from ogive.state.loading import StoredPosterior
from ogive.streams import Engine, RefusedError, Response
from tests.streams.harness import BANK, PATIENCE, Service, answers, collapse, spell, until


@pytest.fixture(scope="module", params=["embedded", "kafka", "kafka, through a worker that owns nothing"])
def running(request, tmp_path_factory):
    servers = (
        [] if request.param == "embedded" else map(request.getfixturevalue, ("kafka_hosts", "redis_url"))
    )
    # The cache is so small that subjects keep being read back from the store.
    with Service(tmp_path_factory.mktemp("http"), *servers, cache_megabytes=1) as service:
        if "nothing" not in request.param:
            yield service, service.start()
        else:
            workers = [service.start(partitions=1), service.start()]
            until(lambda: sum(len(each.partitions()) for each in workers) == 1)
            yield service, min(workers, key=lambda each: len(each.partitions()))


@pytest.fixture
def worker(running):
    return running[1]


@pytest.fixture
def client(worker):
    return worker.client


@pytest.fixture
def scale(request):
    return request.node.originalname


def responses(events, **fields):
    return [Response(**event | fields) for event in events]


def test_decisions_and_reads_are_the_engines(running, client, scale):
    assert client.load_bank(BANK.encode(), scale) == 1
    engine, events = Engine(running[0].bank), answers(40, subjects=900, scale=scale, session="one")
    # Only the worker that was asked is sure to serve from the bank already.
    until(lambda: client.send(Response("probe", 1, "q0", scale, feedback=False)).bank_version == 1)
    assert client.next("s1", scale) == engine.next("s1", scale)

    events = [Response(**event, id=str(number)) for number, event in enumerate(events)]
    for part in (events[:1], events[1:9000], events[9000:]):
        assert client.send_many(part) == engine.respond_many(part)
    assert client.subject("s1", scale) == engine.subject("s1", scale)
    for asked in ({"session": "one"}, {"session": "two"}, {"session": "one", "candidates": ["q3", "q50"]}):
        assert client.next("s1", scale, **asked) == engine.next("s1", scale, **asked)


def test_one_response_gets_one_decision_and_an_array_an_array(worker, scale):
    response = {"subject": 7, "score": True, "scale": scale, "item": "", "unknown": [1]}
    assert worker.request("POST", "/v1/responses", response).json()["subject"] == "7"
    assert [each["sequence"] for each in worker.request("POST", "/v1/responses", [response]).json()] == [2]
    assert worker.request("POST", "/v1/responses", b" []").json() == []
    worker.request("POST", "/v1/responses", {"subject": "7", "error": "timeout", "scale": scale})
    summary = worker.client.subject("7", scale)
    assert (summary.responses, summary.errors) == (3, 1)


def test_concurrent_requests_each_get_their_own_answer(client, scale):
    with ThreadPoolExecutor(16) as pool:
        decisions = list(
            pool.map(client.send, [Response(f"s{n % 4}", 1, scale=scale, id=str(n)) for n in range(200)])
        )
    assert [each.id for each in decisions] == [str(n) for n in range(200)]
    assert Counter(each.sequence for each in decisions) == dict.fromkeys(range(1, 51), 4)


@pytest.mark.parametrize(
    ("body", "cause", "field"),
    [
        (b"", "not_json", None),
        (b"[{", "not_json", None),
        (b"[" * 100_000, "not_json", None),
        (b'{"score": 1}', "missing_field", "subject"),
        (b'{"subject": "a"}', "missing_field", "score"),
        (b'[{"subject": "a", "score": NaN}]', "invalid_field", "score"),
        (b'{"subject": "a", "score": 1.5}', "out_of_range", "score"),
        (b'{"subject": "a", "score": 1, "time": 1e15}', "out_of_range", "time"),
        (b'{"subject": "a", "score": 1, "length": 1e300}', "invalid_field", "length"),
        (b'{"subject": "a", "score": 1, "skill": {}}', "invalid_field", "skill"),
    ],
    ids=range(10),
)
def test_a_bad_response_is_refused_by_its_field(worker, body, cause, field):
    reply = worker.request("POST", "/v1/responses", body)
    assert (reply.status, reply.json()["cause"], reply.json()["field"]) == (400, cause, field)
    assert field is None or f"`{field}`" in reply.json()["error"]


def test_one_bad_response_refuses_its_whole_array(worker, scale):
    reply = worker.request(
        "POST", "/v1/responses", [{"subject": "a", "score": n, "scale": scale} for n in (1, 2)]
    )
    assert (reply.status, reply.json()["index"]) == (400, 1)
    assert worker.request("GET", f"/v1/scales/{scale}/subjects/a").status == 404


def test_a_response_that_its_partition_rejects_is_named_by_its_place(client, scale):
    with pytest.raises(RefusedError, match="response 1: could not be measured") as refusal:
        client.send_many(Response(name, 1, scale=scale) for name in ("a", "poison", "b"))
    assert (refusal.value.cause, refusal.value.index) == ("internal", 1)


@pytest.mark.parametrize(
    ("request_line", "status", "field"),
    [
        ("GET /v1/alerts?limit=0", 400, "limit"),
        ("GET /v1/alerts?status=gone", 400, "status"),
        ("GET /v1/scales/a/subjects/b/trajectory?forecast=soon", 400, "forecast"),
        ("GET /v1/scales/a/subjects/b/next?session=", 400, "session"),
        (f"GET /v1/scales/a/subjects/{'b' * 257}", 400, "subject"),
        ("GET /v1/scales/a/subjects/b", 404, None),
        ("GET /v1/scales/a/subjects/%FF%00", 404, None),
        ("GET /v1/scales/a/subjects/b/trajectory", 404, None),
        ("DELETE /v1/scales/a/subjects/b", 404, None),
        ("GET /v1/scales/a/bank", 404, None),
        ("PUT /v1/scales/a/bank", 400, None),
        ("POST /v1/alerts/none/accept", 404, None),
        ("GET /v2", 404, None),
        ("GET /v1/responses", 405, None),
    ],
    ids=lambda value: str(value)[:50],
)
def test_other_refusals_are_json_too(worker, request_line, status, field):
    reply = worker.request(*request_line.split())
    assert (reply.status, reply.json()["field"]) == (status, field)
    assert reply.json()["error"]
    assert reply.headers.get("Allow") == ("POST" if status == 405 else None)


def test_limits_hold_exactly(worker, scale):
    def status_of(body):
        return worker.request("POST", "/v1/responses", body).status

    one = json.dumps({"subject": "a", "score": 1, "scale": scale}).encode()
    largest = one[:-1].ljust(MAX_RESPONSE_BYTES - 1) + b"}"
    assert (status_of(largest), status_of(b" " + largest)) == (200, 413)
    most = b",".join([one] * MAX_RESPONSES_PER_REQUEST)
    assert (status_of(b"[%b]" % most), status_of(b"[%b,%b]" % (most, one))) == (200, 413)
    heaviest = (b"[%b]" % b",".join([largest] * 31)).ljust(MAX_REQUEST_BYTES)
    assert (status_of(heaviest), status_of(heaviest + b" ")) == (200, 413)
    assert worker.client.subject("a", scale).responses == 1 + MAX_RESPONSES_PER_REQUEST + 31


def test_pages_from_elsewhere_are_refused(worker):
    def status_of(**headers):
        return worker.request("GET", "/healthz", headers=headers).status

    assert status_of(Origin="http://example.test") == status_of(Host="example.test") == 403
    assert status_of(Origin=worker.url) == status_of(Host="localhost") == status_of(Host="[::1]") == 200


@pytest.mark.parametrize(
    "name", ["007", "org/model", "..", "%2F", "a b+c?d#e", "{é}\n\0*", "🙂" * 256], ids=range(7)
)
def test_any_name_is_a_name(client, name):
    decision = client.send(Response(name, 1, item=name, scale=name, skill=name, id=name))
    summary = client.subject(name, name)
    assert (decision.id, summary.scale, summary.subject, *summary.skills) == (name,) * 4
    assert client.next(name, name, session=name, candidates=[name]).next_item in (name, None)
    assert client.trajectory(name, name).sequence == 1
    client.erase(name, name)
    with pytest.raises(RefusedError, match="has no subject"):
        client.subject(name, name)


def test_a_trajectory_is_never_older_than_the_last_response(running, client, scale):
    service, _ = running
    for day in range(1, 6):
        client.send_many(responses(spell("ada", day / 6, 10), scale=scale, time=86400.0 * day))
        trajectory = client.trajectory("ada", scale, forecast=[86400.0 * 400])
        assert (trajectory.sequence, trajectory.points[-1].time) == (10 * day, 86400.0 * day)
    assert trajectory.forecast[0].sd > trajectory.points[-1].sd
    with pytest.raises(RefusedError, match="a forecast at 5 is not after"):
        client.trajectory("ada", scale, forecast=[5])
    client.send(Response("failed", error="timeout", scale=scale))
    assert client.trajectory("failed", scale).points == []

    def stored_sequences():
        keys = service.redis.keys(f"{service.name}:*:posteriors")
        found = (service.redis.hget(key, scale.encode() + b"\xffada") for key in keys)
        return [StoredPosterior.from_bytes(value).sequence for value in found if value]

    if service.hosts:
        until(lambda: stored_sequences() == [50])
    assert client.trajectory("ada", scale, forecast=[86400.0 * 400]) == trajectory


def test_a_trajectory_that_fails_holds_up_no_other(worker, client, scale):
    client.send_many(Response(f"s{step}", 1, scale=scale, step=step) for step in range(664, 669))
    reply = worker.request("GET", f"/v1/scales/{scale}/subjects/s666/trajectory")
    assert (reply.status, reply.json()["error"]) == (500, "the service failed; its log has the cause")
    until(lambda: worker.metric("ogive_stale_posteriors") == 0)


def test_alerts_are_listed_accepted_and_shown(running, worker, client, scale):
    name = "<b>gpt</b>"
    client.send_many(responses(collapse(name), scale=scale))
    (alert,) = client.alerts(scale)
    assert (alert.name, alert.kind, alert.status) == (name, "regression", "firing")
    assert (
        worker.request("GET", f"/v1/alerts?name={quote(name)}&kind=regression&limit=1").json()[0]["id"]
        == alert.id
    )
    assert worker.request("GET", f"/v1/alerts?scale={scale}&kind=improvement").json() == []

    accepted = client.accept(alert.id)
    assert (accepted.status, client.accept(alert.id)) == ("accepted", accepted)
    assert (client.alerts(scale, "firing"), client.alerts(scale, "accepted")) == ([], [accepted])
    if running[0].hosts:
        published = (each for each in running[0].kafka.alerts(idle=PATIENCE) if each.id == alert.id)
        assert alert in iter(lambda: next(published), accepted)

    page = worker.request("GET", "/" + alert.url.split("/", 3)[3]).data.decode()
    assert f'id="alert-{alert.id}"' in page
    assert "&lt;b&gt;gpt" in page
    assert name not in page


def test_a_versions_results_are_listed_by_item(worker, scale):
    worker.client.send_many(Response("gpt", score, "q1", scale, version="v1") for score in (0, 1))
    path = f"/v1/scales/{scale}/subjects/gpt/results"
    (result,) = worker.request("GET", f"{path}?version=v1").json()
    assert (result["item"], result["score"], result["samples"]) == ("q1", 0.5, 2)
    assert worker.request("GET", f"{path}?version=v2").status == 404
    assert worker.request("GET", path).json()["field"] == "version"


def test_judges_tutors_and_ranks_are_listed(worker, client, scale):
    judged = [*spell("strong", 0.9, 60, judge="gpt"), *spell("weak", 0.2, 60, judge="gpt")]
    client.send_many(responses(judged, scale=scale))
    client.send_many(responses(spell("ada", 0.7, 60, tutor="bo"), scale=f"{scale} helped"))

    def listed(scale, what):
        return json.dumps(worker.request("GET", f"/v1/scales/{quote(scale)}/{what}").json())

    assert '"gpt"' in listed(scale, "judges")
    assert (listed(scale, "tutors"), '"bo"' in listed(f"{scale} helped", "tutors")) == ("[]", True)
    assert listed(scale, "leaderboard").index('"strong"') < listed(scale, "leaderboard").index('"weak"')


def test_subjects_are_listed_by_ability_with_search_and_paging(client, scale):
    decisions = client.send_many(responses(answers(4, subjects=1100), scale=scale))
    client.send(Response("s1.*Ü", 1, scale=f"{scale}2"))
    thetas = {decision.subject: decision.theta for decision in decisions}

    top = client.subjects(scale, limit=1000)
    rows = top.subjects + client.subjects(scale, offset=1000, limit=1000).subjects
    assert (top.total, {row.subject: row.theta for row in rows}) == (1100, pytest.approx(thetas, abs=1e-4))
    assert [row.theta for row in rows] == sorted((row.theta for row in rows), reverse=True)
    assert (rows[0].rank, rows[0].responses) == (1, 4)
    assert rows[0].se == pytest.approx(client.subject(rows[0].subject, scale).se, abs=0.05)

    def names(scale=scale, **query):
        return [row.subject for row in client.subjects(scale, **query).subjects]

    assert names(order="lowest", offset=2, limit=3) == [row.subject for row in rows[-3:-6:-1]]
    assert names(search="S10", limit=200) == [row.subject for row in rows if "s10" in row.subject]
    assert (
        names(search=".*") == names(offset=1100) == names(order="lowest", offset=2000) == names("none") == []
    )
    assert names(f"{scale}2", search=".*ü") == ["s1.*Ü"]
    client.erase(rows[0].subject, scale)
    assert names()[0] == rows[1].subject
    until(lambda: [each.subjects for each in client.scales(search=scale.upper()).scales] == [1099, 1])


def test_erasure_leaves_nothing_in_the_store(running, client, scale):
    service, name = running[0], "Zebulon"
    runs = [answers(100, subjects=1, subject=name, skill="sums", version=version) for version in ("a", "b")]
    history = [*collapse(name), *runs[0], *runs[1][:60]]
    client.send_many(responses([*history, *spell("stays", 0.5, 40)], scale=scale))
    assert client.alerts(scale)
    client.trajectory(name, scale)
    assert name.encode() in service.stored()

    client.erase(name, scale)
    assert name.encode() not in service.stored()
    until(lambda: name.encode() not in running[1].request("GET", "/metrics").data)
    assert (client.alerts(scale), client.subject("stays", scale).responses) == ([], 40)
    assert client.send(Response(name, 1, scale=scale)).sequence == 1
    assert client.trajectory(name, scale).sequence == 1


def test_banks_are_loaded_replaced_and_exported_while_it_runs(client, scale):
    def exported():
        return {row["item"]: row for row in csv.DictReader(io.StringIO(client.export_bank(scale).decode()))}

    assert client.load_bank(b"item,a,b\neasy,1,-2\n007,1.5,0\n", scale) == 1
    assert client.next("ada", scale).next_item == "007"
    with pytest.raises(RefusedError, match="steep"):
        client.load_bank(b"item,a,b\neasy,steep,-2\n", scale)
    assert client.load_bank(b"Item;A;B\nhard;1;2\nfair;2;0.25\n", scale) == 2
    assert client.next("ada", scale).next_item == "fair"

    until(lambda: client.send(Response("probe", 1, "fair", scale)).bank_version == 2)
    assert client.send(Response("ada", 1, "fair", scale)).next_item == "hard"
    assert {item: (float(row["a"]), float(row["b"])) for item, row in exported().items()} == {
        "hard": (1, 2),
        "fair": (2, 0.25),
    }
    assert client.load_bank(client.export_bank(scale), scale) == 3


def test_guess_and_slip_are_learned_live(client, scale):
    random, difficulties = np.random.default_rng(0), np.linspace(-3, 3, 30)
    client.load_bank(
        b"item,a,b\n" + b"".join(b"q%d,2,%f\n" % each for each in enumerate(difficulties)), scale
    )
    until(lambda: client.send(Response("probe", 1, "q0", scale)).bank_version == 1)
    chances = 0.25 + 0.65 / (1 + np.exp(-2 * (random.normal(size=(600, 1)) - difficulties)))
    scores = np.ndenumerate(random.random(chances.shape) < chances)
    client.send_many(
        Response(f"s{subject}", int(score), f"q{item}", scale) for (subject, item), score in scores
    )

    def is_learned():
        row = next(csv.DictReader(io.StringIO(client.export_bank(scale).decode())))
        return [float(row.get(rate) or 0) for rate in ("guess", "slip")] == pytest.approx(
            [0.25, 0.1], abs=0.03
        )

    until(is_learned)


def test_it_describes_itself(worker):
    assert worker.request("GET", "/healthz").json() == {"status": "alive"}
    assert worker.request("GET", "/readyz").json() == {"status": "ready"}
    description = worker.request("GET", "/openapi.json").json()
    validate(description)
    assert description["paths"]["/v1/scales/{scale}/subjects/{subject}"].keys() == {"get", "delete"}
    assert all(operation["summary"] for path in description["paths"].values() for operation in path.values())
