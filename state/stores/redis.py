"""The store in Redis or Redis Cluster: a hash for each table of each partition."""

import logging
import math
import re
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from itertools import chain, islice
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import hiredis
from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import ExponentialBackoff
from redis.exceptions import (
    MasterDownError,
    NoScriptError,
    ReadOnlyError,
    RedisClusterException,
    RedisError,
    ResponseError,
)
from redis.exceptions import TimeoutError as RedisTimeoutError

from ogive.state.format import StoreError

from .base import Claim, Commit, FencedError, Store, Table, claim_from, new_epoch

log = logging.getLogger("Ogive")

_SAMPLE_SCANS = 100
_FIELDS_PER_COMMAND = 3800  # an even number. ElastiCache Serverless takes 3,999 arguments in all
_FAILOVER_ERRORS = ReadOnlyError, MasterDownError, RedisTimeoutError
_OPTIONS: dict[str, Any] = {"protocol": 2, "socket_timeout": 30, "socket_connect_timeout": 5}
_COMMIT = files(__package__).joinpath("commit.lua").read_text()


class _PacksInC:
    """redis-py's asyncio connection packs arguments in Python, which would double the cost of a commit."""

    def pack_command(self, *args: Any) -> list[bytes]:
        return [hiredis.pack_command((*args[0].split(), *args[1:]))]


def _packing_in_c(connection_class: type) -> type:
    return type("Connection", (_PacksInC, connection_class), {})


def _one_server(url: str) -> Any:
    try:
        # A password with a bare / ? or # would be read as a host and a port, and shown in errors as those.
        if url.count("@") > urlsplit(url).netloc.count("@"):
            raise ValueError
        pool: Any = BlockingConnectionPool.from_url(url, max_connections=128, **_OPTIONS)
    except ValueError:
        raise ValueError(
            "the Redis URL must be like redis://USER:PASSWORD@HOST:PORT, with the password percent-encoded"
        ) from None
    pool.connection_class = _packing_in_c(pool.connection_class)
    try:
        pool.make_connection()
    except (TypeError, RedisError):
        raise ValueError("the Redis URL has an unknown option; those of TLS need rediss://") from None
    return Redis.from_pool(pool)


async def _cluster(url: str) -> Any:
    cluster: Any = RedisCluster.from_url(url, retry=Retry(ExponentialBackoff(0.5, 0.05), 3), **_OPTIONS)
    options = cluster.connection_kwargs  # from which it makes the connections to each node that it finds
    options["connection_class"] = _packing_in_c(options["connection_class"])
    return await cluster.initialize()


def _starting_with(prefix: bytes) -> bytes:
    return re.sub(rb"([*?[\]\\])", rb"\\\1", prefix) + b"*"


def _in_parts(fields: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    return (
        fields[start : start + _FIELDS_PER_COMMAND] for start in range(0, len(fields), _FIELDS_PER_COMMAND)
    )


class _Write(NamedTuple):
    table: Table
    command: str
    arguments: Sequence[bytes]


def _commit_parts(changes: Commit) -> list[list[_Write]]:
    """The commit's writes in order, in groups that each fit one command."""
    writes = []
    for table in changes.tables:
        puts = list(chain.from_iterable(changes.puts.get(table, {}).items()))
        writes += [_Write(table, "HDEL", part) for part in _in_parts(changes.drops.get(table, ()))]
        writes += [_Write(table, "HSET", part) for part in _in_parts(puts)]
    parts: list[list[_Write]] = [[]]
    room = _FIELDS_PER_COMMAND
    for write in writes:
        if len(write.arguments) > room:
            parts.append([])
            room = _FIELDS_PER_COMMAND
        parts[-1].append(write)
        room -= len(write.arguments)
    return parts


class RedisStore(Store):
    def __init__(self, url: str, prefix: str) -> None:
        self.redis = _one_server(url)
        self.prefix = prefix
        self._url = url
        self._commit_digest = self.redis.register_script(_COMMIT).sha

    async def reply(self, request: Awaitable[Any]) -> Any:
        """Awaits a command of `self.redis`, and turns its errors into `OSError`."""
        try:
            return await request
        except (RedisError, RedisClusterException) as error:
            if isinstance(error, _FAILOVER_ERRORS) and not isinstance(self.redis, RedisCluster):
                # The address now leads to another server, and every open connection to the old one.
                with suppress(RedisError):
                    await self.redis.connection_pool.disconnect()
            raise OSError(f"Redis cannot be used: {error}") from error

    def key(self, partition: int, table: Table) -> str:
        return f"{self.prefix}:{{{partition}}}:{table}"  # the braces make a hash tag

    async def connect(self) -> None:
        """Asks the server whether it is one of a cluster, and refuses one that may evict keys."""
        if not isinstance(self.redis, RedisCluster) and await self.reply(self._is_in_cluster()):
            seed = self.redis
            self.redis = await self.reply(_cluster(self._url))
            await seed.aclose()
        if not await self.check_eviction():
            log.warning("Redis hides INFO and CONFIG, so make sure that its maxmemory-policy is noeviction")
        if any([await self.reply(self._keeps_no_copy(server)) for server in self._primaries()]):
            log.warning(
                "Redis has no append-only file, snapshots or replica, so a restart empties it. The store can "
                "then be rebuilt only while Kafka holds every response: set appendonly to yes"
            )

    def _primaries(self) -> list[dict[str, Any]]:
        """The keywords that send a command to each."""
        if isinstance(self.redis, RedisCluster):
            return [{"target_nodes": node} for node in self.redis.get_primaries()]
        return [{}]

    async def _keeps_no_copy(self, server: dict[str, Any]) -> bool:
        try:
            info = await self.redis.info(**server)
        except ResponseError:
            return False
        if info.get("aof_enabled") or info.get("connected_slaves"):
            return False
        try:
            return not (await self.redis.config_get("save", **server)).get("save")
        except ResponseError:
            return True

    async def _is_in_cluster(self) -> bool:
        try:
            return b"cluster" in await self.redis.execute_command("HELLO", 2)  # which no access rule denies
        except ResponseError:  # a proxy
            return False

    async def check_eviction(self) -> bool:
        """Raises `StoreError` if keys with no expiry may be evicted. False if Redis would not say."""
        policies = [await self.reply(self._eviction_policy(server)) for server in self._primaries()]
        if evicting := [policy for policy in policies if policy and policy.startswith("allkeys")]:
            raise StoreError(
                f"Redis may evict Ogive's keys ({evicting[0]}): set maxmemory-policy to noeviction"
            )
        return None not in policies

    async def _eviction_policy(self, server: dict[str, Any]) -> str | None:
        """Hosted services often hide CONFIG, and access rules often deny INFO."""
        for ask, topic in ((self.redis.info, "memory"), (self.redis.config_get, "maxmemory*")):
            with suppress(ResponseError, KeyError):
                found = {
                    name.replace("-", "_"): value for name, value in (await ask(topic, **server)).items()
                }
                return str(found["maxmemory_policy"]) if int(found["maxmemory"]) else "noeviction"
        return None

    async def claim(self, partition: int) -> Claim:
        key = self.key(partition, Table.PROGRESS)
        epoch = new_epoch()
        together = self._transaction()
        together.hset(key, "epoch", epoch)
        together.hmget(key, "commits", "offset", "outbox")
        _, progress = await self.reply(together.execute())
        return claim_from(epoch, *progress)

    async def commit(self, partition: int, epoch: int, number: int, changes: Commit) -> None:
        parts = _commit_parts(changes)
        calls = []
        for part in parts:
            keys = [self.key(partition, Table.PROGRESS), *(self.key(partition, each.table) for each in part)]
            arguments: list[int | str | bytes] = [len(keys), *keys, epoch, number, int(part is not parts[-1])]
            for write in part:
                arguments += write.command, len(write.arguments), *write.arguments
            calls.append(arguments)
        if not await self.reply(self._run_commit(calls)):
            raise FencedError(f"partition {partition} has been claimed by another worker")

    async def _run_commit(self, calls: list[list[int | str | bytes]]) -> bool:
        if len(calls) == 1:
            with suppress(NoScriptError):
                return bool(await self.redis.evalsha(self._commit_digest, *calls[0]))
        together = self._transaction()
        for arguments in calls:  # EVAL needs this server alone, where SCRIPT LOAD needs all of a cluster
            together.eval(_COMMIT, *arguments)
        return all(await together.execute())

    async def get(self, partition: int, table: Table, fields: Sequence[bytes]) -> list[bytes | None]:
        if 0 < len(fields) <= _FIELDS_PER_COMMAND:  # one command needs no transaction
            return list(await self.reply(self.redis.hmget(self.key(partition, table), fields)))
        return await super().get(partition, table, fields)

    async def read(
        self, partition: int, fields: Mapping[Table, Sequence[bytes]]
    ) -> dict[Table, list[bytes | None]]:
        found: dict[Table, list[bytes | None]] = {table: [] for table in fields}
        if asked := [(table, part) for table in fields for part in _in_parts(fields[table])]:
            together = self._transaction()
            for table, part in asked:
                together.hmget(self.key(partition, table), part)
            for (table, _), values in zip(asked, await self.reply(together.execute()), strict=True):
                found[table] += values
        return found

    async def read_all(self, partition: int, table: Table) -> dict[bytes, bytes]:
        return dict(await self.reply(self.redis.hgetall(self.key(partition, table))))

    async def scan(
        self, partition: int, table: Table, count: int = 500, prefix: bytes = b""
    ) -> AsyncIterator[dict[bytes, bytes]]:
        key = self.key(partition, table)
        pattern = _starting_with(prefix) if prefix else None
        cursor = None
        while cursor != 0:
            cursor, found = await self.reply(self.redis.hscan(key, cursor or 0, pattern, count))
            if found:
                yield found

    async def sample(self, partition: int, table: Table, prefix: bytes, count: int) -> dict[bytes, bytes]:
        pattern = _starting_with(prefix)
        cursor = 0
        found = {}
        for _ in range(_SAMPLE_SCANS):
            cursor, part = await self.reply(
                self.redis.hscan(self.key(partition, table), cursor, pattern, 1000)
            )
            found.update(part)
            if cursor == 0 or len(found) >= count:
                break
        return dict(islice(found.items(), count))

    async def put_missing(self, partition: int, table: Table, entries: Mapping[bytes, bytes]) -> None:
        if entries:
            together = self._transaction()
            for field, value in entries.items():
                together.hsetnx(self.key(partition, table), field, value)
            await self.reply(together.execute())

    async def drop(self, partition: int, table: Table, fields: Sequence[bytes]) -> None:
        if fields:
            together = self._transaction()
            for part in _in_parts(fields):
                together.hdel(self.key(partition, table), *part)
            await self.reply(together.execute())

    async def merge_expiring(
        self, entries: Mapping[str, Mapping[bytes, bytes]], seconds: float
    ) -> dict[str, dict[bytes, bytes]]:
        together = self.redis.pipeline(transaction=False)  # the keys lie all over a cluster
        for name, fields in entries.items():
            key = f"{self.prefix}:expiring:{name}"
            for part in _in_parts(list(chain.from_iterable(fields.items()))):
                together.hset(key, items=part)
            together.pexpire(key, math.ceil(1000 * seconds))
            together.hgetall(key)
        replies = await self.reply(together.execute())
        return dict(zip(entries, (reply for reply in replies if isinstance(reply, dict)), strict=True))

    def _transaction(self) -> Any:
        return self.redis.pipeline(transaction=True)

    async def close(self) -> None:
        await self.redis.aclose()
