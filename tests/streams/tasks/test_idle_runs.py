"""Eval runs in the running service: idle runs, results by version, the gate and accepting."""

import json

import pytest
from typer.testing import CliRunner

from ogive.cli.main import app
from ogive.streams import Response
from tests.streams.harness import Service, collapse, spell, until


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("reruns"), run_idle_seconds=1) as service:
        yield service.start()


def run(subject, version, wrong, items=200):
    return [
        {
            "subject": subject,
            "item": f"q{n}",
            "score": int(wrong <= n < 150),
            "version": version,
            "skill": "math",
        }
        for n in range(items)
    ]


def send(worker, events):
    worker.client.send_many(Response(**event) for event in events)


def alerts_of(worker, subject):
    return [alert for alert in worker.client.alerts() if alert.name == subject]


def test_a_run_that_stops_short_is_tested_once_it_is_idle(worker):
    send(worker, run("idle", "a", 0) + run("idle", "b", 30, items=120))
    (alert,) = until(lambda: alerts_of(worker, "idle"))
    assert (alert.basis, alert.version, alert.severity, alert.sequence) == ("rerun", "b", "critical", 320)
    assert "On 120 rerun items" in alert.message


def test_results_are_served_by_version_with_samples_and_errors(worker):
    extra = [
        {"subject": "kept", "item": "q0", "version": "b"} | each
        for each in ({"score": 1}, {"error": "timeout"})
    ]
    send(worker, run("kept", "a", 0) + extra + run("kept", "b", 2))
    old, new = ({each.item: each for each in worker.client.results("kept", version=v)} for v in "ab")
    assert (len(old), sum(each.score for each in old.values())) == (200, 150)
    assert (new["q0"].score, new["q0"].samples, new["q0"].errors, new["q0"].skill) == (0.5, 2, 1, "math")


@pytest.mark.parametrize(("new", "code"), [("same", 0), ("worse", 1), ("absent", 2)])
def test_the_gate_compares_two_versions_in_the_service(worker, new, code):
    send(worker, run(new, "old", 0) + run(new, "same", 0) + run(new, "worse", 30))
    result = CliRunner().invoke(
        app, ["compare", "old", new, "--url", worker.url, "--subject", new, "--format", "json"]
    )
    assert result.exit_code == code
    if code < 2:
        assert json.loads(result.stdout)["verdict"] == ("pass", "regression")[code]
    else:
        assert "absent" in result.output


@pytest.mark.parametrize(
    ("subject", "fall", "stay", "rise"),
    [
        ("runs", run("runs", "a", 0) + run("runs", "b", 40), run("runs", "c", 40), run("runs", "d", 0)),
        ("traffic", collapse("traffic"), spell("traffic", 0.2), spell("traffic", 0.85)),
    ],
)
def test_accepting_takes_the_new_level_as_the_baseline(worker, subject, fall, stay, rise):
    send(worker, fall)
    (alert,) = alerts_of(worker, subject)
    assert worker.client.accept(alert.id).status == "accepted"
    send(worker, stay)
    assert len(alerts_of(worker, subject)) == 1
    send(worker, rise)
    found = {(each.kind, each.status) for each in alerts_of(worker, subject)}
    assert found == {("regression", "accepted"), ("improvement", "firing")}
