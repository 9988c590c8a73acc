"""A service that cannot start says why, in one line and with no password."""

import socket

import pytest

from deploy.processes import free_ports
from tests.streams.harness import refusal


@pytest.fixture
def closed_port():
    return free_ports(1)[0]


def test_kafka_out_of_reach(service, closed_port):
    hosts = f"127.0.0.1:{closed_port}"
    assert refusal(service, kafka=hosts).startswith(f"error: Kafka at {hosts} cannot be used")


def test_a_session_timeout_that_the_broker_forbids(service):
    assert "InvalidSessionTimeout" in refusal(service, session_timeout=0.5)


def test_one_topic_for_two_purposes(service):
    assert "must all differ" in refusal(service, rejected_topic=service.topics["responses_topic"])


def test_redis_out_of_reach(service, closed_port):
    line = refusal(service, redis=f"redis://:hunter2@127.0.0.1:{closed_port}")
    assert line.startswith("error: Redis cannot be used")
    assert f"127.0.0.1:{closed_port}" in line


@pytest.mark.parametrize(
    ("account", "said"), [("nobody:hunter2", "invalid username-password"), (":hunter/2", "percent-encoded")]
)
def test_a_redis_password_that_is_wrong(service, redis_url, account, said):
    assert said in refusal(service, redis=redis_url.replace("//", f"//{account}@"))


def test_kafka_without_redis(embedded, closed_port):
    assert "give both --kafka and --redis" in refusal(embedded, kafka=f"127.0.0.1:{closed_port}")


def test_a_webhook_that_is_no_url(embedded):
    assert "setting `webhook`" in refusal(embedded, webhook="127.0.0.1/hooks/hunter2")


def test_a_port_in_use(embedded):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert (
            refusal(embedded, port=port)
            == f"error: port {port} on 127.0.0.1 cannot be used: Address already in use"
        )


def test_a_data_folder_that_cannot_be_used(embedded):
    assert (
        refusal(embedded, data=embedded.bank)
        == f"error: the data folder {embedded.bank} cannot be used: it is a file"
    )
    (embedded.folder / "ogive.sqlite").write_text("Something else. " * 100)
    assert "ogive.sqlite cannot be opened: file is not a database" in refusal(embedded, data=embedded.folder)
