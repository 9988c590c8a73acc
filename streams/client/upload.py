"""Sends a file of responses, so that sending it again changes nothing."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ..events import MAX_RESPONSE_BYTES, InvalidResponseError, parse_response
from ..files import Chunk, read_responses
from .http import Client, RefusedError
from .kafka import KafkaClient

# Kafka's default limit is 1 MiB a batch.
MAX_RECORD_BYTES = 1_000_000


class Sent(NamedTuple):
    responses: int
    faults: dict[int, str]  # why each bad row is bad, by its line in the file
    progress: float


# A row's line in the file, its subject ("" if the row is bad) and its JSON.
Row = tuple[int, str, bytes]


def upload(client: Client | KafkaClient, file: Path, overrides: Mapping[str, str]) -> Iterator[Sent]:
    """Checks now that the file can be read. Iterating sends it, in order, and tells of each chunk."""
    id_prefix = _fingerprint(file, overrides)
    return (_send(client, chunk, id_prefix) for chunk in read_responses(file, overrides))


def _send(client: Client | KafkaClient, chunk: Chunk, id_prefix: bytes) -> Sent:
    rows, faults = _check(chunk, id_prefix)
    if isinstance(client, KafkaClient):
        # Bad rows go too, so that the service files them on its topic of rejections.
        client.send_encoded((subject, line) for _, subject, line in rows if len(line) <= MAX_RECORD_BYTES)
    else:
        faults |= _post(client, [row for row in rows if row[0] not in faults])
    return Sent(len(rows) - len(faults), faults, chunk.progress)


def _fingerprint(file: Path, overrides: Mapping[str, str]) -> bytes:
    if not file.is_file():
        problem = "is not a regular file, which ids need: they derive from its hash"
        raise ValueError(f"{file}: {problem if file.exists() else 'there is no such file'}")
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256")
    digest.update(repr(sorted(overrides.items())).encode())
    return digest.hexdigest()[:16].encode()


def _check(chunk: Chunk, id_prefix: bytes) -> tuple[list[Row], dict[int, str]]:
    rows, faults = [], {}
    for index, (number, line) in enumerate(zip(chunk.rows, chunk.lines, strict=True)):
        try:
            response = chunk.parse(index)
            if response.id is None:
                # Spliced in last, so that it wins over an empty id and the other fields stay as written.
                line = b'%b,"id":"%b-%d"}' % (line.rstrip()[:-1], id_prefix, number)
                if len(line) > MAX_RESPONSE_BYTES:
                    parse_response(line)  # raises
            rows.append((number, response.subject, line))
        except InvalidResponseError as fault:
            faults[number] = str(fault)
            rows.append((number, "", line))
    return rows, faults


def _post(client: Client, rows: list[Row]) -> dict[int, str]:
    """Sends the rows around those that the service refuses, and returns why it refused each."""
    faults, start, size = {}, 0, len(rows)
    while batch := rows[start : start + size]:
        try:
            client.send_encoded(line for _, _, line in batch)
            start, size = start + len(batch), 2 * size
        except RefusedError as refusal:
            if refusal.index is None:
                raise
            if refusal.index == 0:
                faults[batch[0][0]] = str(refusal)
                start += 1
            size = max(refusal.index, 1)  # so that many refusals never resend a long tail
    return faults
