"""Stores and backups of format 1, as Ogive 0.1.0 wrote them, open whole and go on."""

import asyncio
import gzip
import json
from itertools import count
from pathlib import Path

import msgspec
import pytest
from kafka import KafkaProducer

from deploy.services import create_topics
from ogive.schema.settings import Settings
from ogive.state.stores import HOME, Commit, FencedError, Table
from ogive.state.stores.redis import RedisStore
from ogive.streams.worker.migration import migrate
from tests.streams.harness import answers, settle

FORMAT_1 = Path(__file__).with_name("format_1")
PARTITIONS = 4


def unpacked(name):
    return gzip.decompress((FORMAT_1 / f"{name}.gz").read_bytes())


def fill_redis(service):
    hashes = msgspec.msgpack.decode(unpacked("redis.msgpack"))
    hashes[":{0}:layout"][b"source"] = service.topics["responses_topic"].encode()
    for key, entries in hashes.items():
        service.redis.hset(service.name + key, mapping=entries)
    return hashes


def put_store(service, kind):
    if kind == "embedded":
        service.settings["data"].mkdir()
        (service.settings["data"] / "ogive.sqlite").write_bytes(unpacked("embedded.sqlite"))
        return
    hashes = fill_redis(service)
    topic = service.topics["responses_topic"]
    create_topics(service.hosts, {topic: PARTITIONS})
    with KafkaProducer(bootstrap_servers=service.hosts) as producer:  # records that the store has read
        for partition in range(PARTITIONS):
            for _ in range(int(hashes[f":{{{partition}}}:progress"][b"offset"])):
                producer.send(topic, b"read before", partition=partition)


def assert_whole_and_going_on(worker, kind):
    before = json.loads(unpacked(f"{kind}.json"))
    client = worker.client
    for path, reply in before["replies"].items():
        assert worker.request("GET", path).data.decode() == reply, path
    assert client.subject("s0", "unmerged").responses == client.scale("unmerged").responses == 5
    assert {each.status for each in client.send_many(before["sent"])} == {"repeat"}

    # New responses are kept, and can be corrected without losing what the summaries hold.
    original = client.subject("s1", "maths")
    alerts = client.alerts("live")
    assert [each.status for each in alerts] == ["firing"]
    later = [row | {"time": 1.71e9, "session": "later"} for row in answers(6, subjects=3, scale="maths")]
    later.append({"subject": "fell", "scale": "live", "score": 0, "session": "later"})
    assert [each.sequence for each in client.send_many(later)][:3] == [41, 41, 41]
    page = client.responses("s1", "maths")
    assert (page.total, page.summarised) == (6, 40)
    for scale, counts in {"maths": (18, 120), "live": (1, 600)}.items():
        record = client.correct({"action": "void", "where": {"session": "later"}}, scale)
        assert (record.responses, record.summarised) == counts
        settle(worker, scale)
    assert client.subject("s1", "maths").theta == original.theta
    assert (client.scale("maths").responses, client.scale("maths").subjects) == (120, 3)
    assert client.alerts("live") == alerts


@pytest.mark.parametrize("kind", ["embedded", "redis"])
def test_a_store_opens_whole_and_goes_on(kind, request):
    service = request.getfixturevalue("embedded" if kind == "embedded" else "service")
    put_store(service, kind)
    assert_whole_and_going_on(service.start(), kind)


@pytest.mark.parametrize("kind", ["embedded", "redis"])
def test_a_backup_opens_whole_and_goes_on(kind, embedded):
    restored = embedded.ogive("restore", FORMAT_1 / f"{kind}.backup")
    assert restored.exit_code == 0, restored.stderr
    assert_whole_and_going_on(embedded.start(), kind)


def test_a_store_can_be_backed_up_as_it_is_before_the_upgrade(embedded):
    put_store(embedded, "embedded")
    assert embedded.ogive("backup", embedded.folder / "before").exit_code == 0
    assert (
        embedded.ogive("restore", embedded.folder / "before", "--data", embedded.folder / "new").exit_code
        == 0
    )
    assert_whole_and_going_on(embedded.start(data=embedded.folder / "new"), "embedded")


class CutOffError(Exception):
    pass


class FailingStore(RedisStore):
    commits_left = 0

    async def commit(self, *arguments):
        self.commits_left -= 1
        if self.commits_left == -1:
            raise CutOffError
        await super().commit(*arguments)


def test_a_migration_that_is_cut_off_at_any_commit_ends_alike_and_fences_old_workers(service):
    async def migrated(commits):
        """The store's data after a migration that was cut off once, and whether it was."""
        store = FailingStore(service.settings["redis"], service.name)
        store.commits_left = commits
        old_claims = [await store.claim(partition) for partition in range(PARTITIONS)]
        try:
            await migrate(store, Settings.model_construct())
            was_cut_off = False
        except CutOffError:
            await migrate(store, Settings.model_construct())
            was_cut_off = True
        store.commits_left = -2
        for partition, claim in enumerate(old_claims):
            with pytest.raises(FencedError):
                await store.commit(partition, claim.epoch, claim.commits + 1, Commit())
            # Ogive 0.1.0 takes no partition that lacks this field.
            assert await store.get(partition, Table.PROGRESS, [b"trail"]) == [None]
        assert (await store.read_all(HOME, Table.LAYOUT))[b"format"] == b"2"
        tables = [table for table in Table if table != Table.PROGRESS]
        data = [await store.read_all(partition, table) for partition in range(PARTITIONS) for table in tables]
        await store.close()
        return data, was_cut_off

    results = []
    for commits in count():
        fill_redis(service)
        data, was_cut_off = asyncio.run(migrated(commits))
        results.append(data)
        service.lose()
        if not was_cut_off:
            break
    assert len(results) > PARTITIONS + 2
    assert all(data == results[-1] for data in results)
