"""Alerts reach a webhook, and a real Alertmanager, whatever happens on the way."""

import asyncio
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import urllib3
from aiohttp import ClientSession
from yarl import URL

from deploy.processes import free_ports
from deploy.services import alertmanager
from ogive.streams import Response
from ogive.streams.tasks.delivery import Endpoint
from tests.streams.harness import PATIENCE, collapse, spell, until


class Webhook(ThreadingHTTPServer):
    """Replies with `status_for(alert)`, and keeps the alerts that it gave a 200."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://me:hunter2@127.0.0.1:{self.server_port}/hooks/hunter2?key=a%2Fb"
        self.status_for, self.taken, self.requests = lambda alert: 200, [], []

    def statuses(self, name):
        """In the order that they first came."""
        return list(dict.fromkeys(alert["status"] for alert in self.taken if alert["name"] == name))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"]))
        if status := self.server.status_for(alert):
            self.server.taken += [alert] * (status == 200)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def webhook():
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["embedded", "service"])
def either(request):
    return request.getfixturevalue(request.param)


def send(worker, events):
    return worker.client.send_many(Response(**event) for event in events)


def regression_of(worker, name):
    return next(alert for alert in worker.client.alerts() if (alert.name, alert.kind) == (name, "regression"))


def test_the_webhook_gets_every_change_despite_crashes_and_outages(either, webhook):
    either.fail_over_quickly()
    webhook.status_for = lambda alert: 503
    worker = either.start(webhook=webhook.url)
    send(
        worker, [*collapse("accepted"), *collapse("resolved"), *spell("resolved", 0.9), *collapse("Zebulon")]
    )
    accepted = worker.client.accept(regression_of(worker, "accepted").id)
    worker.client.erase("Zebulon")
    assert b"Zebulon" not in either.stored()
    until(lambda: "answered 503" in worker.log.read_text())
    assert worker.metric("ogive_undelivered_alerts") >= 4
    assert worker.metric("ogive_delivery_failures_total")
    assert "hunter2" not in worker.log.read_text()

    worker.arm("SIGKILL after alerts")
    with pytest.raises(urllib3.exceptions.HTTPError):
        worker.request("POST", "/v1/responses", collapse("last"))
    webhook.status_for = lambda alert: 200
    worker = either.start(webhook=webhook.url)
    until(lambda: worker.metric("ogive_undelivered_alerts") == 0)
    assert [webhook.statuses(name) for name in ("accepted", "resolved", "last", "Zebulon")] == [
        ["firing", "accepted"],
        ["firing", "resolved"],
        ["firing"],
        [],
    ]
    assert worker.request("GET", "/v1/alerts?name=accepted").json()[0] in webhook.taken
    assert accepted.id in {alert["id"] for alert in webhook.taken}
    assert set(webhook.requests) == {("/hooks/hunter2?key=a%2Fb", "Basic bWU6aHVudGVyMg==")}


def test_a_slow_or_choosy_webhook_holds_nothing_else_up(embedded, webhook):
    is_awake = threading.Event()
    webhook.status_for = lambda alert: is_awake.wait(PATIENCE) and None
    worker = embedded.start(webhook=webhook.url)
    send(worker, [event for number in range(10) for event in collapse(f"refused {number}")])
    until(lambda: webhook.requests)
    assert send(worker, collapse("taken"))[-1].sequence == 600
    until(lambda: "did not answer: TimeoutError" in worker.log.read_text())

    webhook.status_for = lambda alert: 200 if alert["name"] == "taken" else 302
    is_awake.set()
    until(lambda: webhook.statuses("taken"))
    assert {alert["name"] for alert in webhook.taken} == {"taken"}
    assert worker.metric("ogive_undelivered_alerts") >= 10


@contextmanager
def watching(folder, port):
    """Runs an Alertmanager, and yields a function that lists what fires there."""
    with alertmanager(folder, port) as url:
        yield lambda: urllib3.request("GET", f"{url}/api/v2/alerts", timeout=PATIENCE).json()


def names(alerts):
    return sorted(alert["labels"]["name"] for alert in alerts)


def test_alertmanager_shows_exactly_what_is_firing(either):
    [port], odd = free_ports(1), 'org/"mödel" 1'
    worker = either.start(alertmanager=f"http://127.0.0.1:{port}")
    send(worker, [event for name in ("accepted", "erased", "resolved", odd) for event in collapse(name)])
    send(worker, [*spell("rose", 0.2), *spell("rose", 0.85)])
    until(lambda: worker.metric("ogive_delivery_failures_total"))

    with watching(either.folder, port) as firing:
        until(lambda: names(firing()) == ["accepted", "erased", odd, "resolved"])
        worker.client.accept(regression_of(worker, "accepted").id)
        worker.client.erase("erased")
        send(worker, spell("resolved", 0.9))
        until(lambda: names(firing()) == [odd])

        (shown,), alert = firing(), regression_of(worker, odd)
        labels = {
            "alertname": "OgiveRegression",
            "alert_id": alert.id,
            "scale": "default",
            "severity": alert.severity,
        }
        assert shown["labels"].items() >= labels.items()
        assert (shown["annotations"]["summary"], shown["generatorURL"]) == (alert.message, alert.url)
        until(lambda: firing()[0]["endsAt"] > shown["endsAt"])
        assert firing()[0]["startsAt"] == shown["startsAt"]


def test_a_rise_in_severity_replaces_the_alert(embedded, webhook):
    [port] = free_ports(1)
    with watching(embedded.folder, port) as firing:
        worker = embedded.start(alertmanager=f"http://127.0.0.1:{port}", webhook=webhook.url)

        def answer_until(severity):
            send(worker, spell("gpt", 0.5, 10))
            return [alert.severity for alert in worker.client.alerts()] == [severity]

        # Among many subjects, a regression needs more evidence to page than to be raised.
        send(worker, [{"subject": f"s{number}", "score": number % 2} for number in range(2000)])
        send(worker, spell("gpt", 0.85))
        for severity in ("warning", "critical"):
            assert any(answer_until(severity) for _ in range(200))
            until(lambda wanted=severity: [each["labels"]["severity"] for each in firing()] == [wanted])
    until(
        lambda: list(dict.fromkeys(alert["severity"] for alert in webhook.taken)) == ["warning", "critical"]
    )


def test_a_new_owner_takes_over_what_the_last_one_left_undone(service, webhook):
    service.fail_over_quickly()
    [port], subjects = free_ports(1), [f"model {number}" for number in range(8)]
    webhook.status_for = lambda alert: 500
    with watching(service.folder, port) as firing:
        doomed, _ = service.start_two(alertmanager=f"http://127.0.0.1:{port}", webhook=webhook.url)
        service.send([event for name in subjects for event in collapse(name)])
        until(lambda: names(firing()) == subjects)
        owned = doomed.partitions()
        erased = next(each["labels"] for each in firing() if int(each["labels"]["source"][-1]) in owned)[
            "name"
        ]

        doomed.arm("SIGKILL after progress")
        with pytest.raises(urllib3.exceptions.HTTPError):
            doomed.request("DELETE", f"/v1/scales/default/subjects/{erased}")
        died = time.strftime("%FT%T", time.gmtime())
        subjects.remove(erased)
        until(lambda: names(firing()) == subjects)
        webhook.status_for = lambda alert: 200  # only now, when no request of the dead worker is under way
        until(lambda: all(alert["updatedAt"][:19] > died for alert in firing()))
        until(lambda: {alert["name"] for alert in webhook.taken} == set(subjects))


def test_each_alertmanager_is_sent_to_whatever_becomes_of_the_others(embedded):
    closed, *ports = free_ports(3)
    urls = ", ".join(f"http://127.0.0.1:{port}" for port in (closed, *ports))
    with (
        watching(embedded.folder / "a", ports[0]) as first,
        watching(embedded.folder / "b", ports[1]) as second,
    ):
        send(embedded.start(alertmanager=urls), collapse("gpt"))
        until(lambda: names(first()) == names(second()) == ["gpt"])


@pytest.mark.parametrize("exempt", ["", "127.0.0.1"])
def test_the_proxy_of_the_environment_is_used(webhook, monkeypatch, exempt):
    """The webhook is its own proxy. A request through a proxy names the whole URL."""
    origin = f"http://127.0.0.1:{webhook.server_port}"
    monkeypatch.setenv("http_proxy", origin)
    monkeypatch.setenv("no_proxy", exempt)

    async def post():
        async with ClientSession() as session:
            await Endpoint(session, URL(f"{origin}/hook")).call("POST", {})

    asyncio.run(post())
    assert webhook.requests == [("/hook" if exempt else f"{origin}/hook", None)]
