"""Brings evaluations together with their spans, which come in other requests, and maybe to other workers.

An evaluation seldom names its model: the span that it is about does. Either may come first, so both are
noted in the store for a while, under their trace.

1. A request adds its spans and evaluations to the notes, and reads all that their traces now hold.
2. An evaluation is due if it came in this request, or if this request's spans change its response.
3. Before a response is sent, its scale and subject are noted, and the notes are read again. Whoever later
   finds a better subject therefore knows of the earlier one, and voids the response there.

A request that is tried again repeats the same steps, so nothing is lost or counted twice if one fails midway.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from ogive.formats.telemetry.attributes import FieldFinder
from ogive.formats.telemetry.evaluations import Evaluation, Span
from ogive.formats.telemetry.traces import Trace, by_key, key_of
from ogive.state.stores import Store

Fields = dict[str, Any]


class Scored(Struct, array_like=True):
    """An evaluation, with the fields that its value or label has become."""

    evaluation: Evaluation
    score: Fields


class _Place(NamedTuple):
    """Where a response has been sent, or was about to be."""

    id: str
    scale: str
    subject: str


class _Notes(NamedTuple):
    spans: list[Span]
    evaluations: list[Scored]
    places: set[_Place]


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
        own: defaultdict[str, dict[bytes, bytes]] = defaultdict(dict)
        for key, of_key in by_key(spans).items():
            own[key] |= {_SPAN + span.span_id.encode(): _encode(span) for span in of_key}
        for scored in evaluations:
            if (trace := key_of(scored.evaluation)) is None:
                alone.append(self._finder.fields(scored.evaluation) | scored.score)
            else:
                own[trace][_field_of(scored.evaluation)] = _encode(scored)

        due: dict[str, list[Fields]] = {}
        unwritten = dict(own)
        while unwritten:
            stored = await self._store.merge_expiring(unwritten, self._seconds)
            unwritten = {}
            for key, entries in stored.items():
                notes = _read(entries)
                due[key] = self._due(notes, own[key])
                places = {_place_of(response) for response in due[key] if not response.get("void")}
                if new_places := places - notes.places:
                    unwritten[key] = {_PLACE + _encode(place): b"" for place in new_places}
        return alone + [response for responses in due.values() for response in responses]

    def _due(self, notes: _Notes, own: dict[bytes, bytes]) -> list[Fields]:
        if not notes.evaluations:
            return []
        trace = Trace(notes.spans)
        before = Trace(span for span in notes.spans if _SPAN + span.span_id.encode() not in own)
        places_by_id = defaultdict(list)
        for place in notes.places:
            places_by_id[place.id].append(place)
        responses = []
        for scored in notes.evaluations:
            evaluation = trace.complete(scored.evaluation)
            is_own = _field_of(evaluation) in own
            if not is_own and evaluation == before.complete(scored.evaluation):
                continue
            # With more spans known, a response is better informed, and must win in any order of arrival.
            revision = evaluation.revision + len(trace)
            response: Fields = self._finder.fields(evaluation) | scored.score | {"revision": revision}
            responses.append(response)
            for place in places_by_id[response["id"]]:
                if place != _place_of(response):
                    responses.append(place._asdict() | {"void": True, "revision": revision})
        return responses


def _field_of(evaluation: Evaluation) -> bytes:
    return _EVALUATION + f"{evaluation.id} {evaluation.revision}".encode()


def _place_of(response: Fields) -> _Place:
    return _Place(response["id"], response["scale"], response["subject"])


def _read(entries: dict[bytes, bytes]) -> _Notes:
    notes = _Notes([], [], set())
    if not any(field.startswith(_EVALUATION) for field in entries):
        return notes  # as for most traces
    for field, value in entries.items():
        if field.startswith(_SPAN):
            notes.spans.append(_decode_span(value))
        elif field.startswith(_EVALUATION):
            notes.evaluations.append(_decode_scored(value))
        else:
            notes.places.add(_decode_place(field.removeprefix(_PLACE)))
    return notes
