"""A bank as a Python caller gives it."""

from pathlib import Path
from typing import Any

import numpy as np

from ..models.bank import MAX_SKILLS, MAX_THRESHOLDS, Bank
from .files import read_bank


def checked_bank(bank: Bank | Path | str) -> Bank:
    """A bank that was built in Python has not met the checks of a file."""
    if isinstance(bank, str | Path):
        return read_bank(Path(bank))
    if not isinstance(bank, Bank):
        raise ValueError(f"`bank` must be a Bank or the path of a file, not a {type(bank).__name__}")
    guess, slip = np.nan_to_num([bank.guess, bank.slip])
    first_rows = {name: row for row, name in reversed(list(enumerate(bank.items)))}
    faults: dict[str, Any] = {
        "is not named by text": [not isinstance(name, str) or not name for name in bank.items],
        "is listed twice": [first_rows[name] != row for row, name in enumerate(bank.items)],
        "has an infinite `a` or `b`": np.isinf(bank.a) | np.isinf(bank.b),
        "has a negative or infinite `a_sd` or `b_sd`": (np.fmin(bank.a_sd, bank.b_sd) < 0)
        | np.isinf([bank.a_sd, bank.b_sd]).any(axis=0),
        "needs `guess` and `slip` from 0, with a sum below 1": (guess < 0) | (slip < 0) | (guess + slip >= 1),
        f"has over {MAX_SKILLS} skills": [len(skills) > MAX_SKILLS for skills in bank.skills],
        f"has over {MAX_THRESHOLDS} thresholds": np.isfinite(bank.thresholds).sum(axis=1) > MAX_THRESHOLDS,
    }
    for problem, is_faulty in faults.items():
        if np.any(is_faulty):
            raise ValueError(f"the bank's item {bank.items[int(np.argmax(is_faulty))]!r} {problem}")
    return bank
