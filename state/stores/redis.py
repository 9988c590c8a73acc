"""The store in Redis or Redis Cluster: a hash for each table of each partition."""

import logging
import re
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from itertools import chain, islice
from typing import Any
from urllib.parse import urlsplit

import hiredis
from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import ExponentialBackoff
from redis.exceptions import NoScriptError, RedisClusterException, RedisError, ResponseError

from ogive.state.format import StoreError

from .base import Claim, Commit, FencedError, Store, Table, claim_from, new_epoch

log = logging.getLogger("Ogive")

_SAMPLE_SCANS = 100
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


async def redis_reply(request: Awaitable[Any]) -> Any:
    try:
        return await request
    except (RedisError, RedisClusterException) as error:
        raise OSError(f"Redis cannot be used: {error}") from error


class RedisStore(Store):
    def __init__(self, url: str, prefix: str) -> None:
        self.redis, self.prefix = _one_server(url), prefix
        self._url, self._commit_digest = url, self.redis.register_script(_COMMIT).sha

    def key(self, partition: int, table: Table) -> str:
        return f"{self.prefix}:{{{partition}}}:{table}"  # the braces make a hash tag

    async def connect(self) -> None:
        """Asks the server whether it is one of a cluster, and refuses one that may evict keys."""
        if not isinstance(self.redis, RedisCluster) and await redis_reply(self._is_in_cluster()):
            seed, self.redis = self.redis, await redis_reply(_cluster(self._url))
            await seed.aclose()
        if not await self.check_eviction():
            log.warning("Redis hides INFO and CONFIG, so make sure that its maxmemory-policy is noeviction")

    async def _is_in_cluster(self) -> bool:
        try:
            return b"cluster" in await self.redis.execute_command("HELLO", 2)  # which no access rule denies
        except ResponseError:  # a proxy
            return False

    async def check_eviction(self) -> bool:
        """Raises `StoreError` if keys with no expiry may be evicted. False if Redis would not say."""
        is_cluster = isinstance(self.redis, RedisCluster)
        servers = [{"target_nodes": node} for node in self.redis.get_primaries()] if is_cluster else [{}]
        policies = [await redis_reply(self._eviction_policy(server)) for server in servers]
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
        key, epoch, together = self.key(partition, Table.PROGRESS), new_epoch(), self._transaction()
        together.hset(key, "epoch", epoch)
        together.hmget(key, "commits", "offset", "outbox")
        _, progress = await redis_reply(together.execute())
        return claim_from(epoch, *progress)

    async def commit(self, partition: int, epoch: int, number: int, changes: Commit) -> None:
        keys, arguments = [self.key(partition, Table.PROGRESS)], list[int | bytes]((epoch, number))
        for table in changes.tables:
            drops, puts = changes.drops.get(table, ()), changes.puts.get(table, {})
            keys.append(self.key(partition, table))
            arguments += len(drops), len(puts), *drops
            arguments += chain.from_iterable(puts.items())
        if not await redis_reply(self._run_commit(len(keys), *keys, *arguments)):
            raise FencedError(f"partition {partition} has been claimed by another worker")

    async def _run_commit(self, *arguments: int | str | bytes) -> Any:
        try:
            return await self.redis.evalsha(self._commit_digest, *arguments)
        except NoScriptError:  # EVAL needs this server alone, where SCRIPT LOAD needs all of a cluster
            return await self.redis.eval(_COMMIT, *arguments)

    async def get(self, partition: int, table: Table, fields: Sequence[bytes]) -> list[bytes | None]:
        return list(await redis_reply(self.redis.hmget(self.key(partition, table), fields))) if fields else []

    async def read(
        self, partition: int, fields: Mapping[Table, Sequence[bytes]]
    ) -> dict[Table, list[bytes | None]]:
        asked, together = [table for table in fields if fields[table]], self._transaction()
        for table in asked:
            together.hmget(self.key(partition, table), fields[table])
        found = await redis_reply(together.execute()) if asked else []
        return {table: [] for table in fields} | dict(zip(asked, found, strict=True))

    async def read_all(self, partition: int, table: Table) -> dict[bytes, bytes]:
        return dict(await redis_reply(self.redis.hgetall(self.key(partition, table))))

    async def scan(
        self, partition: int, table: Table, count: int = 500, prefix: bytes = b""
    ) -> AsyncIterator[dict[bytes, bytes]]:
        key, cursor, pattern = self.key(partition, table), None, _starting_with(prefix) if prefix else None
        while cursor != 0:
            cursor, found = await redis_reply(self.redis.hscan(key, cursor or 0, pattern, count))
            if found:
                yield found

    async def sample(self, partition: int, table: Table, prefix: bytes, count: int) -> dict[bytes, bytes]:
        pattern, cursor, found = _starting_with(prefix), 0, {}
        for _ in range(_SAMPLE_SCANS):
            cursor, part = await redis_reply(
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
            await redis_reply(together.execute())

    async def drop(self, partition: int, table: Table, fields: Sequence[bytes]) -> None:
        if fields:
            await redis_reply(self.redis.hdel(self.key(partition, table), *fields))

    def _transaction(self) -> Any:
        return self.redis.pipeline(transaction=True)

    async def close(self) -> None:
        await self.redis.aclose()
