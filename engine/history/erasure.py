"""Takes an erased subject out of the histories."""

from ogive.state.format import key_of
from ogive.state.history.tombstone import Tombstone
from ogive.state.subject.packing import IDS
from ogive.state.subjects import Subjects

from .recording import answer_key


def tombstone_for(subjects: Subjects, slot: int) -> Tombstone:
    """What must be kept of a subject that is about to be erased, with that of any earlier erasure."""
    history = subjects.histories[slot]
    keys: list[int] = subjects.rows(slot, IDS)["key"].tolist()
    for entry in history.entries_after(0):
        if "id" in entry:
            keys.append(key_of(entry["id"]))
        if "time" in entry:
            keys.append(answer_key(entry.get("item"), float(entry["time"])))
    earlier = subjects.tombstones.get(history.subject_field, Tombstone())
    return earlier.with_more(keys, history.summarised_until)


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
