"""Brings evaluations together with their spans, which come in other requests, and maybe to other workers.

An evaluation seldom names its model: the span that it is about does. Either may come first, so both are
noted in the store for a while, under their trace and under the id of their response.

1. A request adds its spans and evaluations to the notes, and reads all that their traces now hold.
2. An evaluation is due if it came in this request, or if this request's spans change its response.
3. Before a response is sent, its scale and subject are noted, and the notes are read again. Whoever later
   finds a better subject therefore knows of the earlier one, and voids the response there.

A request that is tried again repeats the same steps, so nothing is lost or counted twice if one fails midway.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from ogive.formats.telemetry.attributes import FieldFinder
from ogive.formats.telemetry.evaluations import Evaluation, Span
from ogive.formats.telemetry.traces import SpanTree, by_key, completed, keys_of
from ogive.state.stores import Store

Fields = dict[str, Any]
Notes = dict[str, dict[bytes, bytes]]  # by key, and then by field


class Scored(Struct, array_like=True):
    """An evaluation, with the fields that its value or label has become."""

    evaluation: Evaluation
    score: Fields


class _Place(NamedTuple):
    """Where a response has been sent, or was about to be."""

    id: str
    scale: str
    subject: str


# A note's field is one of these marks, and then what tells it from the others of its kind.
_SPAN = b"s"
_EVALUATION = b"e"
_PLACE = b"p"

_encode = msgspec.json.encode
_decode_span = msgspec.json.Decoder(Span).decode
_decode_scored = msgspec.json.Decoder(Scored).decode
_decode_place = msgspec.json.Decoder(_Place).decode


class TraceJoin:
    def __init__(self, store: Store, finder: FieldFinder, seconds: float) -> None:
        self._store = store
        self._finder = finder
        self._seconds = seconds

    async def responses(self, evaluations: Iterable[Scored], spans: Iterable[Span]) -> list[Fields]:
        """What a request with these evaluations and spans must send, voids included."""
        alone: list[Fields] = []
        own: Notes = defaultdict(dict)
        for key, of_key in by_key(spans).items():
            own[key] |= {_SPAN + span.span_id.encode(): _encode(span) for span in of_key}
        for scored in evaluations:
            keys = keys_of(scored.evaluation)
            for key in keys:
                own[key][_field_of(scored.evaluation)] = _encode(scored)
            if not keys:
                alone.append(self._finder.fields(scored.evaluation) | scored.score)

        notes: Notes = {}
        due: list[Fields] = []
        unwritten = own
        while unwritten:
            notes |= await self._store.merge_expiring(unwritten, self._seconds)
            due, unwritten = await asyncio.to_thread(self._due, notes, own)
        return alone + due

    def _due(self, notes: Notes, own: Notes) -> tuple[list[Fields], Notes]:
        """The responses to send, which hold only once there is nothing left that must be noted first."""
        evaluations = {
            field: value
            for key in own
            for field, value in notes[key].items()
            if field.startswith(_EVALUATION)
        }
        traces: dict[str, SpanTree] = {}
        traces_before: dict[str, SpanTree] = {}
        places: dict[str, dict[str, list[_Place]]] = {}
        due: list[Fields] = []
        unwritten: Notes = defaultdict(dict)
        for field, value in evaluations.items():
            scored = _decode_scored(value)
            keys = keys_of(scored.evaluation)
            if unread := [key for key in keys if key not in notes]:
                unwritten[unread[0]][field] = value  # which is there already, so this only reads the key
                continue
            for key in keys:
                if key not in traces:
                    spans = _spans_in(notes[key])
                    traces[key] = SpanTree(spans.values())
                    traces_before[key] = SpanTree(
                        spans[each] for each in spans.keys() - own.get(key, {}).keys()
                    )
                    places[key] = _places_in(notes[key])

            evaluation = completed(scored.evaluation, traces) or scored.evaluation
            before = completed(scored.evaluation, traces_before) or scored.evaluation
            if evaluation == before and field not in own.get(keys[0], {}):
                continue
            # With more spans known, a response is better informed, and must win in any order of arrival.
            revision = evaluation.revision + sum(len(traces[key]) for key in keys)
            response: Fields = self._finder.fields(evaluation) | scored.score | {"revision": revision}
            due.append(response)
            place = _place_of(response)
            for key in keys:
                if place not in places[key][place.id]:
                    unwritten[key][_PLACE + _encode(place)] = b""
            for other in {each for key in keys for each in places[key][place.id]} - {place}:
                due.append(other._asdict() | {"void": True, "revision": revision})
        return due, unwritten


def _field_of(evaluation: Evaluation) -> bytes:
    return _EVALUATION + f"{evaluation.id} {evaluation.revision}".encode()


def _place_of(response: Fields) -> _Place:
    return _Place(response["id"], response["scale"], response["subject"])


def _spans_in(entries: dict[bytes, bytes]) -> dict[bytes, Span]:
    return {field: _decode_span(value) for field, value in entries.items() if field.startswith(_SPAN)}


def _places_in(entries: dict[bytes, bytes]) -> dict[str, list[_Place]]:
    """By the id of the response."""
    places = defaultdict(list)
    for field in entries:
        if field.startswith(_PLACE):
            place = _decode_place(field.removeprefix(_PLACE))
            places[place.id].append(place)
    return places
