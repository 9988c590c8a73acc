"""Which column of a file holds which field."""

import difflib
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

# Each field, with the other names that it goes by, the likeliest first.
Vocabulary = Mapping[str, Sequence[str]]
# Values that replace a field in every row, beside the `OPTIONS` of reading.
Overrides = Mapping[str, Any]
OPTIONS = ("metric", "mapping", "evaluations")

NUMBER_FIELDS = (
    "score",
    "min_score",
    "max_score",
    "step",
    "length",
    "opponent_length",
    "seconds",
    "revision",
)
LIST_FIELDS = ("skill", "tags", "candidates")
TEXT_FIELDS = (
    *("subject", "item", "scale", "id", "score_type", "error", "version", "session", "feedback", "group"),
    *("judge", "judge_version", "output", "opponent", "tutor", "family", "judge_family", "split"),
    *("cluster", "link", "choice", "mode", "parent", "void", "lower_is_better"),
)
RESPONSE_COLUMNS: Vocabulary = dict.fromkeys((*TEXT_FIELDS, *NUMBER_FIELDS, *LIST_FIELDS, "time"), ()) | {
    "subject": ("subject_id", "user_id", "student_id", "learner_id", "user", "student", "learner", "model"),
    "item": ("item_id", "problem_id", "question_id", "problem", "question"),
    "score": ("correct", "is_correct"),
    "time": ("timestamp", "datetime", "date"),
    "skill": ("skills", "skill_id", "skill_name"),
    "session": ("session_id",),
    "id": ("response_id",),
    "tags": ("tag",),
}


@lru_cache(1024)
def plain_name(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name).casefold()


def find_columns(names: Sequence[str], vocabulary: Vocabulary) -> dict[str, list[int]]:
    """The positions of the columns that have each field's likeliest name. More than one is a clash.

    >>> find_columns(["User ID", "Correct", "notes", "SCORE "], RESPONSE_COLUMNS)
    {'subject': [0], 'score': [3]}
    """
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        positions.setdefault(plain_name(name), []).append(position)
    found = {}
    for field, aliases in vocabulary.items():
        if key := next((key for key in map(plain_name, (field, *aliases)) if key in positions), None):
            found[field] = positions[key]
    return found


def misspelling(field: str, names: Sequence[str], vocabulary: Vocabulary) -> str | None:
    """A name for `field` with a letter missing, added or misplaced. Numbered names, like `item1`, are not."""
    known = {positions[0] for positions in find_columns(names, vocabulary).values()}
    others = {
        plain_name(name): name
        for at, name in enumerate(names)
        if at not in known and not re.search(r"\d", name)
    }
    for spelling in map(plain_name, (field, *vocabulary[field])):
        close = difflib.get_close_matches(spelling, others, cutoff=0.8)
        close += [key for key in others if sorted(key) == sorted(spelling)]
        if key := next((key for key in close if abs(len(key) - len(spelling)) <= 1), None):
            return others[key]
    return None


def explain_missing(field: str, names: Sequence[str], vocabulary: Vocabulary) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:12]) + (", ..." if len(names) > 12 else "")
    guess = misspelling(field, names, vocabulary)
    return f"has no `{field}` column among {shown}" + (f"; is {guess!r} meant to be it?" if guess else "")
