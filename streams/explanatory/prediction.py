"""Predicts the items of a bank that have no parameters from those that have."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...models.bank import Bank
from ...models.compiled import Array
from ...models.explanatory import FEWEST_ITEMS, Block, Prediction, evened, kept_of_slopes, predict
from ...models.filter import ITEM_PRIOR
from ..files import read_bank, write_bank
from ..files.source import StrPath
from .features import blocks_of, texts_of
from .text import DEFAULT_TEXT_MODEL, TextModel

if TYPE_CHECKING:
    from ..whole_tables import Source

(_, _PLAIN_B_VARIANCE), (_, _PLAIN_A_VARIANCE), _ = ITEM_PRIOR
FLATTEST = 0.1  # a flatter or reversed item has no difficulty to learn from
_LARGEST_ERROR = 100.0
_DECIMALS = 4


class Known(NamedTuple):
    """Estimates for each item of a bank, with NaN for the items that teach nothing."""

    a: Array
    b: Array
    a_se: Array
    b_se: Array
    least_a_sd: float = 0.0

    @classmethod
    def of(cls, bank: Bank) -> "Known":
        """An item without a standard error is taken to be as well known as the typical one."""
        usable = bank.is_calibrated & (bank.a >= FLATTEST)
        a, b = np.where(usable, [bank.a, bank.b], np.nan)
        return cls(a, b, _completed(bank.a_se), _completed(bank.b_se))

    @property
    def mask(self) -> Array:
        return np.asarray(np.isfinite(self.b))


def _completed(errors: Array) -> Array:
    given = errors[~np.isnan(errors)].clip(max=_LARGEST_ERROR)
    return np.where(
        np.isnan(errors), np.median(given) if len(given) else 0.0, errors.clip(max=_LARGEST_ERROR)
    )


@dataclass(frozen=True, eq=False)
class PredictedBank:
    bank: Bank  # with `a_sd` and `b_sd` for the predicted items
    difficulty: Prediction
    slope: Prediction
    notes: list[str]  # what was left out, and why

    def write(self, path: StrPath) -> None:
        write_bank(self.bank, path)


def predict_items(
    bank: Bank | StrPath,
    responses: "Source | None" = None,
    *,
    text_model: str | None = DEFAULT_TEXT_MODEL,
    hold_out: str | None = None,
    scale: str | None = None,
) -> PredictedBank:
    """Gives every item of `bank` that has no `b` a prior, from its skills and further columns.

    With `responses`, the items that they answer are calibrated first. `text_model` reads the column `text`,
    and is downloaded if need be; None leaves text out. Items that share a value in the column `hold_out` are
    held out together, when the predictions are checked.

    >>> steps = np.arange(41) % 4
    >>> b = np.r_[steps[:40] - 1.5 + np.random.default_rng(0).normal(0, 0.3, 40), np.nan]
    >>> found = predict_items(Bank.of([f"q{n}" for n in range(41)], b=b, features={"steps": steps}))
    >>> print(found.difficulty.features, found.bank.b[-1].round(1), found.bank.b_sd[-1].round(1))
    ['steps'] -1.6 0.3
    """
    bank = bank if isinstance(bank, Bank) else read_bank(bank)
    groups = None if hold_out is None else _groups(bank, hold_out)
    notes: list[str] = []
    if responses is not None:
        from .responses import calibrated_on

        bank = calibrated_on(bank, responses, scale, notes)
    known, wanted = Known.of(bank), np.isnan(bank.b)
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


def predicted(
    bank: Bank,
    known: Known,
    wanted: Array,
    blocks: Sequence[Block],
    notes: list[str],
    groups: Array | None = None,
) -> PredictedBank:
    """A slope that the bank states for a new item is kept. Rounding makes machines agree."""
    rows, b_se = np.flatnonzero(wanted), known.b_se.copy()
    b_se[known.mask] = evened(known.a[known.mask], known.b[known.mask], b_se[known.mask])
    difficulty = predict(blocks, known.b, b_se, rows, plain_variance=_PLAIN_B_VARIANCE, groups=groups)
    kept = kept_of_slopes(known.a_se[known.mask])
    slope = predict(blocks, known.a, kept * known.a_se, rows, plain_variance=_PLAIN_A_VARIANCE, groups=groups)
    slope = slope._replace(sd=np.maximum(slope.sd / kept, known.least_a_sd))
    is_stated = np.nan_to_num(bank.a[rows], nan=1.0) != 1
    columns = {}
    for name, values in {
        "a": np.where(is_stated, bank.a[rows], np.maximum(slope.mean, FLATTEST)),
        "b": difficulty.mean,
        "a_sd": slope.sd,
        "b_sd": difficulty.sd,
        "a_se": np.full(len(rows), np.nan),
        "b_se": np.full(len(rows), np.nan),
    }.items():
        columns[name] = getattr(bank, name).copy()
        columns[name][rows] = np.round(values, _DECIMALS)
    return PredictedBank(replace(bank, **columns), difficulty, slope, notes)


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
