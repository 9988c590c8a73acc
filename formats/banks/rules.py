"""What makes a bank valid, whether it was read from a file or built in Python."""

from collections.abc import Iterator
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from ogive.models.bank import MAX_SKILLS, MAX_THRESHOLDS, Bank, ScoreType
from ogive.schema.events import MAX_NAME_LENGTH

MAX_SLOPE = 100.0
MAX_DIFFICULTY = 1000.0


def first_fault(bank: Bank) -> tuple[int, str] | None:
    """The place of an item that breaks a rule, and a sentence that says which.

    >>> first_fault(Bank.of(["q1", "q2"], a=[1, 250]))
    (1, "the item 'q2' has an `a` beyond ±100")
    """
    for problem, is_faulty in _rules(bank):
        for row in np.flatnonzero(is_faulty).tolist():
            return row, f"the item {repr(bank.items[row])[:60]} {problem}"
    return None


def _rules(bank: Bank) -> Iterator[tuple[str, ArrayLike]]:
    """Each may count on those before it."""
    yield "is not named by text", [not isinstance(name, str) or not name for name in bank.items]
    first_rows = {name: row for row, name in reversed(list(enumerate(bank.items)))}
    yield "is listed twice", [first_rows[name] != row for row, name in enumerate(bank.items)]
    yield f"has over {MAX_SKILLS} skills", [len(skills) > MAX_SKILLS for skills in bank.skills]
    longest = [max(map(len, (name, *own))) for name, own in zip(bank.items, bank.skills, strict=True)]
    yield f"has a name or a skill of over {MAX_NAME_LENGTH} characters", np.greater(longest, MAX_NAME_LENGTH)
    kinds = (None, *get_args(ScoreType))
    yield "needs a `score_type` of grade, fraction or count", [kind not in kinds for kind in bank.score_types]

    yield f"has an `a` beyond ±{MAX_SLOPE:g}", np.abs(bank.a) > MAX_SLOPE
    places = np.column_stack([bank.b, bank.thresholds])
    yield f"has a difficulty beyond ±{MAX_DIFFICULTY:g}", (np.abs(places) > MAX_DIFFICULTY).any(axis=1)
    guess, slip = np.nan_to_num([bank.guess, bank.slip])
    yield (
        "needs `guess` and `slip` from 0, with a sum below 1",
        (guess < 0) | (slip < 0) | (guess + slip >= 1),
    )
    yield "has a negative `a_se` or `b_se`", np.fmin(bank.a_se, bank.b_se) < 0
    spreads = np.array([bank.a_sd, bank.b_sd])
    is_outside = (spreads < 0) | (spreads > MAX_DIFFICULTY)
    yield f"needs `a_sd` and `b_sd` from 0 to {MAX_DIFFICULTY:g}", is_outside.any(axis=0)

    is_given = ~np.isnan(bank.thresholds)
    yield f"has over {MAX_THRESHOLDS} thresholds", is_given.sum(axis=1) > MAX_THRESHOLDS
    yield "has an empty threshold before a later one", (is_given[:, 1:] > is_given[:, :-1]).any(axis=1)
    # Each grade must be harder to reach than the last, which a negative slope turns around.
    steps = np.diff(bank.thresholds) * np.where(bank.a < 0, -1, 1)[:, None]
    order = "`b1`, `b2`, ... must rise if `a` is positive, and `d1`, `d2`, ... must fall"
    order += "; the steps of a partial credit model, which need not, cannot be used"
    yield f"has thresholds out of order: {order}", (steps <= 0).any(axis=1)
