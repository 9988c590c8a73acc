"""One contract for both stores."""

import asyncio
import secrets
import shutil
import time
from random import Random
from unittest.mock import ANY

import pytest
from redis import Redis

from deploy.services import redis
from ogive.state.format import StoreError
from ogive.state.stores import HOME, Claim, Commit, FencedError, Table
from ogive.state.stores.redis import RedisStore
from ogive.state.stores.sqlite import SqliteStore


class Blocking:
    """Calls a store's coroutines from plain code."""

    def __init__(self, make, run):
        self._make, self._run, self.store = make, run, make()
        self.connect()

    def __getattr__(self, name):
        return lambda *arguments: self._run(getattr(self.store, name)(*arguments))

    def scan(self, *arguments):
        async def steps():
            return [step async for step in self.store.scan(*arguments)]

        return self._run(steps())

    def reopen(self):
        self.close()
        self.store = self._make()
        self.connect()


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture(params=["sqlite", "redis", "cluster"])
def store(request, tmp_path, run):
    if request.param != "sqlite":
        fixture, prefix = request.getfixturevalue, secrets.token_hex(4)
        url = fixture("redis_url") if request.param == "redis" else fixture("cluster_urls")[0]
        store = Blocking(lambda: RedisStore(url, prefix), run)
    else:
        store = Blocking(lambda: SqliteStore(tmp_path / "new" / "store.sqlite"), run)
    yield store
    store.close()


def changes(puts=(), drops=(), table=Table.SUBJECTS):
    commit = Commit()
    commit.puts[table].update(puts)
    commit.drops[table] += drops
    return commit


def test_a_claim_finds_what_the_last_commit_left(store):
    first = store.claim(3)
    assert first == Claim(first.epoch, commits=0, offset=None, outbox=None)
    commit = changes({b"a\xff\x00": b"\x00\xfe", b"empty": b""})
    commit.puts[Table.PROGRESS] = {b"offset": b"0", b"outbox": b"letters"}
    store.commit(3, first.epoch, 1, commit)
    store.reopen()
    assert store.claim(3) == Claim(ANY, commits=1, offset=0, outbox=b"letters")
    assert store.get(3, Table.SUBJECTS, [b"empty", b"absent", b"a\xff\x00"]) == [b"", None, b"\x00\xfe"]
    assert store.read_all(2, Table.SUBJECTS) == store.read_all(3, Table.PAGES) == {}


def test_a_later_claim_fences_an_earlier_one(store):
    stale, other = store.claim(0), store.claim(1)
    store.claim(0)
    with pytest.raises(FencedError):
        store.commit(0, stale.epoch, 1, changes({b"a": b"stale"}))
    store.commit(1, other.epoch, 1, changes({b"a": b"kept"}))
    assert [store.get(each, Table.SUBJECTS, [b"a"]) for each in (0, 1)] == [[None], [b"kept"]]


def test_a_commit_may_be_repeated_but_not_skipped_or_made_late(store):
    epoch = store.claim(0).epoch
    store.commit(0, epoch, 1, changes({b"a": b"1"}))
    store.commit(0, epoch, 2, changes({b"a": b"2"}))
    store.drop(0, Table.SUBJECTS, [b"a"])
    store.commit(0, epoch, 2, changes({b"a": b"2"}))
    for number in (1, 4):
        with pytest.raises(FencedError):
            store.commit(0, epoch, number, changes({b"a": b"wrong"}))
    assert (store.read_all(0, Table.SUBJECTS), store.claim(0).commits) == ({}, 2)


def test_a_large_commit_drops_before_it_puts(store):
    epoch, entries = store.claim(0).epoch, {b"%d" % n: b"v%d" % n for n in range(20_001)}
    store.commit(0, epoch, 1, changes(entries))
    assert store.read_all(0, Table.SUBJECTS) == entries
    commit = changes({b"7": b"again"}, drops=list(entries))
    commit.puts[Table.PAGES] = {b"p": b"page"}
    store.commit(0, epoch, 2, commit)
    assert store.read_all(0, Table.SUBJECTS) == {b"7": b"again"}
    found = store.read(0, {Table.SUBJECTS: [b"7", b"8"], Table.STALE: [], Table.PAGES: [b"p"]})
    assert found == {Table.SUBJECTS: [b"again", None], Table.STALE: [], Table.PAGES: [b"page"]}


def test_a_large_commit_is_fenced_and_repeated_whole(store):
    entries = {b"%d" % number: b"v" for number in range(5000)}
    stale, epoch = store.claim(0).epoch, store.claim(0).epoch
    with pytest.raises(FencedError):
        store.commit(0, stale, 1, changes(entries))
    assert store.read_all(0, Table.SUBJECTS) == {}
    store.commit(0, epoch, 1, changes(entries))
    store.commit(0, epoch, 1, changes(dict.fromkeys(entries, b"again")))
    assert (store.read_all(0, Table.SUBJECTS), store.claim(0).commits) == (entries, 1)


def test_a_scan_gives_a_whole_table_in_small_steps(store):
    entries = {b"": b"first", b"7\x00": b"", **{b"%d" % n: b"v%d" % n for n in range(3000)}}
    store.put_missing(1, Table.SUBJECTS, entries)
    store.put_missing(1, Table.PAGES, {b"other": b"table"})
    steps = store.scan(1, Table.SUBJECTS, 100)
    assert {field: value for step in steps for field, value in step.items()} == entries
    assert all(0 < len(step) < 200 for step in steps)
    assert store.scan(0, Table.SUBJECTS) == []


def test_nothing_asked_is_nothing_done(store):
    store.commit(0, store.claim(0).epoch, 1, Commit())
    store.drop(0, Table.BANKS, [])
    store.put_missing(0, Table.BANKS, {})
    assert (store.get(0, Table.BANKS, []), store.read(0, {Table.BANKS: []})) == ([], {Table.BANKS: []})


def test_put_missing_keeps_what_is_there(store):
    store.put_missing(0, Table.BANKS, {b"a": b"first"})
    store.put_missing(0, Table.BANKS, {b"a": b"second", b"b": b"second"})
    assert store.read_all(0, Table.BANKS) == {b"a": b"first", b"b": b"second"}


@pytest.mark.parametrize("scale", [b"a", b"a*", b"?", b"[a]", b"\\", "é".encode()])
def test_a_sample_or_a_scan_holds_one_prefix_only(store, scale):
    scales = {scale, b"a", b"ab", b"b"}
    store.put_missing(
        0, Table.SUBJECTS, {b"%b\xff%d" % (each, n): each for each in scales for n in range(30)}
    )
    assert list(store.sample(0, Table.SUBJECTS, scale + b"\xff", 10).values()) == [scale] * 10
    assert list(store.sample(0, Table.SUBJECTS, scale + b"\xff", 99).values()) == [scale] * 30
    steps = store.scan(0, Table.SUBJECTS, 7, scale + b"\xff")
    assert [value for step in steps for value in step.values()] == [scale] * 30


def test_a_store_keeps_its_identity_and_refuses_another_layout(store):
    store.open(4, "answers")
    identity = store.store.identity
    store.reopen()
    store.open(4, "answers")
    assert store.store.identity == identity != ""
    with pytest.raises(StoreError, match=r"made for 4 partitions.*now have 8"):
        store.open(8, "answers")
    with pytest.raises(StoreError, match="offsets in answers, not grades"):
        store.open(4, "grades")
    store.commit(HOME, store.claim(HOME).epoch, 1, changes({b"format": b"999"}, table=Table.LAYOUT))
    with pytest.raises(StoreError, match=r"format 999, and this Ogive reads up to 2: upgrade Ogive"):
        store.open(4, "answers")


def test_a_file_serves_one_service_at_a_time(tmp_path, run):
    first = SqliteStore(tmp_path / "store.sqlite")
    with pytest.raises(StoreError, match="another service is using it"):
        SqliteStore(tmp_path / "store.sqlite")
    run(first.close())


def test_a_full_redis_refuses_a_commit_whole_and_one_that_evicts_is_refused(tmp_path, run):
    with redis(tmp_path) as url, Redis.from_url(url) as admin:
        store = Blocking(lambda: RedisStore(url, "full"), run)
        store.commit(0, epoch := store.claim(0).epoch, 1, changes({b"a": b"1"}))
        store.probe(0)
        admin.config_set("maxmemory", 1)
        with pytest.raises(OSError, match="maxmemory"):
            store.probe(0)
        with pytest.raises(OSError, match="maxmemory"):
            store.commit(0, epoch, 2, changes({b"b": b"2"}, drops=[b"a"]))
        with pytest.raises(OSError, match="maxmemory"):
            store.commit(0, epoch, 2, changes({b"%d" % n: b"" for n in range(5000)}, drops=[b"a"]))
        admin.config_set("maxmemory", 10**9, "maxmemory-policy", "allkeys-lru")
        assert (store.read_all(0, Table.SUBJECTS), store.claim(0).commits) == ({b"a": b"1"}, 1)
        with pytest.raises(StoreError, match="noeviction"):
            store.connect()
        store.close()


def test_eviction_is_found_out_from_whichever_command_is_allowed(tmp_path, run, caplog):
    evicting = "--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lfu"
    with redis(tmp_path, None, *evicting) as url, Redis.from_url(url) as admin:
        store = RedisStore(url, "hidden")
        for rules in (["-config"], ["+config", "-info"]):
            admin.execute_command("ACL", "SETUSER", "default", *rules)
            with pytest.raises(StoreError, match="allkeys-lfu"):
                run(store.connect())
        admin.execute_command("ACL", "SETUSER", "default", "-config")
        run(store.connect())
        assert "hides INFO and CONFIG" in caplog.text
        run(store.close())


def test_one_evicting_primary_is_enough_to_refuse_a_cluster(cluster_urls, run):
    store = RedisStore(cluster_urls[0], "evicting")
    with Redis.from_url(cluster_urls[2]) as admin:
        admin.config_set("maxmemory", 10**9, "maxmemory-policy", "allkeys-lru")
        try:
            with pytest.raises(StoreError, match="noeviction"):
                run(store.connect())
        finally:
            admin.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
            run(store.close())


def test_a_claim_from_before_a_loss_of_data_stays_fenced(store):
    stale = store.claim(0)
    store.drop(0, Table.PROGRESS, list(store.read_all(0, Table.PROGRESS)))
    store.claim(0)
    with pytest.raises(FencedError):
        store.commit(0, stale.epoch, 1, changes({b"a": b"stale"}))


def test_no_copy_of_an_erased_subject_stays_in_sqlites_pages(tmp_path):
    """Rows of random sizes in random order make SQLite rebalance its pages, which leaves copies behind."""

    async def erase_a_tenth():
        store, random = SqliteStore(tmp_path / "store.sqlite"), Random(0)
        epoch, names = (await store.claim(0)).epoch, [b"subject-%04d" % number for number in range(600)]
        for number in range(1, 21):
            changes = Commit()
            changes.puts[Table.SUBJECTS] = {
                name: bytes(random.randrange(900)) for name in random.sample(names, 200)
            }
            await store.commit(0, epoch, number, changes)
        changes = Commit()
        changes.drops[Table.SUBJECTS] = names[::10]
        await store.commit(0, epoch, 21, changes)
        stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        await store.close()
        return [name for name in names[::10] if name in stored]

    assert asyncio.run(erase_a_tenth()) == []


def test_no_command_has_more_arguments_than_a_hosted_redis_takes(tmp_path, run):
    entries = {b"%d" % number: b"v%d" % number for number in range(9000)}
    with redis(tmp_path) as url, Redis.from_url(url) as admin, admin.monitor() as monitor:
        store = Blocking(lambda: RedisStore(url, "hosted"), run)
        epoch = store.claim(0).epoch
        store.commit(0, epoch, 1, changes(entries, drops=list(entries)))
        assert store.get(0, Table.SUBJECTS, list(entries)) == list(entries.values())
        store.drop(0, Table.SUBJECTS, list(entries))
        assert store.read_all(0, Table.SUBJECTS) == {}
        store.close()
        sizes = []
        while b'"HGETALL"' not in (line := monitor.connection.read_response()):
            sizes.append(line.count(b'" "') + 1)
    assert 2000 < max(sizes) <= 3999


def test_a_redis_that_a_restart_would_empty_is_named(tmp_path, run, caplog):
    with redis(tmp_path, None, "--appendonly", "no", "--save", "3600 1") as url, Redis.from_url(url) as admin:
        store = Blocking(lambda: RedisStore(url, "volatile"), run)
        assert not caplog.text
        admin.config_set("save", "")
        store.connect()
        assert "a restart empties it" in caplog.text
        store.close()


@pytest.mark.parametrize("damage", ["emptied", "deleted", "log deleted"])
def test_a_file_that_has_lost_its_contents_is_not_taken_for_a_new_store(tmp_path, run, damage):
    first = SqliteStore(tmp_path / "first" / "store.sqlite")
    run(first.claim(0))
    folder = shutil.copytree(tmp_path / "first", tmp_path / "killed")  # as a kill leaves it
    run(first.close())
    file, log = folder / "store.sqlite", folder / "store.sqlite-wal"
    {"emptied": lambda: file.write_bytes(b""), "deleted": file.unlink, "log deleted": log.unlink}[damage]()
    with pytest.raises(StoreError, match="has been emptied or deleted"):
        SqliteStore(file)
    assert damage == "log deleted" or log.stat().st_size


def test_expiring_entries_gather_under_their_key_and_are_then_forgotten(store):
    store.merge_expiring({"a": {b"x": b"1", b"y": b"1"}, "b": {b"x": b"2"}}, 3600)
    store.reopen()
    assert store.merge_expiring({"a": {b"y": b"3"}}, 3600) == {"a": {b"x": b"1", b"y": b"3"}}
    store.merge_expiring({"b": {b"y": b"2"}}, 0.001)
    time.sleep(0.01)
    assert store.merge_expiring({"b": {b"z": b""}}, 3600) == {"b": {b"z": b""}}
