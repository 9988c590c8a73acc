"""OTLP's export requests, in JSON or protobuf, as plain records.

The structs here have the names of the protobuf messages' fields, so one walk serves both encodings.
"""

import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from ogive.schema.events import InvalidResponseError

from .evaluations import Attributes

Signal = Literal["logs", "traces"]
Wanted = Callable[[str], bool]

_HEX = re.compile(r"[0-9a-fA-F]{16}|[0-9a-fA-F]{32}")


class _Message(Struct, rename="camel", kw_only=True, gc=False):
    pass


class _Array(_Message):
    values: list["_Value"] = []


class _Map(_Message):
    values: list["_KeyValue"] = []


class _Value(_Message):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    array_value: _Array | None = None
    kvlist_value: _Map | None = None

    def WhichOneof(self, _: str) -> str | None:  # as protobuf names it
        return next((kind for kind in self.__struct_fields__ if getattr(self, kind) is not None), None)


class _KeyValue(_Message):
    key: str = ""
    value: _Value | None = None


class _WithAttributes(_Message):
    attributes: list[_KeyValue] = []


class _InTrace(_WithAttributes):
    trace_id: str | None = None
    span_id: str | None = None


class _LogRecord(_InTrace):
    time_unix_nano: int = 0
    observed_time_unix_nano: int = 0
    event_name: str = ""
    body: _Value | None = None


class _Event(_WithAttributes):
    time_unix_nano: int = 0
    name: str = ""


class _Span(_InTrace):
    parent_span_id: str | None = None
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    events: list[_Event] = []
    links: list[_InTrace] = []


class _Scope(_Message):
    log_records: list[_LogRecord] = []
    spans: list[_Span] = []


class _Resource(_Message):
    resource: _WithAttributes | None = None
    scope_logs: list[_Scope] = []
    scope_spans: list[_Scope] = []


class _Request(_Message):
    resource_logs: list[_Resource] | None = None
    resource_spans: list[_Resource] | None = None


class ScopeBatch(NamedTuple):
    """The log records and the spans of one scope, as messages of either encoding."""

    resource: Attributes
    log_records: Sequence[Any]
    spans: Sequence[Any]


_decode = msgspec.json.Decoder(_Request, strict=False).decode  # 64-bit numbers come as text


def from_json(body: bytes | str, signal: Signal | None = None) -> list[ScopeBatch]:
    """Raises `InvalidResponseError`, also for an export of another signal than the given one."""
    try:
        request = _decode(body)
    except (ValueError, RecursionError) as error:
        raise InvalidResponseError("not_json", None, f"not OTLP in JSON: {str(error)[:200]}") from None
    if signal:
        key, resources = (
            ("Logs", request.resource_logs) if signal == "logs" else ("Spans", request.resource_spans)
        )
        if resources is None and msgspec.json.decode(body, type=dict[str, msgspec.Raw]):
            raise InvalidResponseError("missing_field", f"resource{key}", "is required")
    return [*_logs(request.resource_logs or []), *_traces(request.resource_spans or [])]


def from_protobuf(body: bytes, signal: Signal) -> list[ScopeBatch]:
    """Raises `InvalidResponseError`."""
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    try:
        if signal == "logs":
            return list(_logs(ExportLogsServiceRequest.FromString(body).resource_logs))
        batches = list(_traces(ExportTraceServiceRequest.FromString(body).resource_spans))
        if not all(span.trace_id for batch in batches for span in batch.spans):
            raise DecodeError  # logs have the same layout, up to the record itself
    except DecodeError:
        raise InvalidResponseError(
            "invalid_field", None, f"not an OTLP export of {signal} in protobuf"
        ) from None
    return batches


def from_protobuf_file(content: bytes) -> Iterator[list[ScopeBatch]]:
    """One request, or any number as the Collector writes them: each after its length, in four bytes."""
    start = 0
    while start < len(content):
        if content.startswith(b"\n"):  # the tag of a request's first field, and no length under 160 MB
            end = len(content)
        else:
            start += 4
            end = start + int.from_bytes(content[start - 4 : start])
        if end > len(content):
            raise InvalidResponseError("invalid_field", None, "is cut short, or is not OTLP in protobuf")
        try:
            yield from_protobuf(content[start:end], "traces")
        except InvalidResponseError:
            yield from_protobuf(content[start:end], "logs")
        start = end


def _logs(resources: Iterable[Any]) -> Iterator[ScopeBatch]:
    for each in resources:
        resource = attributes_of(each.resource)
        yield from (
            ScopeBatch(resource, scope.log_records, []) for scope in each.scope_logs if scope.log_records
        )


def _traces(resources: Iterable[Any]) -> Iterator[ScopeBatch]:
    for each in resources:
        resource = attributes_of(each.resource)
        yield from (ScopeBatch(resource, [], scope.spans) for scope in each.scope_spans if scope.spans)


def attributes_of(message: Any, wanted: Wanted | None = None) -> Attributes:
    """A message's attributes as Python's values, without the empty ones."""
    return _members(message.attributes, wanted) if message is not None else {}


def _members(pairs: Iterable[Any], wanted: Wanted | None = None) -> Attributes:
    found = {pair.key: value_of(pair.value) for pair in pairs if wanted is None or wanted(pair.key)}
    return {key: value for key, value in found.items() if value not in (None, "")}


def value_of(value: Any) -> Any:
    kind = None if value is None else value.WhichOneof("value")
    if kind == "array_value":
        return [value_of(each) for each in value.array_value.values]
    if kind == "kvlist_value":
        return _members(value.kvlist_value.values)
    return getattr(value, kind) if kind in _Value.__struct_fields__ else None


def id_of(given: bytes | str | None) -> str:
    """A trace's or a span's id in hexadecimal, or "" if there is none.

    OTLP's JSON has ids in hexadecimal, but protobuf's own conversion to JSON gives Base64.

    >>> id_of("00F067AA0BA902B7"), id_of("APBnqgupArc="), id_of(bytes(8))
    ('00f067aa0ba902b7', '00f067aa0ba902b7', '')
    """
    if isinstance(given, str):
        try:
            given = bytes.fromhex(given) if _HEX.fullmatch(given) else b64decode(given, validate=True)
        except ValueError:
            raise InvalidResponseError(
                "invalid_field", None, f"{given[:40]!r} is no trace or span id"
            ) from None
    return given.hex() if given and any(given) else ""
