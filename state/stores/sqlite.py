"""The store in one SQLite file, for the embedded service."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ogive.state.format import StoreError

from .base import Claim, Commit, FencedError, Store, Table, claim_from, new_epoch

Result = TypeVar("Result")

_SET_UP = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = ON;
    PRAGMA cache_size = -65536;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS entries (
        part INTEGER, kind TEXT, field BLOB, value BLOB NOT NULL, PRIMARY KEY (part, kind, field)
    );
    CREATE TABLE IF NOT EXISTS expiring (
        key TEXT, field BLOB, value BLOB NOT NULL, expires REAL NOT NULL, PRIMARY KEY (key, field)
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS by_expiry ON expiring (expires);
    COMMIT;
"""
_FIND_TABLE = "SELECT name FROM sqlite_master WHERE name = 'entries'"
_IN_TABLE = "FROM entries WHERE part = ? AND kind = ?"
_PUT = "INSERT INTO entries VALUES (?, ?, ?, ?) ON CONFLICT DO "


class SqliteStore(Store):
    def __init__(self, file: Path) -> None:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            problem = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise StoreError(f"the data folder {file.parent} cannot be used: {problem}") from None
        is_new = not file.exists() and not Path(f"{file}-wal").exists()
        emptied = StoreError(
            f"{file} has been emptied or deleted. Restore a backup into a new folder; or, to begin with an "
            f"empty store, delete {file}*"
        )
        if not is_new and not (file.exists() and file.stat().st_size):
            raise emptied  # before SQLite opens it, and deletes the log that may hold all that is left
        try:
            self._db = sqlite3.connect(file, timeout=1, check_same_thread=False)
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
            if not is_new and not self._db.execute(_FIND_TABLE).fetchone():
                self._db.close()
                raise emptied
            self._db.executescript(_SET_UP)
        except sqlite3.DatabaseError as error:
            problem = "another service is using it" if "locked" in str(error) else str(error)
            raise StoreError(f"{file} cannot be opened: {problem}") from None
        self._thread = ThreadPoolExecutor(1, "sqlite")

    async def _transact(self, work: Callable[[], Result]) -> Result:
        def in_transaction() -> Result:
            with self._db:
                return work()

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, in_transaction)
        except sqlite3.Error as error:
            raise OSError(f"the SQLite file cannot be used: {error}") from error

    def _get(self, partition: int, table: Table, fields: Iterable[bytes]) -> list[bytes | None]:
        query = f"SELECT value {_IN_TABLE} AND field = ?"
        return [
            (self._db.execute(query, (partition, table.value, field)).fetchone() or [None])[0]
            for field in fields
        ]

    def _put(
        self, partition: int, table: Table, entries: Mapping[bytes, bytes], *, replace: bool = True
    ) -> None:
        statement, kind = _PUT + ("UPDATE SET value = excluded.value" if replace else "NOTHING"), table.value
        self._db.executemany(statement, [(partition, kind, *entry) for entry in entries.items()])

    def _drop(self, partition: int, table: Table, fields: Iterable[bytes]) -> None:
        self._db.executemany(
            f"DELETE {_IN_TABLE} AND field = ?", [(partition, table.value, f) for f in fields]
        )

    async def claim(self, partition: int) -> Claim:
        def work() -> Claim:
            progress = self._get(partition, Table.PROGRESS, (b"commits", b"offset", b"outbox"))
            epoch = new_epoch()
            self._put(partition, Table.PROGRESS, {b"epoch": b"%d" % epoch})
            return claim_from(epoch, *progress)

        return await self._transact(work)

    async def commit(self, partition: int, epoch: int, number: int, changes: Commit) -> None:
        def work() -> None:
            current, made = (
                int(n or 0) for n in self._get(partition, Table.PROGRESS, (b"epoch", b"commits"))
            )
            if current != epoch or made not in (number - 1, number):
                raise FencedError(f"partition {partition} has been claimed again")
            if made == number:
                return
            self._put(partition, Table.PROGRESS, {b"commits": b"%d" % number})
            for table in changes.tables:
                self._drop(partition, table, changes.drops.get(table, ()))
                self._put(partition, table, changes.puts.get(table, {}))

        await self._transact(work)
        if changes.drops.get(Table.SUBJECTS):
            await self.scrub()

    async def scrub(self) -> None:
        """`secure_delete` misses the copies that rebalancing leaves in a page's free space."""
        await self._transact(lambda: self._db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);"))

    async def read(
        self, partition: int, fields: Mapping[Table, Sequence[bytes]]
    ) -> dict[Table, list[bytes | None]]:
        return await self._transact(
            lambda: {table: self._get(partition, table, fields[table]) for table in fields}
        )

    async def read_all(self, partition: int, table: Table) -> dict[bytes, bytes]:
        query = f"SELECT field, value {_IN_TABLE}"
        return await self._transact(lambda: dict(self._db.execute(query, (partition, table.value))))

    async def scan(
        self, partition: int, table: Table, count: int = 500, prefix: bytes = b""
    ) -> AsyncIterator[dict[bytes, bytes]]:
        first, last = prefix, [prefix + b"\xff"] if prefix else []
        within = "field >= ? AND field < ?" if prefix else "field >= ?"
        query = f"SELECT field, value {_IN_TABLE} AND {within} ORDER BY field LIMIT ?"

        def step() -> dict[bytes, bytes]:
            return dict(self._db.execute(query, (partition, table.value, first, *last, count)))

        while found := await self._transact(step):
            first = max(found) + b"\0"
            yield found

    async def sample(self, partition: int, table: Table, prefix: bytes, count: int) -> dict[bytes, bytes]:
        query = f"SELECT field, value {_IN_TABLE} AND field BETWEEN ? AND ? LIMIT ?"
        values = partition, table.value, prefix, prefix + b"\xff", count
        return await self._transact(lambda: dict(self._db.execute(query, values)))

    async def put_missing(self, partition: int, table: Table, entries: Mapping[bytes, bytes]) -> None:
        await self._transact(lambda: self._put(partition, table, entries, replace=False))

    async def drop(self, partition: int, table: Table, fields: Sequence[bytes]) -> None:
        await self._transact(lambda: self._drop(partition, table, fields))

    async def merge_expiring(
        self, entries: Mapping[str, Mapping[bytes, bytes]], seconds: float
    ) -> dict[str, dict[bytes, bytes]]:
        def work() -> dict[str, dict[bytes, bytes]]:
            now = time.time()
            expires = now + seconds
            self._db.execute("DELETE FROM expiring WHERE expires <= ?", (now,))
            self._db.executemany(
                "UPDATE expiring SET expires = ? WHERE key = ?", [(expires, key) for key in entries]
            )
            self._db.executemany(
                "REPLACE INTO expiring VALUES (?, ?, ?, ?)",
                [(key, *entry, expires) for key, fields in entries.items() for entry in fields.items()],
            )
            query = "SELECT field, value FROM expiring WHERE key = ?"
            return {key: dict(self._db.execute(query, (key,))) for key in entries}

        return await self._transact(work)

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._db.close)
        self._thread.shutdown()
