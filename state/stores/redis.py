"""The store in Redis: a hash for each table of each partition."""

import re
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from importlib.resources import files
from itertools import chain, islice
from typing import Any
from urllib.parse import urlsplit

import hiredis
from redis.asyncio import BlockingConnectionPool, Redis
from redis.exceptions import RedisError, ResponseError

from ..format import StoreError
from .base import Claim, Commit, FencedError, Store, Table, claim_from

_SAMPLE_SCANS = 100


class _PacksInC:
    """redis-py's asyncio connection packs arguments in Python, which would double the cost of a commit."""

    def pack_command(self, *args: Any) -> list[bytes]:
        return [hiredis.pack_command((*args[0].split(), *args[1:]))]


def connect(url: str) -> Any:
    limits = {"max_connections": 128, "socket_timeout": 30, "socket_connect_timeout": 5}
    try:
        # A password with a bare / ? or # would be read as a host and a port, and shown in errors as those.
        if url.count("@") > urlsplit(url).netloc.count("@"):
            raise ValueError
        pool: Any = BlockingConnectionPool.from_url(url, protocol=2, **limits)
    except ValueError:
        raise ValueError(
            "the Redis URL must be like redis://USER:PASSWORD@HOST:PORT, with the password percent-encoded"
        ) from None
    pool.connection_class = type("Connection", (_PacksInC, pool.connection_class), {})
    return Redis.from_pool(pool)


async def reply_to(request: Awaitable[Any]) -> Any:
    try:
        return await request
    except RedisError as error:
        raise OSError(f"Redis cannot be used: {error}") from error


class RedisStore(Store):
    def __init__(self, url: str, prefix: str) -> None:
        self.redis, self.prefix = connect(url), prefix
        self._commit = self.redis.register_script(files(__package__).joinpath("commit.lua").read_text())

    def key(self, partition: int, table: Table) -> str:
        return f"{self.prefix}:{{{partition}}}:{table}"  # the braces make a hash tag

    async def open(self, partitions: int, source: str) -> None:
        memory = await reply_to(self._memory())
        if memory.get("maxmemory") and (policy := memory["maxmemory_policy"]).startswith("allkeys"):
            raise StoreError(f"Redis may evict Ogive's keys ({policy}): set maxmemory-policy to noeviction")
        await super().open(partitions, source)

    async def _memory(self) -> Any:
        try:
            return await self.redis.info("memory")
        except ResponseError:  # this user may not ask
            return {}

    async def claim(self, partition: int) -> Claim:
        key = self.key(partition, Table.PROGRESS)
        together = self.redis.pipeline().hincrby(key, "epoch").hmget(key, "commits", "offset", "outbox")
        epoch, progress = await reply_to(together.execute())
        return claim_from(epoch, *progress)

    async def commit(self, partition: int, epoch: int, number: int, changes: Commit) -> None:
        keys, arguments = [self.key(partition, Table.PROGRESS)], list[int | bytes]((epoch, number))
        for table in changes.tables:
            drops, puts = changes.drops.get(table, ()), changes.puts.get(table, {})
            keys.append(self.key(partition, table))
            arguments += len(drops), len(puts), *drops
            arguments += chain.from_iterable(puts.items())
        if not await reply_to(self._commit(keys, arguments)):
            raise FencedError(f"partition {partition} has been claimed by another worker")

    async def get(self, partition: int, table: Table, fields: Sequence[bytes]) -> list[bytes | None]:
        return list(await reply_to(self.redis.hmget(self.key(partition, table), fields))) if fields else []

    async def read(
        self, partition: int, fields: Mapping[Table, Sequence[bytes]]
    ) -> dict[Table, list[bytes | None]]:
        asked, together = [table for table in fields if fields[table]], self.redis.pipeline()
        for table in asked:
            together.hmget(self.key(partition, table), fields[table])
        return {table: [] for table in fields} | dict(
            zip(asked, await reply_to(together.execute()), strict=True)
        )

    async def read_all(self, partition: int, table: Table) -> dict[bytes, bytes]:
        return dict(await reply_to(self.redis.hgetall(self.key(partition, table))))

    async def scan(self, partition: int, table: Table, count: int = 500) -> AsyncIterator[dict[bytes, bytes]]:
        key, cursor = self.key(partition, table), None
        while cursor != 0:
            cursor, found = await reply_to(self.redis.hscan(key, cursor or 0, count=count))
            if found:
                yield found

    async def sample(self, partition: int, table: Table, prefix: bytes, count: int) -> dict[bytes, bytes]:
        pattern, cursor, found = re.sub(rb"([*?[\]\\])", rb"\\\1", prefix) + b"*", 0, {}
        for _ in range(_SAMPLE_SCANS):
            cursor, part = await reply_to(self.redis.hscan(self.key(partition, table), cursor, pattern, 1000))
            found.update(part)
            if cursor == 0 or len(found) >= count:
                break
        return dict(islice(found.items(), count))

    async def put_missing(self, partition: int, table: Table, entries: Mapping[bytes, bytes]) -> None:
        together = self.redis.pipeline()
        for field, value in entries.items():
            together.hsetnx(self.key(partition, table), field, value)
        await reply_to(together.execute())

    async def drop(self, partition: int, table: Table, fields: Sequence[bytes]) -> None:
        if fields:
            await reply_to(self.redis.hdel(self.key(partition, table), *fields))

    async def close(self) -> None:
        await self.redis.aclose()
