"""Takes an erased subject out of the histories."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import polars as pl

from ogive.state.format import key_of
from ogive.state.history.blocks import Entry
from ogive.state.history.subject_history import SubjectHistory
from ogive.state.history.tombstone import Tombstone
from ogive.state.scale.log import ScaleLog
from ogive.state.subject.packing import IDS
from ogive.state.subjects import Subjects, names_of

from .corrections import corrected
from .recording import answer_keys
from .table import table_of


class Erasure(NamedTuple):
    """Where a subject's responses are stored, by the names that they were sent under."""

    whole: list[str]  # senders that hold nothing else
    positions: dict[str, list[int]]  # of its responses, among those of senders that hold others' too


def locate(subject: str, histories: Sequence[SubjectHistory], log: ScaleLog) -> Erasure:
    """`histories` are those of the subject, and of all who were merged into it."""
    table = corrected(table_of(histories), log.in_force()).table
    is_own = pl.col("subject") == pl.lit(subject)
    erasure = Erasure([], {})
    for history in histories:
        _, sender = names_of(history.subject_field)
        rows = table.filter(sender=pl.lit(sender))
        # A merge leaves voided rows behind, and they must not keep a name in the store.
        is_left_behind = pl.col("void") & (pl.col("subject") == pl.col("sender"))
        has_others = rows.select((~is_own & ~is_left_behind).any()).item()
        if not has_others and (sender == subject or not history.summarised):
            erasure.whole.append(sender)
        elif positions := rows.filter(is_own)["position"].to_list():
            erasure.positions[sender] = positions
    return erasure


def tombstone_for(subjects: Subjects, slot: int) -> Tombstone:
    """What must be kept of a subject that is about to be erased, with that of any earlier erasure."""
    history = subjects.histories[slot]
    keys = [*subjects.rows(slot, IDS)["key"].tolist(), *_keys_of(history.entries_after(0))]
    earlier = subjects.tombstones.get(history.subject_field, Tombstone())
    return earlier.with_more(keys, history.summarised_until)


def erase_responses(subjects: Subjects, slot: int, positions: Collection[int]) -> Tombstone:
    """Drops some of a subject's responses, with their replacements. Returns the tombstone that knows them."""
    history = subjects.histories[slot]
    kept: list[Entry] = []
    erased: list[Entry] = []
    for entry in history.entries_after(0):
        is_erased = entry.get("replaces", entry["position"]) in positions
        (erased if is_erased else kept).append(entry)
    history.rewrite(kept)
    subjects.id_index.index([slot], [history])
    earlier = subjects.tombstones.get(history.subject_field, Tombstone())
    return earlier.with_more(_keys_of(erased), earlier.summarised_until)


def _keys_of(entries: Iterable[Entry]) -> list[int]:
    keys = []
    for entry in entries:
        if "id" in entry:
            keys.append(key_of(entry["id"]))
        keys += answer_keys(entry.get("item"), entry.get("time"), None)
    return keys


def forget_opponent(subjects: Subjects, slot: int, opponent: str) -> bool:
    """Voids a subject's games against an erased opponent, and drops its name. Returns whether any were."""
    history = subjects.histories[slot]
    entries = history.entries_after(0)
    games = [entry for entry in entries if entry.get("opponent") == opponent]
    for game in games:
        del game["opponent"]
        game["void"] = True
        game.setdefault("id", f"erased-{game['position']}")  # a void needs one
    if games:
        history.rewrite(entries)
        subjects.id_index.index([slot], [history])
    return bool(games)
