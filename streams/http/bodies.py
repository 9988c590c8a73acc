"""Reads the body of every request, within limits that keep one request from holding up the rest.

aiohttp's own decompression is off. It would go on expanding a body that has been refused, on the event loop.
"""

import asyncio
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from aiohttp import web

from ogive.schema.events import MAX_REQUEST_BYTES, MAX_RESPONSES_PER_REQUEST, InvalidResponseError, Problem

from .application import ROUTE, RefusalError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# A parsed value takes tens of times the bytes of its text, so a limit on bytes alone is not enough.
MAX_BRACKETS = 500_000
MAX_COMMAS = 2_000_000
MAX_STREAMS = 100  # compressed one after the other, as log shippers join their chunks

_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


class BoundedRequest(web.Request):
    """A request whose `read` gives the body decompressed, and refuses one that is past the limits."""

    async def read(self) -> bytes:
        if _BODY not in self:
            body = await super().read()
            encoding = self.headers.get("Content-Encoding", "identity").strip().lower()
            if body and encoding != "identity":
                body = await asyncio.to_thread(_decompress, body, encoding)
            if ON_READ in self:
                self[ON_READ](len(body))
            if self[ROUTE].body != "text/csv":
                _check_json_size(body)
            self[_BODY] = body
        return self[_BODY]


ON_READ = web.RequestKey[Callable[[int], None]]("on_read")  # is told the size of the decompressed body
_BODY = web.RequestKey("body", bytes)


def _decompress(compressed: bytes, encoding: str) -> bytes:
    body = bytearray()
    for _ in range(MAX_STREAMS):
        decompressor = _decompressor(encoding, compressed)
        try:
            body += decompressor.decompress(compressed, MAX_REQUEST_BYTES + 1 - len(body))
        except (zlib.error, zstd.ZstdError):
            raise ValueError(f"the body is not valid {encoding}") from None
        if len(body) > MAX_REQUEST_BYTES:
            raise _too_large(f"a request may have {MAX_REQUEST_BYTES:,} bytes, also once it is decompressed")
        if not decompressor.eof:
            raise ValueError(f"the body's {encoding} stream is cut short")
        compressed = decompressor.unused_data
        if not compressed:
            return bytes(body)
    raise _too_large(f"a body may join {MAX_STREAMS} compressed streams")


def _decompressor(encoding: str, compressed: bytes) -> Any:
    match encoding:
        case "gzip" | "x-gzip":
            return zlib.decompressobj(16 + zlib.MAX_WBITS)
        case "deflate":
            has_header = compressed[0] & 0x0F == zlib.DEFLATED  # some senders leave zlib's header out
            return zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
        case "zstd":
            return zstd.ZstdDecompressor()
    raise RefusalError(415, Problem("Content-Encoding must be gzip, deflate or zstd"))


def _check_json_size(body: bytes) -> None:
    """Counts characters, also those inside strings, which is quick and takes no memory."""
    commas = body.count(b",")
    if commas > MAX_COMMAS or body.count(b"{") + body.count(b"[") > MAX_BRACKETS:
        raise _too_large(f"a request may hold {MAX_BRACKETS:,} opening brackets and {MAX_COMMAS:,} commas")
    if commas >= MAX_RESPONSES_PER_REQUEST and _array_length(body) > MAX_RESPONSES_PER_REQUEST:
        raise _too_large(f"a request may hold {MAX_RESPONSES_PER_REQUEST:,} responses or events")


def _array_length(body: bytes) -> int:
    with suppress(ValueError, RecursionError):  # its route reads it, or says what is wrong with it
        return len(_split_array(body))
    return 0


def _too_large(problem: str) -> InvalidResponseError:
    return InvalidResponseError("too_large", None, problem)
