"""TLS, SASL and passwords, against one secured broker and one secured Redis."""

import asyncio
import json
import ssl
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import pytest

from deploy.certificates import make_certificates
from deploy.services import create_topics, redis, secured_kafka, wait_for_partitions
from ogive.schema.settings import Settings, load_settings
from ogive.streams import KafkaClient, Response
from ogive.streams.kafka.security import KafkaSecurity
from ogive.streams.kafka.topics import ensure_topics
from ogive.streams.kafka.transport import KafkaTransport
from ogive.streams.worker.messages import OutgoingRecords, ReplyTo, Submission
from tests.streams.harness import PATIENCE, Service, answers, assert_exact, refusal, with_ids

PASSWORD = "hunter2-right"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def broker(tmp_path_factory, certificates):
    with secured_kafka(tmp_path_factory.mktemp("secured"), certificates, "ogive", PASSWORD) as broker:
        yield broker


@pytest.fixture(scope="module")
def secured_redis(tmp_path_factory, certificates):
    options = "--requirepass", PASSWORD, "--rename-command", "CONFIG", ""
    with redis(tmp_path_factory.mktemp("secured"), None, *options, certificates=certificates) as url:
        files = f"ssl_certfile={certificates.client}&ssl_keyfile={certificates.client_key}"
        yield f"{url.replace('//', f'//:{PASSWORD}@')}?{files}&ssl_ca_certs={certificates.authority}"


@pytest.fixture
def service(tmp_path, broker, secured_redis):
    with Service(tmp_path, broker.plain, secured_redis) as service:
        yield service


def unsigned_token(lifetime):
    parts = {"alg": "none"}, {"sub": "ogive", "iat": time.time() - 7200, "exp": time.time() + lifetime}
    return "".join(urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


class TokenEndpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"]))
        is_known = (
            self.headers["Authorization"] == f"Basic {b64encode(f'ogive:{PASSWORD}'.encode()).decode()}"
        )
        is_granted = is_known and form == b"grant_type=client_credentials&scope=kafka"
        body = json.dumps({"access_token": unsigned_token(3600), "expires_in": self.server.expires_in})
        self.server.grants += is_granted
        self.send_response(200 if is_granted else 401)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def issuer(certificates):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.server)
    with ThreadingHTTPServer(("127.0.0.1", 0), TokenEndpoint) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.grants, server.expires_in = 0, 3600
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def ways(broker, certificates, issuer, tmp_path):
    trust = {"ca_file": str(certificates.authority)}
    account = {**trust, "username": "ogive", "password": PASSWORD}
    pair = {"cert_file": str(certificates.client), "key_file": str(certificates.client_key)}
    oauth = {"mechanism": "OAUTHBEARER"}
    endpoint = {"token_url": f"https://127.0.0.1:{issuer.server_port}/token", "scope": "kafka"}
    (tmp_path / "token").write_text(unsigned_token(3600) + "\n")
    (tmp_path / "expired").write_text(unsigned_token(-3600))
    return {
        "oauth": (broker.with_password, account | oauth | endpoint),
        "token file": (broker.with_password, trust | oauth | {"token_file": tmp_path / "token"}),
        "expired token": (broker.with_password, trust | oauth | {"token_file": tmp_path / "expired"}),
        "plain": (broker.with_password, account),
        "scram": (broker.with_password, account | {"mechanism": "SCRAM-SHA-512"}),
        "certificate": (broker.with_certificate, trust | pair),
    }


@pytest.mark.parametrize("way", ["scram", "certificate", "oauth"])
def test_the_service_and_its_commands(service, ways, way):
    (hosts, security), events, file = ways[way], with_ids(answers(4)), service.folder / "answers.jsonl"
    secured = {"kafka": hosts, **{f"kafka_security__{name}": value for name, value in security.items()}}
    file.write_text("".join(json.dumps(event) + "\n" for event in events))
    worker = service.start(bank=service.bank, **secured)
    assert "sent 160 responses" in service.ogive("send", file, **secured).stdout
    assert_exact(service, worker, events)
    assert worker.stop() == 0
    assert "subjects 40" in service.ogive("backup", service.folder / "copy", **secured).stdout
    assert "hunter" not in worker.log.read_text()


@pytest.mark.parametrize("way", ["plain", "scram", "certificate", "token file"])
def test_the_client_writes_and_reads(service, ways, way):
    (hosts, security), topic = ways[way], service.name
    create_topics(service.hosts, {topic: 1})
    rejection = {"cause": "not_json", "field": None, "message": "no", "source": "t:0:0", "original": ""}
    topics = {"responses_topic": topic, "rejected_topic": topic}
    with KafkaClient(hosts, timeout=PATIENCE, security=KafkaSecurity(**security), **topics) as client:
        client.send_encoded([("ada", json.dumps(rejection).encode())])
        assert [each.source for each in islice(client.rejections(idle=PATIENCE), 1)] == ["t:0:0"]
        assert client.send(Response("ada", score=1, id="mine")) == "mine"


@pytest.mark.parametrize(
    ("way", "change", "said"),
    [
        ("plain", {"password": "hunter2-wrong"}, "refused the username or the password"),
        ("scram", {"password": "hunter2-wrong"}, "refused the username or the password"),
        ("scram", {"mechanism": "SCRAM-SHA-256"}, "does not offer SASL SCRAM-SHA-256"),
        ("oauth", {"password": "hunter2-wrong"}, "token_url` answered 401"),
        ("expired token", {}, "refused the token"),
        ("token file", {"token_file": "absent"}, "token_file` absent: No such file"),
        ("plain", {"ca_file": None}, "certificate is not trusted"),
        ("plain", {"ca_file": None, "tls": False}, "made with SASL_PLAINTEXT"),
        ("certificate", {"cert_file": None, "key_file": None}, "or a client certificate"),
    ],
)
def test_wrong_credentials_are_named_and_not_shown(ways, way, change, said):
    hosts, security = ways[way]
    with pytest.raises(ConnectionError, match=said) as error:
        KafkaClient(hosts, timeout=PATIENCE, security=KafkaSecurity(**security | change))
    assert "hunter" not in str(error.value)


def test_a_token_is_shared_until_it_nears_its_end(ways, issuer):
    hosts, security = ways["oauth"]
    issuer.expires_in = 0
    for _ in range(2):
        KafkaClient(hosts, timeout=PATIENCE, security=KafkaSecurity(**security))
    assert issuer.grants == 2
    issuer.expires_in = 3600
    for _ in range(2):
        KafkaClient(hosts, timeout=PATIENCE, security=KafkaSecurity(**security))
    assert issuer.grants == 3


def test_topics_are_not_left_to_be_compacted_and_a_compacted_one_is_refused(service):
    settings = Settings(**service.settings)
    for _ in range(2):  # the second time finds what the first has made
        asyncio.run(ensure_topics(settings))
        wait_for_partitions(service.hosts, dict.fromkeys(service.topics.values(), 4))
    create_topics(service.hosts, {service.name: 1}, {"cleanup.policy": "compact,delete"})
    with pytest.raises(ValueError, match=f"{service.name} is compacted"):
        asyncio.run(ensure_topics(settings.model_copy(update={"responses_topic": service.name})))


def test_no_request_is_larger_than_the_broker_takes(service):
    transport = KafkaTransport(Settings(**service.settings), store=None)
    outbox = [OutgoingRecords("decisions", n, [b"k"] * 1000, [bytes(1000)] * 1000) for n in range(4)]
    submissions = [Submission(f"s{number}", bytes(400_000), ReplyTo("w", 0, 0)) for number in range(12)]

    async def write():
        await transport.open()
        try:
            async with asyncio.timeout(PATIENCE):
                await asyncio.gather(transport.publish(outbox), transport.submit(submissions))
        finally:
            await transport.close()

    asyncio.run(write())
    service.kafka.send_encoded((f"s{number}", bytes(1000)) for number in range(4000))
    assert (service.records("decisions"), service.records("responses")) == (4000, 4012)


def test_a_broker_must_have_the_name_that_was_asked_for(ways):
    hosts, security = ways["plain"]
    with pytest.raises(ConnectionError, match="Hostname mismatch"):
        KafkaClient(
            hosts.replace("127.0.0.1", "localhost"), timeout=PATIENCE, security=KafkaSecurity(**security)
        )


def test_the_service_says_in_one_line_that_its_password_is_wrong(service, ways):
    hosts, security = ways["scram"]
    wrong = json.dumps(security | {"password": "hunter2-wrong"})
    assert "refused the username or the password" in refusal(service, kafka=hosts, kafka_security=wrong)


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("-right", "-wrong", "invalid username-password"),
        ("ssl_ca_certs", "client_name", "certificate verify failed"),
        ("ssl_ca_certs", "ssl_ca", "unknown option"),
        ("rediss:", "redis:", "need rediss://"),
    ],
)
def test_a_redis_url_that_is_wrong(service, secured_redis, right, wrong, said):
    result = service.ogive("backup", service.folder / "copy", redis=secured_redis.replace(right, wrong))
    assert (result.exit_code, said in result.stderr, "hunter" in result.stderr) == (2, True, False), (
        result.stderr
    )


@pytest.mark.parametrize(
    ("security", "said"),
    [
        ({"password": "hunter2"}, "both `username` and `password`"),
        ({"username": "ogive", "pasword": "hunter2"}, "kafka_security.pasword`: no such setting"),
        ({"key_password": "hunter2"}, "needs its `cert_file`"),
        ({"mechanism": "OAUTHBEARER"}, "either `token_url` or `token_file`"),
        (
            {
                "mechanism": "OAUTHBEARER",
                "token_url": "http://127.0.0.1",
                "username": "a",
                "password": "hunter2",
            },
            "must be https",
        ),
        ({"ca_file": "absent.pem"}, "absent.pem: No such file"),
        ({"cert_file": __file__, "key_password": "hunter2"}, "cannot be used with its `key_file`"),
    ],
    ids=["no name", "misspelt", "no certificate", "no token", "in the clear", "no file", "no PEM"],
)
def test_settings_that_cannot_work(security, said):
    with pytest.raises(ValueError, match=said) as error:
        load_settings(kafka_security=security).kafka_security.client_options()
    assert "hunter" not in str(error.value)
