"""Sends a file of responses, so that sending it again changes nothing."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ogive.formats.eval_logs import is_eval_log
from ogive.formats.tables.chunks import Chunk, read_responses
from ogive.formats.tables.eval_rows import OnRun
from ogive.schema.column_names import Overrides
from ogive.schema.events import MAX_RESPONSE_BYTES, InvalidResponseError, parse_response

from .http import Client
from .kafka import KafkaClient

# Kafka's default limit is 1 MiB a batch.
MAX_RECORD_BYTES = 1_000_000


class Sent(NamedTuple):
    responses: int
    faults: dict[int, str]  # why each bad row is bad, by its line in the file
    progress: float


def upload(
    client: Client | KafkaClient, file: Path, overrides: Overrides, on_run: OnRun | None = None
) -> Iterator[Sent]:
    """Checks now that the file can be read. Iterating sends it, in order, and tells of each chunk."""
    id_prefix = b"" if is_eval_log(file) else _fingerprint(file, overrides)  # a log's rows come with ids
    return (_send(client, chunk, id_prefix) for chunk in read_responses(file, overrides, on_run))


def _send(client: Client | KafkaClient, chunk: Chunk, id_prefix: bytes) -> Sent:
    rows, faults = _check(chunk, id_prefix)
    if isinstance(client, KafkaClient):
        # Bad rows go too, so that the service files them on its topic of rejections.
        client.send_encoded((subject, line) for subject, line in rows if len(line) <= MAX_RECORD_BYTES)
    else:
        client.send_encoded(line for subject, line in rows if subject)
    return Sent(len(rows) - len(faults), faults, chunk.progress)


def _fingerprint(file: Path, overrides: Overrides) -> bytes:
    if not file.is_file():
        problem = "is not a regular file, which ids need: they derive from its hash"
        raise ValueError(f"{file}: {problem if file.exists() else 'there is no such file'}")
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256")
    digest.update(repr(sorted(overrides.items())).encode())
    return digest.hexdigest()[:16].encode()


def _check(chunk: Chunk, id_prefix: bytes) -> tuple[list[tuple[str, bytes]], dict[int, str]]:
    """Each row's subject ("" if the row is bad) and JSON, and the faults."""
    rows, faults = [], {}
    for index, (number, line) in enumerate(zip(chunk.rows, chunk.lines, strict=True)):
        try:
            response = chunk.parse(index)
            if response.id is None:
                # Spliced in last, so that it wins over an empty id and the other fields stay as written.
                line = b'%b,"id":"%b-%d"}' % (line.rstrip()[:-1], id_prefix, number)
                if len(line) > MAX_RESPONSE_BYTES:
                    parse_response(line)  # raises
            rows.append((response.subject, line))
        except InvalidResponseError as fault:
            faults[number] = str(fault)
            rows.append(("", line))
    return rows, faults
