"""Real Kafka, Redis, Prometheus and Alertmanager on loopback, for tests, benchmarks and `make stack`.

Each keeps its data and its log in the folder that it is given, and finds its data there when started again.
"""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    KafkaAdminClient,
    ResourcePattern,
    ResourceType,
)
from kafka.errors import TopicAuthorizationFailedError

from .processes import LOOPBACK, StartError, answers_ok, claim_port, free_ports, running, wait_until
from .programs import kafka_jars, program

CLUSTER_ID = "b2dpdmUtbG9jYWwtc3RhYw"


@contextmanager
def kafka(folder: Path, port: int | None = None, *, authorizer: bool = False) -> Iterator[str]:
    """A one-node KRaft cluster; yields its `host:port`. `authorizer` makes it obey access rules."""
    jars = kafka_jars()
    java = [program("java"), "-Xmx1g", "-XX:+UseSerialGC", "-cp", f"{jars}/*"]
    port = claim_port(port)
    controller_port = next(free for free in free_ports(2) if free != port)
    data = folder.resolve() / "kafka"
    properties = _broker_properties(data, port, controller_port)
    if authorizer:
        properties["authorizer.class.name"] = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
        properties["allow.everyone.if.no.acl.found"] = "true"
    data.mkdir(parents=True, exist_ok=True)
    file, log = folder / "kafka.properties", folder / "kafka.log"
    # Java reads properties as Latin-1, with the same escapes as JSON.
    file.write_text("".join(f"{key}={json.dumps(str(value))[1:-1]}\n" for key, value in properties.items()))

    if not (data / "meta.properties").exists():
        tool = [*java, "-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool"]
        done = subprocess.run([*tool, "format", "-t", CLUSTER_ID, "-c", file], capture_output=True, text=True)
        if done.returncode:
            raise StartError(f"Kafka, which needs Java 17 or later, could not format {data}:\n{done.stderr}")
    with running([*java, "kafka.Kafka", str(file)], log, lambda: b"Kafka Server started" in log.read_bytes()):
        yield f"{LOOPBACK}:{port}"


def _broker_properties(data: Path, port: int, controller_port: int) -> dict[str, object]:
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{LOOPBACK}:{controller_port}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://{LOOPBACK}:{port},CONTROLLER://{LOOPBACK}:{controller_port}",
        "log.dirs": data,
        "auto.create.topics.enable": "false",
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 1000,
        "log.cleaner.dedupe.buffer.size": 8 * 1024 * 1024,
    }


def deny_topic_creation(hosts: str) -> None:
    """On a broker with an `authorizer`, lets clients read and write topics, but create none."""
    cluster = ResourcePattern(ResourceType.CLUSTER, "kafka-cluster")
    topics = ResourcePattern(ResourceType.TOPIC, "*")
    # The broker is as anonymous as its clients, and must still create `__consumer_offsets`.
    internal = ResourcePattern(ResourceType.TOPIC, "__", ACLResourcePatternType.PREFIXED)
    rights = {
        cluster: ["ALTER", "CLUSTER_ACTION", "DESCRIBE_CONFIGS", "IDEMPOTENT_WRITE"],
        topics: ["READ", "WRITE", "DESCRIBE_CONFIGS"],
        internal: ["CREATE"],
    }
    rules = [
        ACL("User:ANONYMOUS", "*", ACLOperation[name], ACLPermissionType.ALLOW, resource)
        for resource, names in rights.items()
        for name in names
    ]
    admin = KafkaAdminClient(bootstrap_servers=hosts)
    try:
        if failed := admin.create_acls(rules)["failed"]:
            raise StartError(f"the broker refused its access rules: {failed}")
        # The controller has answered, but the broker applies the rules a moment later.
        wait_until(lambda: not _may_create_topics(admin), "the broker did not apply its access rules")
    finally:
        admin.close()


def _may_create_topics(admin: KafkaAdminClient) -> bool:
    try:
        admin.create_topics({"trial": {"num_partitions": 1, "replication_factor": 1}}, validate_only=True)
    except TopicAuthorizationFailedError:
        return False
    return True


@contextmanager
def redis(folder: Path, port: int | None = None) -> Iterator[str]:
    """A Redis that logs every write to disk and evicts nothing; yields its URL."""
    server, port, log = program("redis-server"), claim_port(port), folder / "redis.log"
    place = ["--bind", LOOPBACK, "--port", str(port), "--dir", str(folder)]
    durability = ["--appendonly", "yes", "--save", "", "--maxmemory-policy", "noeviction"]
    with running([server, *place, *durability], log, lambda: b"Ready to accept" in log.read_bytes()):
        yield f"redis://{LOOPBACK}:{port}"


@contextmanager
def prometheus(
    folder: Path, targets: Sequence[str], port: int | None = None, *, scrape_seconds: int = 1
) -> Iterator[str]:
    """A Prometheus that scrapes `/metrics` of each target, a `host:port` or an HTTP URL; yields its URL.

    Prometheus takes five seconds to notice its targets, so the first samples come that long after it starts.
    """
    server, port = program("prometheus"), claim_port(port)
    addresses = [target.removeprefix("http://").rstrip("/") for target in targets]
    job = {
        "job_name": "ogive",
        "scrape_interval": f"{scrape_seconds}s",
        "static_configs": [{"targets": addresses}],
    }
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "prometheus.yml"
    file.write_text(json.dumps({"scrape_configs": [job]}))  # JSON is YAML
    storage = f"--storage.tsdb.path={folder / 'prometheus'}"
    command = [server, f"--config.file={file}", storage, f"--web.listen-address={LOOPBACK}:{port}"]
    with running(command, folder / "prometheus.log", lambda: answers_ok(port, "/-/ready")):
        yield f"http://{LOOPBACK}:{port}"


@contextmanager
def alertmanager(folder: Path, port: int | None = None) -> Iterator[str]:
    """An Alertmanager that lists its alerts and notifies nobody; yields its URL."""
    server, port = program("prometheus-alertmanager"), claim_port(port)
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "alertmanager.yml"
    file.write_text(json.dumps({"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}))
    files = [f"--config.file={file}", f"--storage.path={folder / 'alertmanager'}"]
    addresses = [f"--web.listen-address={LOOPBACK}:{port}", "--cluster.listen-address="]
    with running(
        [server, *files, *addresses], folder / "alertmanager.log", lambda: answers_ok(port, "/-/ready")
    ):
        yield f"http://{LOOPBACK}:{port}"
