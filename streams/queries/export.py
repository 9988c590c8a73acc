"""Streams a scale's responses and abilities out of the store, in bounded memory."""

import asyncio
import io
from collections.abc import AsyncIterator, Callable
from functools import partial

import polars as pl

from ogive.engine.history.export import Cursor, abilities_table, last_change, responses_table
from ogive.schema.export_frames import ABILITIES, END, RESPONSES, frame
from ogive.state.scale.log import ScaleLog
from ogive.state.stores import Table
from ogive.state.stores.base import CLOCK
from ogive.state.subjects import names_of

from .histories import scan_for_corrections, scan_subjects
from .queries import Queries


async def export_frames(queries: Queries, scale: str, since: str | None) -> AsyncIterator[bytes]:
    """Raises `ValueError` for a bad `since`, before the first frame is asked for."""
    worker = queries.worker
    partitions = range(worker.transport.partitions)
    start = None if since is None else Cursor.parse(since, scale, len(partitions))
    positions = [await worker.store.get(partition, Table.PROGRESS, [CLOCK]) for partition in partitions]
    log = (await worker.scales.complete(scale)).log
    end = Cursor(scale, last_change(log), [int(position or 0) for (position,) in positions])
    return _frames(queries, scale, log, start, end)


async def _frames(
    queries: Queries, scale: str, log: ScaleLog, start: Cursor | None, end: Cursor
) -> AsyncIterator[bytes]:
    worker = queries.worker
    # Empty tables first, so that a scale with no rows still has its columns.
    yield await _frame_of(RESPONSES, partial(responses_table, scale, log, [], [], None, end))
    async for histories in scan_for_corrections(worker, scale, log):
        if histories:
            places = [worker.transport.partition_of(names_of(each.subject_field)[1]) for each in histories]
            yield await _frame_of(
                RESPONSES, partial(responses_table, scale, log, histories, places, start, end)
            )
    yield await _frame_of(ABILITIES, partial(abilities_table, []))
    async for partition, values in scan_subjects(worker, scale):
        summaries = await queries.summaries(scale, partition, list(values))
        yield await _frame_of(ABILITIES, partial(abilities_table, summaries))
    yield frame(END, str(end).encode())


async def _frame_of(kind: bytes, make_table: Callable[[], pl.DataFrame]) -> bytes:
    def encode() -> bytes:
        body = io.BytesIO()
        make_table().write_ipc_stream(body, compression="lz4")
        return frame(kind, body.getvalue())

    return await asyncio.to_thread(encode)
