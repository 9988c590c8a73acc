"""TLS, SASL and passwords, against one secured broker and one secured Redis."""

import json
from itertools import islice

import pytest

from deploy.certificates import make_certificates
from deploy.services import create_topics, redis, secured_kafka
from ogive.schema.settings import load_settings
from ogive.streams import KafkaClient, Response
from ogive.streams.kafka.security import KafkaSecurity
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


@pytest.fixture
def ways(broker, certificates):
    trust = {"ca_file": str(certificates.authority)}
    account = {**trust, "username": "ogive", "password": PASSWORD}
    pair = {"cert_file": str(certificates.client), "key_file": str(certificates.client_key)}
    return {
        "plain": (broker.with_password, account),
        "scram": (broker.with_password, account | {"mechanism": "SCRAM-SHA-512"}),
        "certificate": (broker.with_certificate, trust | pair),
    }


@pytest.mark.parametrize("way", ["scram", "certificate"])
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


@pytest.mark.parametrize("way", ["plain", "scram", "certificate"])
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
        ({"ca_file": "absent.pem"}, "absent.pem: No such file"),
        ({"cert_file": __file__, "key_password": "hunter2"}, "cannot be used with its `key_file`"),
    ],
    ids=["no name", "misspelt", "no certificate", "no file", "no PEM"],
)
def test_settings_that_cannot_work(security, said):
    with pytest.raises(ValueError, match=said) as error:
        load_settings(kafka_security=security).kafka_security.client_options()
    assert "hunter" not in str(error.value)
