"""What is known of a benchmark's items, and what follows for a run of only some of them."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from msgspec import Struct

from ogive.analysis.whole_tables import SHARE
from ogive.formats.banks.reading import parse_bank, read_bank
from ogive.formats.text.source import StrPath
from ogive.models.bank import Bank
from ogive.models.dynamics.reruns import Vector
from ogive.models.evals.ability import Curves
from ogive.models.evals.clusters import Z95
from ogive.models.evals.prediction import Predictor
from ogive.schema.column_names import Overrides

from .results import RUN_FIELDS, Paths, Results, listed
from .service import Service

if TYPE_CHECKING:
    from ogive.models.evals.rehearsal import Accuracy

MOST_CELLS = 50_000_000  # earlier runs × items
_LONGEST_REHEARSAL = 200  # items; a longer eval's interval is widened as much as such a one's


class Estimate(Struct):
    """`score` is for the whole benchmark, in points from 0 to 100, with a 95% interval."""

    score: float
    low: float
    high: float
    theta: float
    se: float
    items: int  # that were scored
    checked_runs: int  # earlier runs whose errors set the interval; with 0 it rests on the bank alone
    errors: list[str]  # items that gave no score


class Benchmark:
    """The full score is the mean over all `items`.

    >>> benchmark = Benchmark.from_bank(Bank.of([f"q{n}" for n in range(101)], b=np.linspace(-4, 4, 101)))
    >>> chosen = benchmark.subset(20)
    >>> round(benchmark.estimate(dict.fromkeys(chosen, 0.5)).score)
    50
    """

    def __init__(self, items: Sequence[str], predictor: Predictor, earlier: Vector | None = None) -> None:
        self.items, self.predictor, self._earlier = list(items), predictor, earlier
        self._places = {item: at for at, item in enumerate(items)}
        self._accuracies: dict[tuple[int, int], Accuracy | None] = {}

    @classmethod
    def from_bank(cls, bank: Bank | StrPath) -> "Benchmark":
        bank = bank if isinstance(bank, Bank) else read_bank(bank)
        if not len(bank):
            raise ValueError("the bank has no items")
        if unknown := list(compress(bank.items, np.isnan(bank.b))):
            raise ValueError(
                f"the bank has no difficulty for {listed(unknown)}; fit one with ogive calibrate"
            )
        return cls(bank.items, Predictor(Curves.of(bank)))

    @classmethod
    def from_service(cls, client: Service, scale: str = "default") -> "Benchmark":
        return cls.from_bank(parse_bank(client.export_bank(scale)))

    @classmethod
    def from_results(
        cls, paths: Paths, overrides: Overrides | None = None, scale: str | None = None
    ) -> "Benchmark":
        """From earlier runs of the whole benchmark. Each subject, version and step is a run."""
        results = Results.read(paths, overrides).where(scale=scale)
        if len(scales := results.rows["scale"].unique(maintain_order=True)) > 1:
            raise ValueError(f"{results.place} holds the scales {listed(scales)}: choose one with --scale")
        scored = results.rows.filter(pl.col("error").is_null(), pl.col("item").is_not_null())
        scores = (
            scored.group_by(*RUN_FIELDS, "item")
            .agg(SHARE.mean().alias("score"))
            .with_columns(
                row=pl.struct(RUN_FIELDS).rank("dense") - 1, column=pl.col("item").rank("dense") - 1
            )
        )
        items, runs = scores["item"].unique().sort().to_list(), scores["row"].n_unique()
        if runs * len(items) > MOST_CELLS:
            problem = f"{runs:,} runs of {len(items):,} items are over the limit of {MOST_CELLS:,} cells"
            raise ValueError(f"{results.place}: {problem}; use a bank from ogive calibrate")
        table = np.full((runs, len(items)), np.nan)
        table[scores["row"], scores["column"]] = scores["score"]
        return cls.from_scores(items, table)

    @classmethod
    def from_scores(cls, items: Sequence[str], scores: Vector) -> "Benchmark":
        """From shares in an array of (earlier runs, items), with NaN where an item was not run."""
        from ogive.models.evals.rehearsal import FEWEST_RUNS, fit

        scores = np.asarray(scores, np.float64)
        if scores.ndim != 2 or not scores.shape[1] == len(items) == len(set(items)):
            raise ValueError("the scores need a column for each item, and each item a name of its own")
        for run, item in np.argwhere((scores < 0) | (scores > 1)):
            raise ValueError(f"run {run} has {scores[run, item]:g} on {items[item]!r}, outside 0 to 1")
        if len(scores) < FEWEST_RUNS:
            raise ValueError(f"{len(scores)} earlier runs are too few: at least {FEWEST_RUNS} are needed")
        return cls(items, fit(scores), scores)

    def subset(self, size: int) -> list[str]:
        """The best `size` items to give every subject alike, the most useful first."""
        if not 1 <= size <= len(self.items):
            raise ValueError(f"the size is {size:,}, and must be from 1 to the {len(self.items):,} items")
        return self.choose({}, size)

    def choose(self, scores: Mapping[str, float | None], count: int) -> list[str]:
        """The next `count` items after these scores, or all that are left."""
        spread, barred = self._spread(scores), np.zeros(len(self.items), bool)
        barred[[self._places[item] for item in scores]] = True
        return [self.items[at] for at in self.predictor.choose(spread, count, barred)]

    def estimate(self, scores: Mapping[str, float | None], batch: int | None = None) -> Estimate:
        """From each item's share, or None for an error. `batch` is the size of an adaptive eval's batches."""
        spread = self._spread(scores)
        if not (count := int(np.isfinite(spread).sum())):
            raise ValueError("no item has a score")
        (theta, se), score, score_se, unlike_se = self.predictor.predict(spread)
        accuracy = self.accuracy(min(count, _LONGEST_REHEARSAL), batch) if count < len(spread) else None
        reach = max(score_se * (accuracy.reach if accuracy else Z95), Z95 * unlike_se)
        least = float(np.nansum(spread)) / len(spread)
        low, high = max(score - reach, least), min(score + reach, least + 1 - count / len(spread))
        errors = [item for item, share in scores.items() if share is None]
        return Estimate(
            100 * score, 100 * low, 100 * high, theta, se, count, accuracy.runs if accuracy else 0, errors
        )

    def accuracy(self, size: int, batch: int | None = None) -> "Accuracy | None":
        """Cross-validated on the earlier runs, if there are enough. Without `batch`, for a fixed subset."""
        if self._earlier is None:
            return None
        from ogive.models.evals.rehearsal import cross_validate

        if (design := (size, min(batch or size, size))) not in self._accuracies:
            self._accuracies[design] = cross_validate(self._earlier, *design)
        return self._accuracies[design]

    def _spread(self, scores: Mapping[str, float | None]) -> Vector:
        if unknown := [item for item in scores if item not in self._places]:
            raise ValueError(f"these items are not in the benchmark: {listed(unknown)}")
        spread = np.full(len(self.items), np.nan)
        for item, share in scores.items():
            if share is not None and not 0 <= share <= 1:
                raise ValueError(f"the score of {item!r} is {share:g}, and must be from 0 to 1")
            spread[self._places[item]] = share
        return spread
