"""Predicts the items of a bank that have no parameters from those that have."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ogive.formats.banks.writing import write_bank
from ogive.formats.text.source import StrPath
from ogive.models.bank import Bank
from ogive.models.compiled import Array
from ogive.models.explanatory import Block, ParameterPrediction, evened, kept_of_slopes, predict
from ogive.models.filter import ITEM_PRIOR

_PLAIN_B_VARIANCE = float(ITEM_PRIOR.easiness.variance)
_PLAIN_A_VARIANCE = float(ITEM_PRIOR.slope.variance)
FLATTEST = 0.1  # a flatter or reversed item has no difficulty to learn from
_LARGEST_ERROR = 100.0
_DECIMALS = 4


class KnownItems(NamedTuple):
    """Estimates for each item of a bank, with NaN for the items that teach nothing."""

    a: Array
    b: Array
    a_se: Array
    b_se: Array
    least_a_sd: float = 0.0

    @classmethod
    def of(cls, bank: Bank) -> "KnownItems":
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
    """What `predict_items` found.

    Attributes:
        bank: All items. The predicted ones have `a_sd` and `b_sd`.
        difficulty: The prediction of `b`: `mean` and `sd` for the new items, the `features` that were used,
            and in `held_out` its error on calibrated items that it had not seen.
        slope: Likewise for `a`.
        notes: What was left out, and why.

    >>> import numpy as np
    >>> from ogive.streams import Bank
    >>> from ogive.streams.explanatory import predict_items
    >>> bank = Bank.of([f"q{n}" for n in range(13)], b=[*np.linspace(-1, 1, 12), np.nan])
    >>> found = predict_items(bank)
    >>> found.bank.is_predicted.nonzero()[0].tolist()
    [12]
    >>> found.write("bank.csv")
    """

    bank: Bank
    difficulty: ParameterPrediction
    slope: ParameterPrediction
    notes: list[str]

    def write(self, path: StrPath) -> None:
        """Writes the bank as CSV.

        Args:
            path: The file, which is replaced if it exists.

        Raises:
            OSError: It cannot be written.
        """
        write_bank(self.bank, path)


def predicted(
    bank: Bank,
    known: KnownItems,
    wanted: Array,
    blocks: Sequence[Block],
    notes: list[str],
    groups: Array | None = None,
) -> PredictedBank:
    """A slope that the bank states for a new item is kept. Rounding makes machines agree."""
    rows = np.flatnonzero(wanted)
    b_se = known.b_se.copy()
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
