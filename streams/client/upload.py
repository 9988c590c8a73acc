"""Sends a file of responses, so that rows which were sent before do not count again."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ogive.formats.platforms.xapi import voiding_statement
from ogive.formats.tables.chunks import Chunk, to_chunk
from ogive.formats.tables.eval_rows import OnRun
from ogive.formats.tables.responses import ResponseReader
from ogive.schema.column_names import Overrides
from ogive.schema.corrections import voiding_of
from ogive.schema.events import (
    MAX_RESPONSE_BYTES,
    MAX_RESPONSES_PER_REQUEST,
    InvalidResponseError,
    parse_response,
)

from .http import Client
from .kafka import KafkaClient
from .row_ids import RowIds

# Kafka's default limit is 1 MiB a batch.
MAX_RECORD_BYTES = 1_000_000


class Sent(NamedTuple):
    responses: int
    statuses: Counter[str | None]  # of their decisions; empty through Kafka, which gives none
    faults: dict[int, str]  # why each bad row is bad, by its line in the file
    progress: float


def upload(
    client: Client | KafkaClient, file: Path, overrides: Overrides, on_run: OnRun | None = None
) -> Iterator[Sent]:
    """Checks now that the file is there. Iterating sends it, in order, and tells of each chunk."""
    if not file.exists():
        raise ValueError(f"{file}: there is no such file")
    return _Upload(client).send(
        ResponseReader(file, overrides), on_run, str(overrides.get("scale", "default"))
    )


class _Upload:
    def __init__(self, client: Client | KafkaClient) -> None:
        self._client = client
        self._ids = RowIds()
        self._scales: set[str] = set()

    def send(self, reader: ResponseReader, on_run: OnRun | None, usual_scale: str) -> Iterator[Sent]:
        for batch, typed, bad in reader.typed_batches(on_run):
            if (chunk := to_chunk(batch, typed, bad)).lines:
                yield self._send(chunk)
        for scale in sorted(self._scales or {usual_scale}):
            self._void(sorted(reader.voided), scale)

    def _send(self, chunk: Chunk) -> Sent:
        rows, faults = self._checked(chunk)
        statuses = Counter[str | None]()
        if isinstance(self._client, KafkaClient):
            # Bad rows go too, so that the service files them on its topic of rejections.
            self._client.send_encoded(
                (subject, line) for subject, line in rows if len(line) <= MAX_RECORD_BYTES
            )
        else:
            decisions = self._client.send_encoded(line for subject, line in rows if subject)
            statuses.update(decision.status for decision in decisions)
        return Sent(sum(bool(subject) for subject, _ in rows), statuses, faults, chunk.progress)

    def _checked(self, chunk: Chunk) -> tuple[list[tuple[str, bytes]], dict[int, str]]:
        """Each row's subject ("" if the row is bad) and JSON, and the faults."""
        rows = [("", line) for line in chunk.lines]
        faults = {}
        responses = {}
        for index, number in enumerate(chunk.rows):
            try:
                responses[index] = chunk.parse(index)
            except InvalidResponseError as fault:
                faults[number] = str(fault)
        unnamed = [index for index, response in responses.items() if response.id is None]
        ids = dict(zip(unnamed, self._ids.of([responses[index] for index in unnamed]), strict=True))
        for index, response in responses.items():
            line = chunk.lines[index]
            try:
                if index in ids:
                    line = _with_id(line, ids[index])
            except InvalidResponseError as fault:
                faults[chunk.rows[index]] = str(fault)
            else:
                rows[index] = response.subject, line
                self._scales.add(response.scale)
        return rows, dict(sorted(faults.items()))

    def _void(self, statement_ids: list[str], scale: str) -> None:
        """A file of xAPI statements may void some that an earlier file held."""
        if isinstance(self._client, KafkaClient):
            for statement_id in statement_ids:
                self._client.correct(voiding_of(statement_id), scale)
            return
        for start in range(0, len(statement_ids), MAX_RESPONSES_PER_REQUEST):
            part = statement_ids[start : start + MAX_RESPONSES_PER_REQUEST]
            self._client.send_xapi(map(voiding_statement, part), scale)


def _with_id(line: bytes, response_id: str) -> bytes:
    """Spliced in last, so that it wins over an empty id and the other fields stay as written."""
    line = b'%b,"id":"%b"}' % (line.rstrip()[:-1], response_id.encode())
    if len(line) > MAX_RESPONSE_BYTES:
        parse_response(line)  # raises
    return line
