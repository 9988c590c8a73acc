"""JSON texts as rows: envelopes are opened, the mapping's filter is applied, and events are translated."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import msgspec

from ogive.formats.platforms import caliper, xapi
from ogive.formats.platforms.outcomes import Outcome, Reason, Skipped
from ogive.formats.platforms.repeats import Report
from ogive.schema.events import InvalidResponseError
from ogive.schema.mapping import Mapping, as_text

Record = dict[str, Any]
Reader = Callable[[Record], Outcome | xapi.ScoredStatement]

_OWN_KEYS = frozenset(("subject", "score", "correct"))  # no protocol has them at the top
_decode = msgspec.json.Decoder(Record | list[Record]).decode


class Unreadable(NamedTuple):
    original: bytes
    problem: str | None  # None where `parse_response` explains the original better


@dataclass
class Records:
    """Each text takes one row, or one for each record that it holds. `starts` has every text's first."""

    starts: Sequence[int]
    end: int
    originals: dict[int, Record] = field(default_factory=dict)
    translated: dict[int, Record] = field(default_factory=dict)  # events, as the fields of responses
    unreadable: dict[int, Unreadable] = field(default_factory=dict)
    skipped: Counter[Reason] = field(default_factory=Counter)
    voided: set[str] = field(default_factory=set)
    reports: dict[int, Report] = field(default_factory=dict)  # of xAPI statements, by row
    has_events: bool = False
    shape: tuple[str, ...] | None = None  # the keys, if all are known to have the same


def open_records(texts: Sequence[str | bytes], first: int, mapping: Mapping) -> Records:
    records = Records(range(first, first + len(texts)), first + len(texts))
    values: dict[int, Any] = {}
    try:
        values = dict(enumerate(map(_decode, texts), first))
    except (ValueError, RecursionError):
        for row, text in enumerate(texts, first):
            try:
                values[row] = _decode(_without_nan(text) if mapping.keeps_unscored else text)
            except (ValueError, RecursionError):
                if original := (text.encode() if isinstance(text, str) else text).strip():
                    records.unreadable[row] = Unreadable(original, None)
    has_arrays = list in map(type, values.values())
    if has_arrays or any(map(_is_of_a_protocol, shapes := set(map(tuple, values.values())))):
        return _opened(values, records, mapping)
    records.originals, records.shape = values, shapes.pop() if len(shapes) == 1 else None
    _filter(records, mapping)
    return records


def _without_nan(text: str | bytes) -> str:
    """Python's own encoder writes NaN, which JSON does not have."""
    return json.dumps(json.loads(text, parse_constant=lambda word: None if word == "NaN" else word))


def _is_of_a_protocol(keys: Collection[str]) -> bool:
    is_wrapper = xapi.may_wrap_statements(keys) or caliper.is_envelope(keys)
    return is_wrapper or xapi.is_statement(keys) or caliper.is_event(keys)


def _opened(values: dict[int, Any], by_text: Records, mapping: Mapping) -> Records:
    starts: list[int] = []
    records, readers = Records(starts, by_text.starts[0]), {}
    for text in by_text.starts:
        starts.append(records.end)
        if text in by_text.unreadable:
            records.unreadable[records.end] = by_text.unreadable[text]
        members = list(_members(values[text])) if text in values else []
        for row, (record, read) in enumerate(members, records.end):
            records.originals[row], readers[row] = record, read
        records.end += max(len(members), 1)
    _filter(records, mapping)
    if "score" not in mapping.rules:  # a mapping that finds the score itself needs no protocol
        for row in list(records.originals):
            if read := readers[row]:
                _translate(records, row, read)
    return records


def _members(value: Record | list[Record]) -> Iterator[tuple[Record, Reader | None]]:
    """Each record, with the reader of its protocol if it has one."""
    for record in value if isinstance(value, list) else [value]:
        statements = record.get("statements")
        if not _OWN_KEYS.isdisjoint(record):
            yield record, None
        elif _is_array(statements) and record.keys() <= {"statements", "more"}:
            yield from ((each, xapi.read) for each in record["statements"])
        elif statement := xapi.statement_in(record):
            yield statement, xapi.read
        elif caliper.is_envelope(record) and _is_array(record["data"]):
            read = partial(caliper.read, described=caliper.described_in(record["data"]))
            yield from ((each, read) for each in record["data"])
        elif caliper.is_event(record):
            yield record, partial(caliper.read, described={})
        else:
            yield record, xapi.read if xapi.is_statement(record) else None


def _is_array(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _translate(records: Records, row: int, read: Reader) -> None:
    records.has_events = True
    try:
        outcome = read(records.originals[row])
    except InvalidResponseError as fault:
        records.unreadable[row] = Unreadable(msgspec.json.encode(records.originals.pop(row)), str(fault))
        return
    if isinstance(outcome, Skipped):
        del records.originals[row]
        records.skipped[outcome.reason] += 1
        records.voided.update(filter(None, [outcome.voids]))
    elif isinstance(outcome, xapi.ScoredStatement):
        records.translated[row] = outcome.fields
        records.reports[row] = outcome.report
    else:
        records.translated[row] = outcome


def _filter(records: Records, mapping: Mapping) -> None:
    for condition in mapping.conditions:
        found = values_at(list(records.originals.values()), condition.path)
        for row, value in zip(list(records.originals), found, strict=True):
            if not condition.accepts(None if value is None else as_text(value)):
                del records.originals[row]
                records.skipped["filtered"] += 1


def values_at(records: Sequence[Record], path: str) -> list[Any]:
    """A key may itself hold dots. In an array a number picks one element, and a key is taken from each.

    >>> record = {"a": {"x.org/b": [{"c": 1}, {"c": 2}]}}
    >>> [values_at([record], path) for path in ("a.x.org/b[1].c", "a.x.org/b.c", "a.b")]
    [[2], [[1, 2]], [None]]
    """
    path = re.sub(r"\[(\d+)\]", r".\1", path)
    values: Sequence[Any] = records
    for key in path.split("."):
        values = [value.get(key) if type(value) is dict else None for value in values]
    return [
        _search(record, path) if value is None else value
        for record, value in zip(records, values, strict=True)
    ]


def _search(value: Any, path: str) -> Any:
    if isinstance(value, list):
        head, _, rest = path.partition(".")
        if not head.isdecimal():
            inside = (_search(each, path) for each in value if isinstance(each, dict))
            return [found for found in inside if found is not None] or None
        element = value[int(head)] if int(head) < len(value) else None
        return _search(element, rest) if rest else element
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    for dot in re.finditer(r"\.", path):
        if (found := _search(value.get(path[: dot.start()]), path[dot.end() :])) is not None:
            return found
    return None
