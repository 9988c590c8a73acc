"""The HTTP client and `ogive send` against a real `ogive serve`."""

import asyncio
import inspect
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from types import MappingProxyType

import numpy as np
import pytest
from typer.testing import CliRunner

from deploy.worker import worker
from ogive.cli.main import app
from ogive.schema.events import MAX_RESPONSE_BYTES
from ogive.streams import AsyncClient, Client, Engine, RefusedError, Response


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    settings = {"settle_after_seconds": 0}  # or two reads would differ by how long a test had paused
    with worker(tmp_path_factory.mktemp("service"), settings) as served, Client(served.url) as client:
        yield client


@pytest.fixture
def either(client, connect):
    with connect(client.url) as either:
        yield either


def send(client, *arguments):
    return CliRunner().invoke(app, ["send", *map(str, arguments), "--url", client.url])


@pytest.mark.parametrize(
    "name", ["007", "org/model", ".", "..", "a/../b", "%2F", "a b+c?d#e", "{é}🙂", "x/next"]
)
def test_any_name_reaches_its_own_subject(either, name):
    decision = either.send(Response(name, score=1, item="q1", scale=name))
    summary = either.subject(name, scale=name)
    assert (summary.scale, summary.subject, summary.responses) == (name, name, 1)
    assert either.next(name, scale=name).sequence == decision.sequence == 1
    either.erase(name, scale=name)
    with pytest.raises(RefusedError) as refusal:
        either.subject(name, scale=name)
    assert refusal.value.status == 404


def test_more_responses_than_one_request_takes_come_back_in_order(client):
    responses = [Response(f"s{n % 100}", score=n % 3 // 2, scale="many", id=str(n)) for n in range(10_100)]
    decisions = client.send_many(responses)
    assert [(d.id, d.sequence) for d in decisions] == [(str(n), n // 100 + 1) for n in range(10_100)]
    assert client.send_many([]) == []


def test_more_bytes_than_one_request_takes(client):
    assert len(client.send_many([Response("wordy", error="x" * 500_000)] * 40)) == 40
    assert client.subject("wordy").errors == 40


def test_one_bad_response_refuses_its_request(client):
    with pytest.raises(RefusedError, match="item") as refusal:
        client.send_many([Response("whole", score=1), Response("whole", score=1, item="x" * 300)])
    assert (refusal.value.cause, refusal.value.field, refusal.value.index) == ("invalid_field", "item", 1)
    assert client.next("whole").sequence == 0


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(8) as pool:
        decisions = pool.map(client.send, [Response("shared", score=1)] * 40)
    assert sorted(decision.sequence for decision in decisions) == list(range(1, 41))


def test_tasks_share_an_async_client(client):
    async def send_all():
        async with AsyncClient(client.url) as shared:
            return await asyncio.gather(*(shared.send({"subject": "tasks", "score": 1}) for _ in range(250)))

    assert sorted(decision.sequence for decision in asyncio.run(send_all())) == list(range(1, 251))


def test_the_async_client_has_every_method_as_a_coroutine():
    methods = {name: method for name, method in inspect.getmembers(Client) if not name.startswith("_")}
    assert "plan" in methods
    for name, method in methods.items():
        assert inspect.iscoroutinefunction(getattr(AsyncClient, name))
        assert inspect.signature(getattr(AsyncClient, name)) == inspect.signature(method)
        assert ">>> " in method.__doc__


def test_mappings_are_read_as_the_engine_reads_them(either, request):
    scale = request.node.name
    moment = datetime(2026, 1, 1, tzinfo=UTC)
    mappings = [
        {"subject": np.int64(7), "score": np.float32(0.5), "id": 0, "time": moment, "scale": scale},
        MappingProxyType({"subject": "7", "score": True, "id": "b", "time": moment, "scale": scale}),
    ]
    found = [either.send(mappings[0]), *either.send_many(mappings[1:])]
    assert found == Engine().respond_many(mappings)
    assert either.send({"subject": 7, "score": 1, "id": float("nan"), "scale": scale}).id
    with pytest.raises(ValueError, match="expected a list of responses, not a dict"):
        either.send_many(mappings[0])
    with pytest.raises(RefusedError, match="`subject` is required"):
        either.send({"score": 1})


def test_a_forecast_grows_less_certain(client):
    client.send_many(Response("run", score=n % 2, step=n // 20, scale="steps") for n in range(100))
    trajectory = client.trajectory("run", "steps", forecast=[5, 1e16])
    near, far = trajectory.forecast
    assert (trajectory.axis, trajectory.sequence, near.time, far.time) == ("step", 100, 5, 1e16)
    assert near.sd < far.sd


def test_one_text_is_one_value_and_not_its_letters(client):
    client.send_many(Response("run", n % 2, f"q{n % 30}", "letters", step=n // 20) for n in range(100))
    assert [point.time for point in client.forecast("run", "letters", ahead="30").points] == [34]
    assert client.next("new", "letters", candidates="q17").next_item == "q17"


def test_an_alert_is_listed_and_accepted(client):
    scores = [int(n % 10 > 0) for n in range(600)] + [int(n % 10 == 0) for n in range(300)]
    client.send_many(Response("org/model", score=score, scale="a&b") for score in scores)
    [alert] = client.alerts(scale="a&b", status="firing")
    assert (alert.name, alert.kind) == ("org/model", "regression")
    assert client.alerts(scale="a") == []
    assert client.accept(alert.id).status == "accepted"
    assert client.alerts(scale="a&b", status="firing") == []


def test_a_file_sent_twice_counts_once_and_equal_rows_twice(client, tmp_path):
    file = tmp_path / "answers.csv"
    file.write_text("subject,item,score\n" + "0301,q1,1\n" * 2)
    for _ in range(2):
        assert send(client, file, "--as-scale", "twice").exit_code == 0
    assert client.subject("0301", "twice").responses == 2


def test_bad_rows_are_named_and_the_rest_are_sent(client, tmp_path):
    good = {"subject": "mixed", "score": 1, "id": None}
    too_large_with_an_id = json.dumps({"subject": "mixed", "error": "x" * (MAX_RESPONSE_BYTES - 40)})
    lines = [json.dumps(good), "{oops", json.dumps({"score": 1}), too_large_with_an_id, json.dumps(good)]
    file = tmp_path / "answers.jsonl"
    file.write_text("\n".join(lines))
    result = send(client, file)
    assert result.exit_code == 1
    assert [line.split(": ")[0] for line in result.stderr.splitlines()] == [f"{file}:{n}" for n in (2, 3, 4)]
    assert client.subject("mixed").responses == 2


def test_nothing_is_sent_if_a_file_is_missing(client, tmp_path):
    file = tmp_path / "answers.csv"
    file.write_text("subject,score\nunsent,1\n")
    result = send(client, file, tmp_path / "absent.csv")
    assert result.exit_code == 2
    assert "absent.csv: there is no such file" in result.stderr
    assert client.next("unsent").sequence == 0
