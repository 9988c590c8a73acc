"""Gives the new items of a bank a prior, from what they have in common with its calibrated items."""

from dataclasses import replace

import numpy as np

from ogive.engine.cold_start.features import blocks_of, texts_of
from ogive.engine.cold_start.prediction import FLATTEST, KnownItems, PredictedBank, predicted
from ogive.engine.cold_start.text import DEFAULT_TEXT_MODEL, TextModel
from ogive.formats.banks.reading import read_bank
from ogive.formats.text.source import StrPath
from ogive.models.bank import Bank
from ogive.models.compiled import Array
from ogive.models.explanatory import FEWEST_ITEMS

from .calibrate import calibrate
from .whole_tables import Source, some_of


def predict_items(
    bank: Bank | StrPath,
    responses: Source | None = None,
    *,
    text_model: str | None = DEFAULT_TEXT_MODEL,
    hold_out: str | None = None,
    scale: str | None = None,
) -> PredictedBank:
    """Gives every item that has no `b` a prior, from its skills and further columns.

    Args:
        bank: Calibrated and new items together, or the path of their file.
        responses: If given, the items that they answer are calibrated first.
        text_model: The model that reads the column `text`. It is downloaded if need be; None leaves text out.
        hold_out: A column. Items that share a value in it are held out together when predictions are checked.
        scale: Which scale of `responses` to use, if they have several.

    Returns:
        The bank with its priors, and how well held-out items were predicted.

    Raises:
        ValueError: Fewer than 10 items are calibrated, `hold_out` is no column, or the input is invalid.

    >>> import numpy as np
    >>> from ogive.streams import Bank
    >>> from ogive.streams.explanatory import predict_items
    >>> steps = np.arange(41) % 4
    >>> b = np.r_[steps[:40] - 1.5 + np.random.default_rng(0).normal(0, 0.3, 40), np.nan]
    >>> found = predict_items(Bank.of([f"q{n}" for n in range(41)], b=b, features={"steps": steps}))
    >>> print(found.difficulty.features, found.bank.b[-1].round(1), found.bank.b_sd[-1].round(1))
    ['steps'] -1.6 0.3
    """
    bank = bank if isinstance(bank, Bank) else read_bank(bank, item_table=True)
    groups = None if hold_out is None else _groups(bank, hold_out)
    notes: list[str] = []
    if responses is not None:
        bank = calibrated_on(bank, responses, scale, notes)
    known = KnownItems.of(bank)
    wanted = np.isnan(bank.b)
    if kept := np.count_nonzero(bank.is_predicted):
        notes.append(f"items that keep the prior that they have: {kept:,}; empty `b` to predict one again")
    if unfit := np.count_nonzero(bank.is_calibrated & ~known.mask):
        notes.append(f"calibrated items not learned from, for a slope under {FLATTEST}: {unfit:,}")
    if known.mask.sum() < FEWEST_ITEMS:
        raise ValueError(
            f"a prediction needs {FEWEST_ITEMS} items with a `b` and a positive slope, and there are"
            f" {known.mask.sum()}; give their parameters, or responses to them"
        )
    blocks = blocks_of(bank, known.mask, wanted, TextModel(text_model) if text_model else None, notes)
    return predicted(bank, known, wanted, blocks, notes, groups)


def calibrated_on(bank: Bank, responses: Source, scale: str | None, notes: list[str]) -> Bank:
    """The table's own calibrated items are anchors. The model is the 2PL, on each subject's first answer.

    A new item is met for the first time, so later attempts would make it look easier than it will be.
    """
    anchors = bank if bank.is_calibrated.any() else None
    result = calibrate(responses, anchors=anchors, items=bank, scale=scale, repeats="first")
    notes += [
        note.removesuffix(" (--repeats)").removesuffix(" (see --model graded)") for note in result.notes
    ]
    fitted = result.bank
    errors = result.fit.errors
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


def _groups(bank: Bank, column: str) -> Array:
    """An item with an empty cell is a group of its own."""
    columns = {"skill": [";".join(sorted(skills)) for skills in bank.skills], **bank.features}
    cells = next((cells for name, cells in columns.items() if name.casefold() == column.casefold()), None)
    if cells is None:
        raise ValueError(f"there is no column {column!r} to hold out by; there are: {', '.join(columns)}")
    numbers: dict[str | int, int] = {}
    return np.array(
        [numbers.setdefault(text or row, len(numbers)) for row, text in enumerate(texts_of(cells))]
    )
