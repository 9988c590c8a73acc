"""The routes that look up, correct and export a scale's responses."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Meta

from ogive.engine.history.ledger import (
    correction_in,
    earlier_sending,
    only_subject_of,
    record_of,
    records_of,
    senders_of,
    stored_form,
    summarised_in,
)
from ogive.engine.history.lookup import count_changes, page_of
from ogive.schema.corrections import (
    Correction,
    CorrectionMessage,
    CorrectionRecord,
    Where,
    check_where,
    parse_correction,
)
from ogive.schema.events import Name
from ogive.schema.listings import ResponsePage, ScaleStatus
from ogive.state.history.subject_history import SubjectHistory
from ogive.state.scale.log import Signature
from ogive.state.scale.scale import Scale
from ogive.streams.queries.export import export_frames
from ogive.streams.queries.histories import read_histories, scan_for_corrections
from ogive.streams.queries.queries import NotFoundError, Queries
from ogive.streams.worker.messages import Answer, Command, command_for
from ogive.streams.worker.worker import Worker

from .application import json_reply, route
from .guard import grant_of
from .routes import SUBJECT_PATH, OfScale, relay

logger = logging.getLogger("Ogive")

_SCALE_PATH = "/v1/scales/{scale}"
_CORRECTIONS_PATH = f"{_SCALE_PATH}/corrections"


class ResponsesQuery(Where, kw_only=True):
    scale: Name
    subject: Name
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 1000


class OfCorrection(OfScale):
    id: Name


class ExportQuery(OfScale):
    since: Annotated[str, Meta(max_length=30_000)] | None = None


class HistoryRoutes:
    def __init__(self, worker: Worker, queries: Queries) -> None:
        self._worker = worker
        self._queries = queries

    @route("GET", _SCALE_PATH, query=OfScale, result=ScaleStatus)
    async def scale(self, _: web.Request, query: OfScale) -> web.Response:
        """The scale's counts and settings, and whether its results cover all that has been committed."""
        return json_reply(await self._queries.status(query.scale))

    @route("GET", f"{SUBJECT_PATH}/responses", query=ResponsesQuery, result=ResponsePage)
    async def responses(self, _: web.Request, query: ResponsesQuery) -> web.Response:
        """A subject's responses as they stand after all corrections, in the order that they arrived."""
        scale = await self._worker.scales.complete(query.scale)
        histories = await read_histories(self._worker, query.scale, senders_of(query.subject, scale.log))
        if not histories:
            raise NotFoundError(f"scale {query.scale!r} has no subject {query.subject!r}")
        where = check_where(query.given())
        page = await asyncio.to_thread(
            page_of, query.scale, scale, histories, where, query.offset, query.limit
        )
        return json_reply(page)

    @route(
        "POST", _CORRECTIONS_PATH, query=OfScale, body=Correction, result=CorrectionRecord, right="administer"
    )
    async def correct(self, request: web.Request, query: OfScale) -> web.Response:
        """Voids, rescores, merges or renames earlier responses, or with `dry_run` only counts them."""
        correction = parse_correction(await request.read()).with_id()
        await self._queries.status(query.scale)  # a misspelt name must not make a scale
        scale = await self._worker.scales.complete(query.scale)
        if earlier := earlier_sending(correction, scale.log):
            return json_reply(record_of(earlier, query.scale, scale.log))

        by = grant_of(request).name
        stored = stored_form(correction, scale, Signature(by, time.time(), 0))
        stored.responses = 0
        async for histories in self._concerned(query.scale, scale, correction):
            stored.responses += await asyncio.to_thread(count_changes, scale, histories, stored)
            stored.summarised += summarised_in(histories, correction)
        if correction.dry_run:
            return json_reply(record_of(stored, query.scale, scale.log))
        message = CorrectionMessage(query.scale, correction, None, by, stored.responses, stored.summarised)
        return relay(await self._commit(command_for(message)))

    @route("GET", _CORRECTIONS_PATH, query=OfScale, result=list[CorrectionRecord])
    async def corrections(self, _: web.Request, query: OfScale) -> web.Response:
        """Who corrected what and when, the newest first."""
        await self._queries.status(query.scale)
        return json_reply(records_of(query.scale, (await self._worker.scales.complete(query.scale)).log))

    @route(
        "DELETE",
        f"{_CORRECTIONS_PATH}/{{id}}",
        query=OfCorrection,
        result=CorrectionRecord,
        right="administer",
    )
    async def undo(self, request: web.Request, query: OfCorrection) -> web.Response:
        """Takes a correction back. Later ones stay in force."""
        log = (await self._worker.scales.complete(query.scale)).log
        if (stored := log.corrections.get(query.id)) is None:
            raise NotFoundError(f"scale {query.scale!r} has no correction {query.id!r}")
        if query.id not in log.undone:
            command = command_for(CorrectionMessage(query.scale, undo=query.id, by=grant_of(request).name))
            if stored.request:
                command.subject = correction_in(stored).where.subject or ""
            await self._commit(command)
            log = (await self._worker.scales.complete(query.scale)).log
        return json_reply(record_of(log.corrections[query.id], query.scale, log))

    @route("GET", f"{_SCALE_PATH}/export", query=ExportQuery, result="application/octet-stream")
    async def export(self, request: web.Request, query: ExportQuery) -> web.StreamResponse:
        """The scale's responses and abilities, in the frames that `ogive export` reads."""
        await self._queries.status(query.scale)
        frames = await export_frames(self._queries, query.scale, query.since)
        reply = web.StreamResponse(headers={"Content-Type": "application/octet-stream"})
        await reply.prepare(request)
        try:
            async for frame in frames:
                await reply.write(frame)
        except Exception:
            reply.force_close()  # the status has been sent, so the missing last frame must tell
            logger.exception("the export of scale %r failed", query.scale)
        return reply

    async def _concerned(
        self, name: str, scale: Scale, correction: Correction
    ) -> AsyncIterator[list[SubjectHistory]]:
        if subject := only_subject_of(correction, scale):
            yield await read_histories(self._worker, name, senders_of(subject, scale.log))
        else:
            async for histories in scan_for_corrections(self._worker, name, scale.log):
                yield histories

    async def _commit(self, command: Command) -> Answer:
        record = command.subject or command.scale, msgspec.json.encode(command)
        (answer,) = await self._worker.router.ask([record], is_command=True)
        return answer
