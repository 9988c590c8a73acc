"""A bank as a Python caller gives it."""

from pathlib import Path

from ogive.models.bank import Bank

from .reading import read_bank
from .rules import first_fault


def checked_bank(bank: Bank | Path | str) -> Bank:
    if isinstance(bank, str | Path):
        return read_bank(bank)
    if not isinstance(bank, Bank):
        problem = f"`bank` must be a Bank or the path of a file, not a {type(bank).__name__}"
        raise ValueError(f"{problem}; `read_bank` makes a Bank of a table")
    if fault := first_fault(bank):
        raise ValueError(f"in the bank, {fault[1]}")
    return bank
