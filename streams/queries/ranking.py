"""A scale's subjects in order of ability.

Decisions keep no index for this. It is read from the store while someone asks for it.
"""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import polars as pl

from ogive.engine.reads.parties import leaderboard_of
from ogive.models.likelihood import Z95
from ogive.schema.events import iso_time
from ogive.schema.listings import Order, SubjectList, SubjectRank
from ogive.state.loading import load_subjects
from ogive.state.stores import Table
from ogive.state.subject.heads import heads_in
from ogive.state.subjects import Subjects, subject_field
from ogive.streams.worker.worker import Worker

from .queries import NotFoundError, Queries
from .throttled_cache import ThrottledCache

_STEP = 1000
_PATIENCE = 1.0
_MOST_READ_WHOLE = 200
_COLUMNS = pl.Schema({"subject": pl.String, "theta": pl.Float64, "se": pl.Float64, "responses": pl.Int64})


class _Index(NamedTuple):
    time: float
    rows: pl.DataFrame  # the highest first; `se` is null where it has not been worked out


class Ranking:
    def __init__(self, worker: Worker, queries: Queries) -> None:
        self._worker, self._queries = worker, queries
        self._indexes = ThrottledCache[_Index]()

    async def standings(
        self, scale: str, search: str, order: Order, offset: int, limit: int, *, waits: bool, rest: float = 10
    ) -> SubjectList | None:
        """None while a large scale is read for the first time, unless it `waits` for that."""
        read = partial(self._read, scale)
        index = await self._indexes.get(scale, read, rest=rest, patience=_PATIENCE)
        if index is None and waits:
            index = await self._indexes.get(scale, read, rest=rest)
        if index is None:
            return None
        total, rows = await asyncio.to_thread(_pick, index.rows, search, order, offset, limit)
        return SubjectList(iso_time(round(index.time)), total, await self._complete(scale, rows))

    async def _read(self, scale: str) -> _Index:
        started, prefix, parts = time.time(), subject_field(scale, ""), [pl.DataFrame(schema=_COLUMNS)]
        for partition in range(self._worker.transport.partitions):
            async for step in self._worker.store.scan(partition, Table.SUBJECTS, _STEP, prefix):
                heads, names = heads_in(step.values()), [field[len(prefix) :].decode() for field in step]
                columns = names, heads["standing"]["theta"].astype(float), None, heads["sequence"].copy()
                parts.append(pl.DataFrame(dict(zip(_COLUMNS, columns, strict=True)), _COLUMNS))
        rows = pl.concat(parts).filter(pl.col("responses") > 0)
        better = [
            (each.subject, each.ability.value, (each.ability.high - each.ability.value) / Z95, each.responses)
            for each in leaderboard_of((await self._queries.processor(scale)).scale.joint_model)
        ]
        if len(rows) <= _MOST_READ_WHOLE:  # as models are, whose level is that of their last whole run
            for name in set(rows["subject"]).difference(name for name, *_ in better):
                with suppress(NotFoundError):
                    summary = await self._queries.subject(scale, name, solves=False)
                    better.append((name, summary.theta, summary.se, summary.responses))
        rows = pl.concat([pl.DataFrame(better, _COLUMNS, orient="row"), rows])
        return _Index(started, await asyncio.to_thread(_ranked, rows))

    async def _complete(self, scale: str, rows: pl.DataFrame) -> list[SubjectRank]:
        """Adds the standard errors, and leaves out whoever has been erased since the index was read."""
        subjects, fields = Subjects(), defaultdict[int, list[bytes]](list)
        for name in rows["subject"]:
            fields[self._worker.transport.partition_of(name)].append(subject_field(scale, name))
        for partition, own in fields.items():
            await load_subjects(self._worker.store, partition, own, subjects, [])
        processor, found = await self._queries.processor(scale), []
        for rank, name, theta, se, responses in rows.select(SubjectRank.__struct_fields__).rows():
            if (
                subjects.slot_of(scale, name) is not None
                or name in processor.scale.joint_model.contenders.rows
            ):
                se = se or processor.current_decision(subjects, name, None, ()).se
                found.append(SubjectRank(rank, name, round(theta, 5), round(se, 5), responses))
                await asyncio.sleep(0)
        return found


def _ranked(rows: pl.DataFrame) -> pl.DataFrame:
    ordered = rows.unique("subject", keep="first").sort("theta", "subject", descending=[True, False])
    return ordered.with_columns(
        rank=pl.col("theta").rank("min", descending=True), folded=pl.col("subject").str.to_lowercase()
    )


def _pick(rows: pl.DataFrame, search: str, order: Order, offset: int, limit: int) -> tuple[int, pl.DataFrame]:
    if search:
        rows = rows.filter(pl.col("folded").str.contains(search.lower(), literal=True))
    if order == "highest":
        return len(rows), rows.slice(offset, limit)
    return len(rows), rows.head(max(len(rows) - offset, 0)).tail(limit).reverse()
