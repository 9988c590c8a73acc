"""Tokens, pages from other origins, and secrets."""

import ast
import hashlib
import json
import os
import pickle
import re
import socket
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
from aiohttp.test_utils import make_mocked_request
from typer.testing import CliRunner
from urllib3 import make_headers

from deploy.processes import free_ports
from ogive.cli.main import app
from ogive.schema.access import ForbiddenError, Keyring, Token
from ogive.schema.settings import load_settings
from ogive.streams import Client, RefusedError, Response
from ogive.streams.http.guard import Guard
from tests.streams.harness import Service, collapse, spell, until

ROOT = Path(__file__).parents[3]
SECRET = "hunter2-hunter2-"
TOKENS = {
    "admin": {"secret": f"{SECRET}admin", "rights": ["administer"]},
    "read": {"sha256": hashlib.sha256(f"{SECRET}read".encode()).hexdigest(), "rights": ["read"]},
    "send": {"secret": f"{SECRET}send", "rights": ["send"]},
    "own": {"secret": f"{SECRET}own", "rights": ["administer"], "scales": ["own", "default"]},
}


def bearer(name):
    return {"Authorization": f"Bearer {SECRET}{name}"}


def client_of(worker, name):
    return Client(worker.url, token=f"{SECRET}{name}")


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    nobody = f"http://me:{SECRET}@127.0.0.1:{free_ports(1)[0]}/{SECRET}?key={SECRET}"
    settings = {"tokens": json.dumps(TOKENS), "webhook": nobody, "alertmanager": nobody}
    with Service(tmp_path_factory.mktemp("access"), **settings) as service:
        worker = service.start()
        with client_of(worker, "send") as client:
            for scale in ("own", "theirs"):
                client.send_many(Response(**event) for event in collapse(f"{scale}-model", scale=scale))
        until(lambda: b"theirs" in worker.request("GET", "/v1/scales", headers=bearer("read")).data)
        yield worker


@pytest.fixture(scope="module")
def operations(worker):
    """Every route's method, path and right, with a query that fills in what it requires."""
    found = []
    for path, methods in worker.request("GET", "/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            required = [each for each in operation["parameters"] if each["required"]]
            values = {each["name"]: each["schema"].get("enum", [1])[0] for each in required}
            if any(each["name"] == "scale" for each in operation["parameters"]):
                values["scale"] = "theirs"
            right = operation["security"][0]["bearer"][0] if operation["security"] else None
            found.append((method.upper(), path, f"{path.format(**values)}?{urlencode(values)}", right))
    assert len(found) >= 17
    return found


def test_every_route_but_the_probes_needs_a_token_with_its_right(worker, operations):
    open_to_all = {path.rpartition("/")[2] for _, path, _, right in operations if right is None}
    assert open_to_all == {"healthz", "readyz", "about"}  # xAPI clients ask for the version first
    for method, path, target, right in operations:
        assert (right == "administer") >= (method == "DELETE" or path.endswith("/accept")), path
        assert (right != "read") >= (method in ("PUT", "DELETE")), path
        for headers in [{}, bearer("wrong"), bearer(""), {"Authorization": "Basic é"}] if right else []:
            assert worker.request(method, target, headers=headers).status == 401, path
        for name in {"send", "read"} - {right} if right else ():
            assert worker.request(method, target, headers=bearer(name)).status == 403, (path, name)
        if right in ("send", "read"):
            assert worker.request(method, target, headers=bearer(right)).status not in (401, 403), path


def test_no_route_shows_a_limited_token_another_scale(worker, operations):
    telling = set()
    for method, path, target, right in operations:
        if right and "theirs" in target:
            assert worker.request(method, target, headers=bearer("own")).status == 403, path
        if method == "GET" and "{" not in path:
            for query in ("", "?scale=own"):
                assert b"theirs" not in worker.request("GET", path + query, headers=bearer("own")).data, path
            if b"theirs" in worker.request("GET", path, headers=bearer("read")).data:
                telling.add(path)
    assert telling >= {"/", "/metrics", "/v1/alerts", "/v1/scales"}


def test_a_limited_token_works_on_its_own_scales_alone(worker):
    with client_of(worker, "own") as own, client_of(worker, "admin") as admin:
        with pytest.raises(RefusedError, match=r"response 1: .* not for the scale 'theirs'") as refusal:
            own.send_many(Response("ada", 1, scale=scale) for scale in ("own", "theirs"))
        assert (refusal.value.status, refusal.value.index) == (403, 1)
        assert own.send(Response("ada", 1, scale="own")).sequence == 1
        own.erase("ada", "own")

        assert {alert.scale for alert in own.alerts()} == {"own"}
        assert own.accept(own.alerts()[0].id).status == "accepted"
        with pytest.raises(RefusedError, match="there is no alert"):
            own.accept(admin.alerts("theirs")[0].id)
        assert admin.alerts("theirs")[0].status == "firing"


def test_the_page_offers_to_accept_only_with_that_right(worker):
    pages = [worker.request("GET", "/", headers=bearer(name)).data for name in ("read", "admin")]
    assert [b"<button" in page for page in pages] == [False, True]


def test_the_token_may_be_a_password_but_its_hash_is_no_token(worker):
    def status_of(headers):
        return worker.request("GET", "/v1/alerts", headers=headers).status

    assert status_of(make_headers(basic_auth=f"anyone:{SECRET}read")) == 200
    assert status_of(make_headers(basic_auth=f"{SECRET}read:")) == 401
    assert status_of({"Authorization": f"bearer {SECRET}read"}) == 200
    assert status_of({"Authorization": f"Bearer {TOKENS['read']['sha256']}"}) == 401
    assert worker.request("GET", "/").headers["WWW-Authenticate"].startswith("Basic")


def test_commands_send_the_token(worker, tmp_path):
    file, config = tmp_path / "runs.jsonl", tmp_path / "ogive.toml"
    runs = [event | {"item": f"q{n}"} for v in "ab" for n, event in enumerate(spell("m", 0.5, 30, version=v))]
    file.write_text("\n".join(map(json.dumps, runs)))
    config.write_text(f'token = "{SECRET}admin"')
    for command in (["send", str(file)], ["compare", "a", "b", "--subject", "m"]):
        command += ["--url", worker.url]
        refused = CliRunner().invoke(app, command)
        assert (refused.exit_code, "OGIVE_TOKEN" in refused.stderr) == (2, True)
        assert CliRunner().invoke(app, command, env={"OGIVE_TOKEN": f"{SECRET}admin\n"}).exit_code == 0
        assert CliRunner().invoke(app, [*command, "--config", str(config)]).exit_code == 0


def test_no_secret_reaches_the_log_or_a_reply(worker, operations):
    address = urlsplit(worker.url)
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(f"GET / HTTP/1.1\r\nAuthorization: Bearer {SECRET}admin\x01\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    for method, path, target, _ in operations:
        for name in ("admin", "wrong") if method == "GET" else ("wrong",):
            assert b"hunter2" not in worker.request(method, target, headers=bearer(name)).data, path
    until(lambda: all(f"{task} failed" in worker.log.read_text() for task in ("deliver", "reconcile")))
    assert "hunter2" not in worker.log.read_text()


@pytest.mark.parametrize(
    ("variables", "problem"),
    [
        ({"HOST": "0.0.0.0"}, "set `tokens` first"),
        ({"TOKENS__A__SECRET": "hunter2", "TOKENS__A__RIGHTS": '["read"]'}, "`tokens.a`: `secret` needs 16"),
        ({"TOKENS__A__SHA256": SECRET, "TOKENS__A__RIGHTS": '["read"]'}, "tokens.a.sha256"),
        ({"TOKENS__A__SECRET": SECRET}, "tokens.a.rights"),
        ({"TOKENS__A__SECRET": SECRET, "TOKENS__A__RIGHTS": '["write"]'}, "'send', 'read' or 'administer'"),
        ({"TOKENS__A__RIGHTS": '["read"]'}, "either `secret` or its `sha256`"),
        ({"TOKENS": SECRET}, "tokens"),
        ({"WEBHOOK": f"me:{SECRET}@127.0.0.1"}, "webhook"),
        ({"URL": f"http://me:{SECRET}@127.0.0.1"}, "may hold no password"),
        (
            {"REDIS": f"redis://me:{SECRET}/x@127.0.0.1", "KAFKA": f"127.0.0.1:{free_ports(1)[0]}"},
            "percent-encoded",
        ),
    ],
    ids=range(10),
)
def test_unsafe_settings_are_refused_without_their_secrets(variables, problem, tmp_path):
    variables = {f"OGIVE_{name}": value for name, value in variables.items()}
    done = CliRunner().invoke(app, ["serve", "--port", "0", "--data", str(tmp_path)], env=variables)
    assert (done.exit_code, "hunter2" in done.output) == (2, False)
    assert problem in done.stderr


def test_a_token_is_never_empty_shared_or_shown():
    token = Token(secret=f"{SECRET}\n", rights={"read"})
    assert Keyring({"a": token}).grant(SECRET).has("read")
    assert "hunter2" not in repr(
        load_settings(tokens={"a": token}, token=SECRET, redis=f"redis://:{SECRET}@a")
    )
    with pytest.raises(ValueError, match="empty"):
        Token(sha256=hashlib.sha256().hexdigest(), rights={"read"})
    with pytest.raises(ValueError, match="'a' and 'b' have the same secret"):
        Keyring({"a": token, "b": token})
    for arguments in ({"token": f"{SECRET}\nx"}, {"url": f"ftp://me:{SECRET}@127.0.0.1"}):
        with pytest.raises(ValueError, match="token") as refusal:
            Client(**arguments)
        assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("headers", "is_served"),
    [
        ({"Origin": "http://localhost:8000"}, True),
        ({"Origin": "https://ogive.test"}, True),  # through a proxy that changes the host
        ({"Origin": "http://localhost:3000"}, False),
        ({"Origin": "null"}, False),
        ({"Host": "elsewhere.test:8000"}, False),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, True),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, False),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, False),
    ],
    ids=range(8),
)
def test_a_foreign_page_can_only_link_to_the_service(headers, is_served):
    guard = Guard(load_settings(url="https://ogive.test/measure"))
    request = make_mocked_request("GET", "/", {"Host": "localhost:8000"} | headers)
    if is_served:
        assert guard.check_origin(request) is None
    else:
        with pytest.raises(ForbiddenError):
            guard.check_origin(request)


def test_no_source_file_can_unpickle():
    unpicklers = {"pickle", "_pickle", "cloudpickle", "dill", "joblib", "marshal", "shelve"}
    files = [file for room in ("cli", "models", "state", "streams") for file in (ROOT / room).rglob("*.py")]
    assert len(files) > 100
    for file in files:
        source = file.read_text()
        assert not re.search(r"torch\.load\((?!.*weights_only=True)|allow_pickle=True|read_pickle", source), (
            file
        )
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                assert not unpicklers & {alias.name for alias in node.names}, file
            elif isinstance(node, ast.ImportFrom) and not node.level:
                assert node.module not in unpicklers, file


def test_a_pickle_that_is_received_or_stored_stays_bytes(service, tmp_path):
    class Tripwire:
        def __reduce__(self):
            return os.mkdir, (str(trace),)

    trace = tmp_path / "unpickled"
    payload, worker = pickle.dumps(Tripwire()), service.start(partitions=1)
    service.kafka.send_encoded([("ada", payload)])
    until(lambda: worker.metric("ogive_rejected_total") == 1)
    assert worker.request("POST", "/v1/responses", payload).status == 400
    assert worker.request("PUT", "/v1/scales/a/bank", payload).status == 400
    (progress,) = service.redis.keys(f"{service.name}:*:progress")
    for table, path in (("alerts", "/v1/alerts"), ("scales", "/v1/scales/planted/bank")):
        service.redis.hset(progress.decode().replace("progress", table), "planted", payload)
        assert worker.request("GET", path).status >= 400
    assert not trace.exists()
    pickle.loads(payload)
    assert trace.exists()
