"""A backup moves everything, and a restore loses nothing and counts nothing twice."""

import asyncio
import hashlib
import threading
from collections import Counter

import pytest
import urllib3
from kafka import KafkaAdminClient, TopicPartition

from deploy.processes import free_ports
from deploy.services import create_topics, wait_for_partitions
from ogive.state.stores import HOME, Commit, Table
from ogive.state.stores.sqlite import SqliteStore
from ogive.streams import Engine, Response
from ogive.streams.backup import archive, restoring
from ogive.streams.backup.archive import Manifest, writing
from ogive.streams.worker.partition import decode_alert
from tests.streams.harness import (
    PATIENCE,
    Service,
    answers,
    assert_exact,
    by_subject,
    collapse,
    until,
    with_ids,
)

SUBJECT_TABLES = Table.SUBJECTS, Table.PAGES, Table.POSTERIORS, Table.STALE, Table.OPEN_RUNS, Table.ALERTS


def tables_in(folder):
    async def read():
        store = SqliteStore(folder / "ogive.sqlite")
        try:
            return {table: await store.read_all(HOME, table) for table in Table}
        finally:
            await store.close()

    return asyncio.run(read())


def done(result):
    assert result.exit_code == 0, result.stderr
    return result.stdout


def refused(result):
    assert result.exit_code == 2, result.stdout
    return result.stderr


def send(worker, events):
    return worker.client.send_many(Response(**event) for event in events)


@pytest.fixture
def small(embedded):
    """A backup of a store whose records are just bytes."""

    async def fill():
        store, changes = SqliteStore(embedded.settings["data"] / "ogive.sqlite"), Commit()
        await store.open(1, "http")
        changes.puts[Table.SUBJECTS] = {b"maths\xff%d" % number: b"%d" % number for number in range(1200)}
        await store.commit(HOME, (await store.claim(HOME)).epoch, 1, changes)
        await store.close()

    asyncio.run(fill())
    file = embedded.folder / "small.backup"
    assert "subjects 1,200" in done(embedded.ogive("backup", file))
    return file


def test_everything_survives_a_round_trip_through_two_partition_counts(embedded, kafka_hosts, redis_url):
    folder, events = embedded.folder, answers(125, subjects=12, scale="learned", skill="sums")
    releases = (("a", 200), ("b", 100))  # the second stops halfway
    reruns = [
        {"subject": "model", "item": f"q{n}", "score": n % 2, "version": version}
        for version, items in releases
        for n in range(items)
    ]
    worker = embedded.start(webhook=f"http://127.0.0.1:{free_ports(1)[0]}/closed")
    send(worker, [*events[:1200], *collapse("fell"), *reruns])
    worker.client.accept(next(each.id for each in worker.client.alerts() if each.name == "fell"))
    until(lambda: worker.metric("ogive_stale_posteriors") == 0 and worker.client.scales().total)
    assert "another service is using it" in refused(embedded.ogive("backup", folder / "0"))
    worker.arm("SIGKILL after evidence")
    with pytest.raises(urllib3.exceptions.HTTPError):
        worker.request("POST", "/v1/responses", events[1200:])
    worker.process.wait(PATIENCE)

    original = tables_in(embedded.settings["data"])
    assert {table for table in Table if not original[table]} == {
        Table.BANKS,
        Table.ERASURES,
        Table.STAGED,
        Table.SCALE_SUMMARIES,
        Table.TOMBSTONES,
    }
    done(embedded.ogive("backup", folder / "0"))
    for number, partitions in enumerate((3, 5)):
        with Service(folder, kafka_hosts, redis_url, partitions=partitions) as service:
            assert "at the beginning" in done(service.ogive("restore", folder / str(number)))
            assert len(service.redis.keys(f"{service.name}:*:subjects")) > 2
            done(service.ogive("backup", folder / str(number + 1)))
    done(embedded.ogive("restore", folder / "2", "--data", folder / "moved"))

    moved = tables_in(folder / "moved")
    assert [moved[table] for table in SUBJECT_TABLES] == [original[table] for table in SUBJECT_TABLES]
    queues = [
        [decode_alert(value) for _, value in sorted(tables[Table.UNDELIVERED].items())]
        for tables in (original, moved)
    ]
    assert sorted(queues[0], key=lambda each: each.id) == sorted(queues[1], key=lambda each: each.id)
    assert [each.status for each in queues[1] if each.name == "fell"][-1] == "accepted"

    twin = embedded.start(data=folder / "moved")
    assert twin.responses_by_item("learned") == Counter(event["item"] for event in events)


def test_decisions_go_on_alike_after_a_move_to_redis_and_after_a_loss(embedded, service):
    events, file = with_ids(answers(40)), embedded.folder / "first"
    worker, engine = embedded.start(bank=embedded.bank), Engine(embedded.bank)
    assert send(worker, events[:400]) == engine.respond_many(events[:400])
    worker.stop()
    done(embedded.ogive("backup", file, bank=embedded.bank))
    create_topics(service.hosts, {service.topics["responses_topic"]: 4})
    service.send(events[400:800])
    assert "--start earliest" in refused(service.ogive("restore", file))
    done(service.ogive("restore", file, "--start", "earliest"))
    worker = service.start(bank=service.bank)
    expected = engine.respond_many(events[400:])
    assert by_subject(service.decisions(400)) == by_subject(expected[:400])
    assert "never overwritten" in refused(service.ogive("restore", file, "--start", "earliest"))

    # A backup under traffic.
    until(lambda: b"outbox" not in service.stored())
    sent, is_over, file = [], threading.Event(), embedded.folder / "second"

    def trickle():
        while len(sent) < 400 and not is_over.wait(0.05):
            service.send(part := events[800 + len(sent) :][:1])
            sent.extend(part)

    (sender := threading.Thread(target=trickle)).start()
    try:
        done(service.ogive("backup", file, "--pause", bank=service.bank))
    finally:
        is_over.set()
        sender.join()
    service.send(events[800 + len(sent) : 1400])
    until(lambda: service.counted() == 1000)
    published = service.records("decisions")

    # The topic never held the first responses, so only a backup helps. The worker waits for it.
    service.lose()
    until(lambda: "began from a backup" in worker.unreadiness())
    assert worker.request("GET", "/v1/scales/default/subjects/s0/next").status == 503
    assert "does not apply" in refused(service.ogive("restore", file, "--start", "latest"))
    assert "resumes" in done(service.ogive("restore", file))
    service.send(events[1400:])
    assert by_subject(service.decisions(1200)) == by_subject(expected)
    until(lambda: not worker.unreadiness())
    assert all(worker.client.subject(f"s{number}") == engine.subject(f"s{number}") for number in range(40))
    assert worker.responses_by_item() == Counter(event["item"] for event in events)
    assert service.records("decisions") <= published + 200 + len(sent)  # at most the backup's outboxes again


def test_a_move_is_refused_while_it_would_lose_responses_and_keeps_unsent_decisions(service, redis_url):
    service.fail_over_quickly()
    events, folder = answers(6), service.folder
    worker = service.start(bank=service.bank)
    worker.arm("SIGKILL after subjects")
    service.send(events[:200])
    worker.process.wait(PATIENCE)
    service.send(events[200:])
    assert "holds later responses" in done(service.ogive("backup", folder / "early", bank=service.bank))
    assert "would be lost" in refused(service.ogive("restore", folder / "early", "--data", folder / "none"))
    with Service(folder, service.hosts, redis_url) as other:
        assert "would be lost" in refused(other.ogive("restore", folder / "early"))

    done(service.ogive("restore", folder / "early", "--prefix", f"{service.name}-2"))
    assert_exact(service, service.start(bank=service.bank, redis_prefix=f"{service.name}-2"), events)


def test_where_reading_resumes_on_a_topic_that_has_grown_or_dropped_records(service, small):
    topic, file = service.topics["responses_topic"], service.folder / "moved"

    def restore(name, *flags):
        return service.ogive("restore", file, "--prefix", service.name + name, *flags, partitions=3)

    def offsets(name, partitions=2):
        keys = [f"{service.name}{name}:{{{number}}}:progress" for number in range(partitions)]
        return [int(service.redis.hget(key, "offset")) for key in keys]

    create_topics(service.hosts, {topic: 2})
    service.send(answers(1))
    assert "has 2 partitions, not 4" in refused(service.ogive("restore", small, "--start", "latest"))
    done(service.ogive("restore", small, "--start", "latest", partitions=2))
    assert sum(counted := offsets("")) == 40
    done(service.ogive("backup", file))
    service.send(answers(1))

    with KafkaAdminClient(bootstrap_servers=service.hosts) as admin:
        admin.create_partitions({topic: 3})
        wait_for_partitions(service.hosts, {topic: 3})
        done(restore("-grown"))
        assert offsets("-grown", 3) == [*counted, 0]
        admin.delete_records({TopicPartition(topic, 0): -1})
    assert f"has dropped offsets {counted[0]} to" in refused(restore("-late"))
    done(restore("-late", "--abandon-unread"))
    assert offsets("-late", 3) == [2 * counted[0], counted[1], 0]


def test_a_store_that_changes_meanwhile_gives_no_file(embedded, small, monkeypatch):
    async def scan_and_commit(store, partition, table, count=500, scan=SqliteStore.scan):
        async for entries in scan(store, partition, table, count):
            claim = await store.claim(partition)
            await store.commit(partition, claim.epoch, claim.commits + 1, Commit())
            yield entries

    monkeypatch.setattr(SqliteStore, "scan", scan_and_commit)
    assert "give --pause" in refused(embedded.ogive("backup", embedded.folder / "torn"))
    assert not list(embedded.folder.glob("*torn*"))


def test_a_restore_that_was_cut_off_is_not_served_and_can_be_finished(embedded, small, monkeypatch):
    def place_the_first(chunk, partition_of, placed=restoring.placed):
        if b"maths\xff0" not in chunk.entries:
            raise OSError("no space left")
        return placed(chunk, partition_of)

    target = embedded.folder / "target"
    with monkeypatch.context() as patch:
        patch.setattr(restoring, "placed", place_the_first)
        assert "no space left" in refused(embedded.ogive("restore", small, "--data", target))
    assert len(tables_in(target)[Table.SUBJECTS]) == 500
    assert "half restored" in refused(embedded.ogive("backup", embedded.folder / "half", "--data", target))
    done(embedded.ogive("restore", small, "--data", target))
    assert tables_in(target)[Table.SUBJECTS] == tables_in(embedded.settings["data"])[Table.SUBJECTS]


def resealed(content):
    return content[:-32] + hashlib.sha256(content[:-32]).digest()


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        pytest.param(lambda content: content[:-1], "cut short", id="short"),
        pytest.param(lambda content: content[:20], "cut short", id="stub"),
        pytest.param(
            lambda content: content[:99] + bytes([content[99] ^ 1]) + content[100:], "damaged", id="bit"
        ),
        pytest.param(lambda content: resealed(content[:15] + bytes(99)), "damaged", id="no frame"),
        pytest.param(lambda content: b"", "not a backup", id="empty"),
        pytest.param(lambda content: content.replace(b"p 1\n", b"p 99\n", 1), "upgrade Ogive", id="newer"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_written(embedded, small, damage, said):
    small.write_bytes(damage(small.read_bytes()))
    assert said in refused(embedded.ogive("restore", small, "--data", embedded.folder / "target"))
    assert not (embedded.folder / "target").exists()


def test_nothing_is_overwritten_and_another_format_is_refused(embedded, small, monkeypatch):
    assert small.stat().st_mode & 0o077 == 0
    assert "exists already" in refused(embedded.ogive("backup", small))
    assert "never overwritten" in refused(embedded.ogive("restore", small))
    assert "holds no store" in refused(embedded.ogive("backup", "new", "--data", embedded.folder / "absent"))
    monkeypatch.setattr(archive, "FORMAT_VERSION", 0)
    assert "upgrade Ogive" in refused(embedded.ogive("restore", small, "--data", embedded.folder / "target"))


@pytest.mark.parametrize("has_nameless_files", [True, False])
def test_an_unfinished_backup_is_no_hidden_file(tmp_path, monkeypatch, has_nameless_files):
    if not has_nameless_files:
        monkeypatch.delattr("os.O_TMPFILE")
    with writing(tmp_path / "copy", Manifest(1, "http", None, [], True)):
        left_by_a_kill = [(file.name[:5], file.suffix) for file in tmp_path.iterdir()]
    assert left_by_a_kill == ([] if has_nameless_files else [("copy.", ".partial")])
    assert [(file.name, file.stat().st_mode & 0o777) for file in tmp_path.iterdir()] == [("copy", 0o600)]
