"""Real Kafka, Redis, Prometheus and Alertmanager on loopback, for tests, benchmarks and `make stack`.

Each keeps its data and its log in the folder that it is given, and finds its data there when started again.
"""

import json
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from kafka import KafkaConsumer, TopicPartition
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
from redis import Redis

from .certificates import Certificates
from .processes import (
    LOOPBACK,
    START_SECONDS,
    Address,
    StartError,
    answers_ok,
    claim_port,
    free_ports,
    running,
    wait_until,
)
from .programs import kafka_jars, program

CLUSTER_ID = "b2dpdmUtbG9jYWwtc3RhYw"
_SLOTS = 16_384


class SecuredKafka(NamedTuple):
    """One broker's listeners."""

    plain: str
    with_password: str  # TLS, and SASL PLAIN, SCRAM-SHA-512 or OAUTHBEARER with unsigned tokens
    with_certificate: str  # TLS, and a client certificate


@contextmanager
def kafka(folder: Path, port: int | None = None, *, authorizer: bool = False) -> Iterator[Address]:
    """A one-node KRaft cluster; yields its `host:port`. `authorizer` makes it obey access rules."""
    rules = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    with _broker(folder, {"PLAINTEXT": claim_port(port)}, rules if authorizer else {}) as address:
        yield address


@contextmanager
def relayed_kafka(folder: Path, port: int, relay: int, behind_relay: int) -> Iterator[Address]:
    """Also listens on `behind_relay`, and tells the clients that come that way to go on using `relay`."""
    listeners = {"PLAINTEXT": claim_port(port), "RELAYED": claim_port(behind_relay)}
    advertised = {"advertised.listeners": f"PLAINTEXT://{LOOPBACK}:{port},RELAYED://{LOOPBACK}:{relay}"}
    with _broker(folder, listeners, advertised) as address:
        yield address


@contextmanager
def secured_kafka(
    folder: Path, certificates: Certificates, user: str, password: str
) -> Iterator[SecuredKafka]:
    """A broker like a managed one, which also takes only small requests and compacts topics by default."""
    listeners = dict(zip(("PLAINTEXT", "SASL_SSL", "SSL"), free_ports(3), strict=True))
    modules, sasl = "org.apache.kafka.common.security", "listener.name.sasl_ssl"
    plain = f'{modules}.plain.PlainLoginModule required user_{user}="{password}";'
    security = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates.server,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates.authority,
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        f"{sasl}.plain.sasl.jaas.config": plain,
        f"{sasl}.scram-sha-512.sasl.jaas.config": f"{modules}.scram.ScramLoginModule required;",
        f"{sasl}.oauthbearer.sasl.jaas.config": f"{modules}.oauthbearer.OAuthBearerLoginModule required;",
        "socket.request.max.bytes": 1_046_528,
        "log.cleanup.policy": "compact",
    }
    account = ["--add-scram", f"SCRAM-SHA-512=[name={user},password={password}]"]
    with _broker(folder, listeners, security, account):
        yield SecuredKafka(*(f"{LOOPBACK}:{port}" for port in listeners.values()))


def kafka_java() -> list[str]:
    """The start of a command that runs one of Kafka's classes."""
    return [program("java"), "-Xmx1g", "-XX:+UseSerialGC", "-cp", f"{kafka_jars()}/*"]


@contextmanager
def _broker(
    folder: Path, listeners: Mapping[str, int], extra: Mapping[str, object], formatting: Sequence[str] = ()
) -> Iterator[Address]:
    java, data = kafka_java(), folder.resolve() / "kafka"
    properties = {**_broker_properties(data, {**listeners, "CONTROLLER": claim_port(None)}), **extra}
    data.mkdir(parents=True, exist_ok=True)
    file, log = folder / "kafka.properties", folder / "kafka.log"
    # Java reads properties as Latin-1, with the same escapes as JSON.
    file.write_text("".join(f"{key}={json.dumps(str(value))[1:-1]}\n" for key, value in properties.items()))

    if not (data / "meta.properties").exists():
        tool = [*java, "-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID]
        done = subprocess.run([*tool, "-c", file, *formatting], capture_output=True, text=True)
        if done.returncode:
            raise StartError(f"Kafka, which needs Java 17 or later, could not format {data}:\n{done.stderr}")
    command = [*java, "kafka.Kafka", str(file)]
    with running(command, log, lambda: b"Kafka Server started" in log.read_bytes()) as process:
        yield Address.of(f"{LOOPBACK}:{listeners['PLAINTEXT']}", process)


def _broker_properties(data: Path, listeners: Mapping[str, int]) -> dict[str, object]:
    protocols = [f"{name}:{name if 'SSL' in name else 'PLAINTEXT'}" for name in listeners]
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{LOOPBACK}:{listeners['CONTROLLER']}",
        "controller.listener.names": "CONTROLLER",
        "listeners": ",".join(f"{name}://{LOOPBACK}:{port}" for name, port in listeners.items()),
        "listener.security.protocol.map": ",".join(protocols),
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


def create_topics(
    hosts: str, partitions: Mapping[str, int], configs: Mapping[str, str] | None = None
) -> None:
    """Returns once every partition's leader serves it, which is later than the controller's answer."""
    shape = {"replication_factor": 1, "configs": {"cleanup.policy": "delete", **(configs or {})}}
    with KafkaAdminClient(bootstrap_servers=hosts) as admin:
        admin.create_topics({name: {"num_partitions": count, **shape} for name, count in partitions.items()})
    wait_for_partitions(hosts, partitions)


def wait_for_partitions(hosts: str, partitions: Mapping[str, int]) -> None:
    """Waits until the broker has each topic with so many partitions, or for 0, no longer has it."""
    with KafkaAdminClient(bootstrap_servers=hosts) as admin:

        def counts() -> dict[str, int]:
            return {each["name"]: len(each["partitions"]) for each in admin.describe_topics(list(partitions))}

        wait_until(lambda: counts() == partitions, f"the broker did not come to have {partitions}")
    if places := [TopicPartition(name, number) for name in partitions for number in range(partitions[name])]:
        with KafkaConsumer(bootstrap_servers=hosts) as consumer:
            consumer.end_offsets(places, timeout_ms=1000 * START_SECONDS)  # which only a leader answers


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
def redis(
    folder: Path, port: int | None = None, *options: str, certificates: Certificates | None = None
) -> Iterator[Address]:
    """A Redis that logs every write to disk and evicts nothing; yields its URL.

    `options` go to `redis-server`. With `certificates` it speaks TLS alone, and wants a client's too.
    """
    server, port, log = program("redis-server"), claim_port(port), folder / "redis.log"
    place = ["--bind", LOOPBACK, "--dir", str(folder), "--port", "0" if certificates else str(port)]
    if certificates:
        place += ["--tls-port", str(port), "--tls-ca-cert-file", str(certificates.authority)]
        place += ["--tls-cert-file", str(certificates.server), "--tls-key-file", str(certificates.server)]
    durability = ["--appendonly", "yes", "--save", "", "--maxmemory-policy", "noeviction"]
    command = [server, *place, *durability, *options]
    with running(command, log, lambda: b"Ready to accept" in log.read_bytes()) as process:
        yield Address.of(f"{'rediss' if certificates else 'redis'}://{LOOPBACK}:{port}", process)


@contextmanager
def redis_cluster(folder: Path, primaries: int = 3, *, replicated: bool = False) -> Iterator[list[Address]]:
    """A new Redis Cluster, in an empty folder; yields the URL of each primary, and then of each replica.

    If it is `replicated`, each primary has one replica, which takes over after two seconds of silence.
    """
    with ExitStack() as servers:
        urls: list[Address] = []
        clients: list[Any] = []
        for number in range(2 * primaries if replicated else primaries):
            port, bus = free_ports(2)
            options = ["--cluster-enabled", "yes", "--cluster-port", str(bus)]
            if replicated:
                options += ["--cluster-node-timeout", "2000", "--repl-diskless-sync-delay", "0"]
                options += ["--cluster-replica-validity-factor", "0"]
            urls.append(servers.enter_context(redis(folder / f"node-{number}", port, *options)))
            client = servers.enter_context(Redis(LOOPBACK, port, socket_timeout=START_SECONDS))
            if number < primaries:
                first, end = (_SLOTS * share // primaries for share in (number, number + 1))
                client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            for earlier in clients:
                earlier.execute_command("CLUSTER", "MEET", LOOPBACK, port, bus)
            clients.append(client)

        def is_formed(client: Any) -> bool:
            return bool(client.execute_command("CLUSTER INFO")["cluster_state"] == "ok")

        def is_replicating(client: Any) -> bool:
            return bool(client.info("replication").get("master_link_status") == "up")

        wait_until(lambda: all(map(is_formed, clients)), "the Redis Cluster did not form")
        replicas = clients[primaries:]
        for primary, replica in zip(clients, replicas, strict=False):
            replica.execute_command("CLUSTER", "REPLICATE", primary.execute_command("CLUSTER", "MYID"))
        wait_until(lambda: all(map(is_replicating, replicas)), "the replicas did not copy their primaries")
        yield urls


@contextmanager
def prometheus(
    folder: Path,
    targets: Sequence[str],
    port: int | None = None,
    *,
    scrape_seconds: int = 1,
    token: str | None = None,
    config: Mapping[str, object] | None = None,
) -> Iterator[str]:
    """A Prometheus that scrapes `/metrics` of each target, a `host:port` or an HTTP URL; yields its URL.

    `config` holds further top-level settings.
    Prometheus takes five seconds to notice its targets, so the first samples come that long after it starts.
    """
    server, port = program("prometheus"), claim_port(port)
    addresses = [target.removeprefix("http://").rstrip("/") for target in targets]
    job = {
        "job_name": "ogive",
        "scrape_interval": f"{scrape_seconds}s",
        "static_configs": [{"targets": addresses}],
        **({"authorization": {"credentials": token}} if token else {}),
    }
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "prometheus.yml"
    file.touch(0o600)
    file.write_text(json.dumps({"scrape_configs": [job], **(config or {})}))  # JSON is YAML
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
