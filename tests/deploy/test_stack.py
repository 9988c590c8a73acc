import json
import re
import signal
import socket
import sys
from itertools import islice
from pathlib import Path

import pytest
import urllib3

from deploy.processes import running
from ogive.streams import Client, KafkaClient, Response
from tests.deploy.test_rules import ALERTS
from tests.streams.harness import until

SECRET = "a-token-for-this-test"


def assert_monitored(addresses):
    def ask(path):
        return urllib3.request("GET", f"{addresses['Prometheus']}/api/v1/{path}", timeout=60).json()["data"]

    assert urllib3.request("GET", f"{addresses['Worker']}/metrics", timeout=60).status == 401
    until(lambda: [each["value"][1] for each in ask("query?query=ogive_scored_responses")["result"]] == ["3"])
    (group,) = ask("rules")["groups"]
    assert [rule["name"] for rule in group["rules"]] == [rule["alert"] for rule in ALERTS]
    (receiver,) = until(lambda: ask("alertmanagers")["activeAlertmanagers"])
    assert receiver["url"].startswith(addresses["Alertmanager"])
    known = set(ask("label/__name__/values"))
    assert {name for rule in ALERTS for name in re.findall(r"ogive_\w+", rule["expr"])} <= known


def test_the_stack_serves_at_the_addresses_it_prints_until_ctrl_c(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    monkeypatch.setenv("OGIVE_TOKENS__ALL", json.dumps({"secret": SECRET, "rights": ["read"]}))
    monkeypatch.setenv("OGIVE_TOKEN", SECRET)
    any_ports = [f"--{name}port=0" for name in ("", "kafka-", "redis-", "prometheus-", "alertmanager-")]
    command = [sys.executable, "-m", "deploy.stack", "--workers=1", f"--data={tmp_path}", *any_ports]
    log = tmp_path / "stack.log"
    with running(command, log, lambda: "Ctrl-C" in log.read_text()) as process:
        addresses = dict(re.findall(r"^(\w+) +(\S+:\d+)$", log.read_text(), re.MULTILINE))
        assert addresses.keys() == {"Kafka", "Redis", "Prometheus", "Alertmanager", "Worker"}
        with (
            KafkaClient(addresses["Kafka"], timeout=120) as kafka,
            Client(addresses["Worker"], token=SECRET) as http,
        ):
            ids = kafka.send_many([Response("ada", score=1)] * 3)
            assert [decision.id for decision in islice(kafka.decisions(idle=60), 3)] == ids
            assert http.subject("ada").responses == 3
            kafka.send_encoded([("ada", b"{oops")])
            assert next(kafka.rejections(idle=60)).original == b"{oops"
        assert_monitored(addresses)
        process.send_signal(signal.SIGINT)
        assert process.wait(90) == 0
    for address in addresses.values():
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])))
