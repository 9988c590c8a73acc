"""Appends responses to their subjects' histories, and says which are new, repeated, replaced or void."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from ogive.models.compiled import Array
from ogive.schema.events import Response
from ogive.schema.outputs import Decision, Status
from ogive.schema.revisions import Sending, against_earlier
from ogive.state.format import key_of
from ogive.state.history.blocks import Entry
from ogive.state.history.id_index import find_all, keys_of
from ogive.state.history.subject_history import TAIL_ENTRIES
from ogive.state.subjects import Subjects, names_of

MICROSECONDS = 1_000_000

_ONLY_SUMMARISED = "only a summary of this response is kept, so it cannot be replaced or voided by its id"
_ERASED = "this response was erased with its subject"
_BOOKKEEPING = ("position", "lag", "replaces")
_json = msgspec.json.Encoder()


class Clock:
    """Gives each entry its position: the time in microseconds, made to rise strictly."""

    def __init__(self, position: int = 0) -> None:
        self.position = position  # the last that was given out

    def advance(self, count: int = 1) -> int:
        """Returns the first of so many positions."""
        first = max(self.position + 1, time.time_ns() // 1000)
        self.position = first + count - 1
        return first


@dataclass(slots=True)
class Recorded:
    """What became of a batch of responses. It lists only the rows that are not new."""

    size: int
    statuses: dict[int, Status] = field(default_factory=dict)
    notes: dict[int, str] = field(default_factory=dict)
    appended: set[int] = field(default_factory=set)  # the slots whose history has grown
    sealed: list[int] = field(default_factory=list)  # those of them that have a new block
    edits: dict[int, int] = field(default_factory=dict)  # the slot of each row that changed an earlier one

    @property
    def repeats(self) -> Array | None:
        """Flags the rows that the step must not count."""
        if not self.statuses:
            return None
        flags = np.zeros(self.size, bool)
        flags[list(self.statuses)] = True
        return flags

    def label(self, decisions: Sequence[Decision]) -> None:
        for row, status in self.statuses.items():
            decisions[row].status = status
            decisions[row].note = self.notes.get(row)


def record(
    subjects: Subjects, scale: str, responses: Sequence[Response], arrivals: Array, clock: Clock
) -> Recorded:
    """The subjects must be in memory whole, with their tombstones."""
    recorded = Recorded(len(responses))
    slots = subjects.slots_for(scale, [response.subject for response in responses])
    slot_array = np.array(slots, np.int64)
    first_position = clock.advance(len(responses))
    positions = np.arange(first_position, first_position + len(responses))
    lags = positions - np.rint(arrivals * MICROSECONDS).astype(np.int64)

    keys = keys_of([response.id for response in responses])
    dropped = _rows_not_kept(subjects, responses, slot_array, keys, recorded)
    keys[dropped] = 0
    firsts = subjects.id_index.find_or_add(slot_array, keys, positions)
    moved = _rows_moved_here(subjects, responses, slot_array)
    unusual = {*dropped, *moved, *np.flatnonzero(firsts).tolist()}
    unusual.update(row for row, response in enumerate(responses) if response.void)

    earlier = _EarlierResponses(subjects, responses, first_position)
    histories = subjects.histories
    rows = zip(slots, positions.tolist(), lags.tolist(), _lines_of(responses, scale), strict=True)
    for row, (slot, position, lag, line) in enumerate(rows):
        if row in unusual:
            if row in recorded.statuses:
                continue
            if first := int(firsts[row]):
                if row in moved and earlier.item_of(slot, first) != responses[row].item:
                    recorded.statuses[row] = (
                        "repeat"  # two merged subjects have given one id to two responses
                    )
                    continue
                status, takes_effect = against_earlier(
                    Sending.of(responses[row]), earlier.with_id(slot, first)
                )
                recorded.statuses[row] = status
                if not takes_effect:
                    continue
                subjects.id_index.replacements.setdefault((slot, first), []).append(position)
                line = b'"replaces":%d,%b' % (first, line)
            else:
                # A void may overtake its response. It is kept, so that the response will not count.
                recorded.statuses[row] = "voided" if responses[row].void else "repeat"
            recorded.edits[row] = slot
        history = histories[slot]
        history.tail += b'{"position":%d,"lag":%d,%b\n' % (position, lag, line)
        history.tail_size += 1

    unkept = recorded.statuses.keys() - recorded.edits.keys()
    recorded.appended = (
        {slot for row, slot in enumerate(slots) if row not in unkept} if unkept else set(slots)
    )
    subjects.entries_held += len(responses) - len(unkept)
    for slot in recorded.appended:
        if histories[slot].tail_size >= TAIL_ENTRIES:
            histories[slot].seal()
            recorded.sealed.append(slot)
    return recorded


def response_in(entry: Entry, subject: str, scale: str) -> Response:
    fields = {name: value for name, value in entry.items() if name not in _BOOKKEEPING}
    return msgspec.convert({"subject": subject, "scale": scale, **fields}, Response)


def arrival_of(entry: Entry) -> float:
    return float(entry["position"] - entry["lag"]) / MICROSECONDS


def answer_keys(item: str | None, time: float | str | None, response_id: str | None) -> list[int]:
    """Know an answer by its item with its time, and by its item with its id, under any subject's name."""
    keys = [] if time is None else [key_of(repr((item, float(time), None)))]
    if response_id is not None:
        keys.append(key_of(repr((item, None, response_id))))
    return keys


def _lines_of(responses: Sequence[Response], scale: str) -> list[bytes]:
    """Each response as JSON, without its opening brace, subject and scale.

    A quote inside a string is escaped, so the scale cannot be found within a user's text.
    """
    text = _json.encode_lines(responses).replace(b',"scale":%b' % _json.encode(scale), b"")
    around_name = len(b'{"subject":,')
    return [
        line[around_name + len(_json.encode(response.subject)) :]
        for response, line in zip(responses, text.splitlines(), strict=True)
    ]


def _rows_not_kept(
    subjects: Subjects, responses: Sequence[Response], slots: Array, keys: Array, recorded: Recorded
) -> list[int]:
    """Labels the responses that were erased or folded into a summary, and returns their rows."""
    if subjects.records.ids.used[0]:
        for row in _remembered(subjects, slots, keys):
            recorded.statuses[row] = "repeat"
            recorded.notes[row] = _ONLY_SUMMARISED
    for row, slot in enumerate(slots.tolist() if subjects.tombstones else ()):
        if (tombstone := subjects.tombstones.get(subjects.fields[slot])) is None:
            continue
        response = responses[row]
        is_erased = tombstone.holds(int(keys[row]))
        is_erased |= any(map(tombstone.holds, answer_keys(response.item, response.time, response.id)))
        if isinstance(response.time, float | int):
            is_erased |= response.time <= tombstone.summarised_until
        if is_erased:
            recorded.statuses[row] = "voided"
            recorded.notes[row] = _ERASED
    return list(recorded.statuses)


def _rows_moved_here(subjects: Subjects, responses: Sequence[Response], slots: Array) -> set[int]:
    """Responses that first came under other names, and got these by a merge or a renaming."""
    if not subjects.records.ids.used[0]:
        return set()
    rows = []
    keys = []
    for row in np.flatnonzero(subjects.records.ids.spans["size"][slots]).tolist():
        for key in answer_keys(responses[row].item, responses[row].time, responses[row].id):
            rows.append(row)
            keys.append(key)
    return {rows[place] for place in _remembered(subjects, slots[rows], np.array(keys, np.int64))}


def _remembered(subjects: Subjects, slots: Array, keys: Array) -> list[int]:
    found = np.zeros(len(keys), bool)
    find_all(subjects.records.ids, slots, keys, found)
    rows: list[int] = np.flatnonzero(found).tolist()
    return rows


class _EarlierResponses:
    """Reads back the responses that have had an id. Each block is opened once."""

    def __init__(self, subjects: Subjects, batch: Sequence[Response], first_position: int) -> None:
        self._subjects = subjects
        self._batch = batch
        self._first_position = first_position
        self._entries: dict[int, dict[int, Entry]] = {}  # by slot and position

    def with_id(self, slot: int, first: int) -> list[Sending]:
        later = self._subjects.id_index.replacements.get((slot, first), ())
        return [Sending.of(self._at(slot, position)) for position in (first, *later)]

    def item_of(self, slot: int, first: int) -> str | None:
        return self._at(slot, first).item

    def _at(self, slot: int, position: int) -> Response:
        if position >= self._first_position:
            return self._batch[position - self._first_position]
        entries = self._entries.setdefault(slot, {})
        if position not in entries:
            around = self._subjects.histories[slot].entries_around(position)
            entries.update((entry["position"], entry) for entry in around)
        scale, subject = names_of(self._subjects.fields[slot])
        return response_in(entries[position], subject, scale)
