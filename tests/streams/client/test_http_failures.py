"""How the HTTP clients meet a service that is busy, broken or absent, played by a scripted server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from deploy.processes import free_ports
from ogive.streams import RefusedError, Response
from ogive.streams.client.exchange import NoReply, Reply, Request, retrying

DECISION = {
    **{"scale": "default", "subject": "ada", "sequence": 1, "id": None, "theta": 0, "se": 1, "estimates": []},
    **{"skills": {}, "next_item": None, "done": False, "reason": None, "bank_version": 0},
}
HANG_UP = None


class Scripted(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.client_address, self.path, json.loads(body)))
        self.server.authorization = self.headers["Authorization"]
        if (reply := self.server.replies.pop(0)) is HANG_UP:
            self.close_connection = True
            return
        status, content = reply[0], json.dumps(reply[1]).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_every_retry_carries_the_same_id(server, connect):
    server.replies = [(503, {"error": "rebalancing"}), HANG_UP, (429, {"error": "busy"}), (200, DECISION)]
    response = Response("ada", score=1)
    with connect(server.url) as client:
        assert client.send(response).sequence == 1
    ids = [body["id"] for _, _, body in server.requests]
    assert ids == ids[:1] * 4
    assert response.id is None


def test_requests_share_a_connection_and_keep_a_proxys_path(server, connect):
    server.replies = [(200, DECISION)] * 2
    with connect(f"{server.url}/ogive/") as client:
        client.send(Response("ada", score=1))
        client.send(Response("ada", score=1))
    first, second = server.requests
    assert first[:2] == second[:2] == (first[0], "/ogive/v1/responses")
    assert first[2]["id"] != second[2]["id"]


@pytest.mark.parametrize(
    ("reply", "message"), [((429, {"error": "too busy"}), "too busy"), ((502, "<html>"), "answered 502")]
)
def test_a_service_that_keeps_failing_raises(server, connect, reply, message):
    server.replies = [reply] * 2
    with connect(server.url, retries=1) as client, pytest.raises(ConnectionError, match=message):
        client.send(Response("ada", score=1))


def test_a_refusal_counts_its_index_from_the_first_request(server, connect):
    server.replies = [(200, [DECISION] * 10_000), (400, {"error": "bad", "field": "item", "index": 1})]
    with connect(server.url) as client, pytest.raises(RefusedError) as refusal:
        client.send_many([Response("ada", score=1)] * 10_002)
    assert (refusal.value.index, refusal.value.field, refusal.value.status) == (10_001, "item", 400)


def test_an_absent_service_and_a_bad_address_are_named(connect):
    nobody = f"127.0.0.1:{free_ports(1)[0]}"
    with (
        connect(nobody, retries=1) as client,
        pytest.raises(ConnectionError, match=f"no answer.*{nobody}"),
    ):
        client.next("ada")
    with connect(nobody) as client:
        assert (client.is_alive(), client.is_ready()) == (False, False)
    with pytest.raises(ValueError, match="not an HTTP address"), connect("redis://127.0.0.1"):
        pass


def test_a_bad_mapping_is_refused_by_its_place_and_full_requests_before_it_stand(server, connect):
    server.replies = [(200, [DECISION] * 10_000)]
    with connect(server.url) as client, pytest.raises(RefusedError, match="response 10000") as refusal:
        client.send_many([{"subject": "ada", "score": 1}] * 10_000 + [{"subject": "ada"}])
    assert (refusal.value.index, refusal.value.field, refusal.value.status) == (10_000, "score", 400)
    assert [len(body) for _, _, body in server.requests] == [10_000]


def test_a_token_goes_with_the_request(server, connect):
    server.replies = [(200, DECISION)]
    with connect(server.url, token="open-sesame") as client:
        client.send({"subject": "ada", "score": 1})
    assert server.authorization == "Bearer open-sesame"


def test_a_closed_client_sends_nothing(server, connect):
    with connect(server.url) as client:
        client.close()
        with pytest.raises(ConnectionError, match="closed"):
            client.send({"subject": "ada", "score": 1})
    assert server.requests == []


@pytest.mark.parametrize(
    ("outcome", "pauses"),
    [
        (NoReply(OSError("refused"), was_connected=False), [0, 0, 0.2, 0.4, 0.8, 1.6]),
        (Reply(503, "Busy", "1", b""), [0, 1, 1, 1, 1, 1.6, 3.2, 6.4]),
        (Reply(500, "Broken", "1", b""), [0]),
    ],
)
def test_the_pauses_between_attempts(outcome, pauses):
    attempts = retrying((request for request in [Request("GET", "/")]), "the service", retries=7)
    found = [next(attempts).pause]
    with pytest.raises(ConnectionError):
        while True:
            found.append(attempts.send(outcome).pause)
    assert found == pauses
