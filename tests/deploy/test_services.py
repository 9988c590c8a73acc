import socket

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import TopicAuthorizationFailedError
from redis import Redis

from deploy import programs
from deploy.processes import LOOPBACK, StartError, free_ports, running
from deploy.services import create_topics, deny_topic_creation, kafka, redis


def test_redis_keeps_its_data_over_a_restart_and_evicts_nothing(tmp_path):
    with redis(tmp_path) as url, Redis.from_url(url) as client:
        client.set("kept", "yes")
        assert client.config_get("maxmemory-policy") == {"maxmemory-policy": "noeviction"}
    with redis(tmp_path) as url, Redis.from_url(url) as client:
        assert client.get("kept") == b"yes"


def test_a_broker_that_denies_topic_creation_still_serves_its_topics(tmp_path):
    with kafka(tmp_path / "é x", authorizer=True) as hosts:
        with KafkaAdminClient(bootstrap_servers=hosts) as admin:
            create_topics(hosts, {"before": 1})
            deny_topic_creation(hosts)
            with pytest.raises(TopicAuthorizationFailedError):
                admin.create_topics({"after": {"num_partitions": 1, "replication_factor": 1}})
        with KafkaProducer(bootstrap_servers=hosts) as producer:
            producer.send("before", b"hello").get(120)
        start = {"auto_offset_reset": "earliest", "consumer_timeout_ms": 120_000}
        with KafkaConsumer("before", bootstrap_servers=hosts, group_id="readers", **start) as consumer:
            assert next(consumer).value == b"hello"


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(StartError, match=f"port {port} "), redis(tmp_path, port):
            pass


def test_a_port_is_never_given_out_twice():
    ports = free_ports(20)
    assert len(set(ports)) == 20
    with socket.socket(type=socket.SOCK_DGRAM) as rival, pytest.raises(OSError, match="in use"):
        rival.bind((LOOPBACK, ports[0]))


def test_a_server_that_exits_shows_its_log(tmp_path):
    failing = running(["sh", "-c", "echo out of cheese"], tmp_path / "server.log", lambda: False)
    with pytest.raises(StartError, match=r"(?s)server did not start.*out of cheese"), failing:
        pass


def test_a_program_that_nothing_can_install_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(programs, "STACK", tmp_path)
    with pytest.raises(programs.InstallError, match=r"(?s)`redis-server` could not be installed.*micromamba"):
        programs.program("redis-server")
