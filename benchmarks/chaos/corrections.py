"""Corrections for the chaos run, and what each pupil's history must be after them."""

import itertools
from collections.abc import Iterator
from typing import Any

Event = dict[str, Any]

SCALE = "corrected"
CORRECTIONS_A_PUPIL = 3
# Each swaps right and wrong, so one that is applied twice undoes itself.
_SWAP = {"action": "rescore", "scores": {"0": 1, "1": 0}}

CORRECT_HISTORY = [("miskeyed", 1), ("essay", 1), ("spared", 0), ("miskeyed", 0)]  # items and scores


def pupils_events() -> Iterator[tuple[str, list[Event]]]:
    """Each pupil, with its responses and their corrections in the order of sending."""
    for number in itertools.count():
        pupil = f"pupil-{number}"
        own = {"scale": SCALE, "subject": pupil}
        mistake = {"action": "void", "where": {"subject": pupil, "item": "spared"}, "id": f"mistake-{number}"}
        copying = {"action": "void", "where": {"subject": pupil, "session": "shared"}}
        yield (
            pupil,
            [
                own | {"item": "miskeyed", "score": 0},
                own | {"item": "essay", "score": 0, "id": "essay"},
                own | {"item": "spared", "score": 0},
                own | {"item": "copied", "score": 1, "session": "shared"},
                own | {"item": "doubled", "score": 1, "id": "doubled"},
                {"scale": SCALE, "correction": mistake},
                {"scale": SCALE, "correction": copying},
                {"scale": SCALE, "correction": _SWAP | {"where": {"subject": pupil, "item": "miskeyed"}}},
                own | {"item": "miskeyed", "score": 0},  # after the rescoring, so it stays as it is
                own | {"item": "essay", "score": 1, "id": "essay"},
                own | {"id": "doubled", "void": True},
                {"scale": SCALE, "undo": mistake["id"]},
            ],
        )


def rescoring_for_all(scale: str, item: str) -> Event:
    """It changes no count, and has the whole scale measured again while its responses go on."""
    return {"scale": scale, "correction": _SWAP | {"where": {"item": item}}}
