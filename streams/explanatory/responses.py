"""Fills in a table of items from responses to some of them."""

from dataclasses import replace

import numpy as np

from ...models.bank import Bank
from ..calibrate import calibrate
from ..whole_tables import Source, some_of


def calibrated_on(bank: Bank, responses: Source, scale: str | None, notes: list[str]) -> Bank:
    """The table's own calibrated items are anchors. The model is the 2PL, on each subject's first answer.

    A new item is met for the first time, so later attempts would make it look easier than it will be.
    """
    anchors = bank if bank.is_calibrated.any() else None
    result = calibrate(responses, anchors=anchors, items=bank, scale=scale, repeats="first")
    notes += [
        note.removesuffix(" (--repeats)").removesuffix(" (see --model graded)") for note in result.notes
    ]
    fitted, errors = result.bank, result.fit.errors
    assert errors is not None
    places = {name: place for place, name in enumerate(fitted.items)}
    found = np.array([places.get(name, -1) for name in bank.items], int)
    if (found < 0).all():
        raise ValueError(f"none of the answered items is in the table: {some_of(fitted.items)}")
    if unlisted := len(fitted) - np.count_nonzero(found >= 0):
        notes.append(f"answered items left out, since they are not in the table: {unlisted:,}")
    is_fitted = (found >= 0) & ~bank.is_calibrated
    estimates = {"a": fitted.a, "b": fitted.b, "a_se": errors.a, "b_se": errors.b}
    estimates |= {"a_sd": fitted.a_sd, "b_sd": fitted.b_sd}
    return replace(
        bank,
        skills=[
            own or (fitted.skills[at] if at >= 0 else ()) for own, at in zip(bank.skills, found, strict=True)
        ],
        thresholds=np.where(is_fitted[:, None], np.nan, bank.thresholds),
        **{
            name: np.where(is_fitted, values[found], getattr(bank, name))
            for name, values in estimates.items()
        },
    )
