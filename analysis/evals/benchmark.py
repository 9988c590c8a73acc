"""What is known of a benchmark's items, and what follows for a run of only some of them."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from msgspec import Struct

from ogive.analysis.whole_tables import IS_LOWER_BETTER, SHARE, oriented
from ogive.formats.banks.reading import parse_bank, read_bank
from ogive.formats.text.source import StrPath
from ogive.models.bank import Bank
from ogive.models.dynamics.reruns import Vector
from ogive.models.evals.ability import Curves
from ogive.models.evals.clusters import Z95
from ogive.models.evals.prediction import Predictor
from ogive.schema.column_names import Overrides

from .results import RUN_FIELDS, Paths, Results, listed
from .runs import sample_ids
from .service import Service

if TYPE_CHECKING:
    from ogive.models.evals.rehearsal import Accuracy

MOST_CELLS = 50_000_000  # earlier runs × items
_LONGEST_REHEARSAL = 200  # items; a longer eval's interval is widened as much as such a one's


class Estimate(Struct):
    """A full score that was estimated from some of a benchmark's items.

    Attributes:
        score: The mean over all items, in points from 0 to 100.
        low: The lower end of its 95% interval.
        high: The upper end.
        theta: The ability, in standard deviations of the earlier runs.
        se: The ability's standard error.
        items: How many items were scored.
        checked_runs: How many earlier runs' errors checked the interval. With 0 it rests on the model alone.
        errors: The items that gave no score.

    >>> Benchmark.from_bank(Bank.of(["q1", "q2"], b=0.0)).estimate({"q1": 1, "q2": None}).errors
    ['q2']
    """

    score: float
    low: float
    high: float
    theta: float
    se: float
    items: int
    checked_runs: int
    errors: list[str]


class Benchmark:
    """A benchmark's items, and what earlier runs or a bank say of them. Make one with a `from_` method.

    Attributes:
        items: Their names. The full score is the mean over all of them.
        predictor: The fitted model of their scores.
        earlier: The earlier runs' shares, runs by items; None for a bank.
        sample_ids: For an item of an eval log, whose name is a hash, its task and the tool's own id.
        lower_is_better: The items on which lower is better. If that is all of them, scores are reported as
            they are given. Otherwise these count as 1 less their score.

    >>> bank = Bank.of([f"q{n}" for n in range(101)], a=3.0, b=np.linspace(-4, 4, 101))
    >>> benchmark = Benchmark.from_bank(bank)
    >>> chosen = benchmark.subset(20)
    >>> found = benchmark.estimate({item: int(item[1:]) < 70 for item in chosen})
    >>> found.items, found.low < 70 < found.high
    (20, True)
    """

    def __init__(self, items: Sequence[str], predictor: Predictor, earlier: Vector | None = None) -> None:
        self.items = list(items)
        self.predictor = predictor
        self.earlier = earlier
        self.sample_ids: dict[str, str] = {}
        self.lower_is_better: set[str] = set()
        self._places = {item: at for at, item in enumerate(items)}
        self._accuracies: dict[tuple[int, int], Accuracy | None] = {}

    @classmethod
    def from_bank(cls, bank: Bank | StrPath) -> "Benchmark":
        """From item parameters alone.

        Args:
            bank: A `Bank`, or its file.

        Returns:
            The benchmark.

        Raises:
            ValueError: The bank is empty, or an item has no difficulty.
        """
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
        """From the bank that a running service has learned.

        Args:
            client: A `Client` of the service.
            scale: Whose bank to take.

        Returns:
            The benchmark.

        Raises:
            ValueError: An item has no difficulty yet.
            ConnectionError: The service is out of reach.

        >>> from unittest.mock import Mock
        >>> client = Mock(export_bank=lambda scale: b"item,a,b\\nq1,1,0\\nq2,1,1")
        >>> Benchmark.from_service(client).items
        ['q1', 'q2']
        """
        return cls.from_bank(parse_bank(client.export_bank(scale)))

    @classmethod
    def from_results(
        cls, paths: Paths, overrides: Overrides | None = None, scale: str | None = None
    ) -> "Benchmark":
        """From earlier runs of the whole benchmark. Each subject, version and step is a run.

        Args:
            paths: Tables of responses, eval logs or folders of logs.
            overrides: As for `read_run`.
            scale: Which scale to take, if there are several.

        Returns:
            The benchmark.

        Raises:
            ValueError: A file cannot be read, or there are under 5 runs or over 50 million runs × items.

        >>> from pathlib import Path
        >>> rows = [f"m{run},q{item},{int(run > item)}" for run in range(6) for item in range(3)]
        >>> _ = Path("runs.csv").write_text("\\n".join(["subject,item,score", *rows]))
        >>> Benchmark.from_results("runs.csv").items
        ['q0', 'q1', 'q2']
        """
        results = Results.read(paths, overrides).where(scale=scale)
        if len(scales := results.rows["scale"].unique(maintain_order=True)) > 1:
            raise ValueError(f"{results.place} holds the scales {listed(scales)}: choose one with --scale")
        scored = oriented(results.rows).filter(pl.col("error").is_null(), pl.col("item").is_not_null())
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
        benchmark = cls.from_scores(items, table)
        benchmark.sample_ids = sample_ids(results.logs)
        benchmark.lower_is_better = set(results.rows.filter(IS_LOWER_BETTER)["item"].unique())
        return benchmark

    @classmethod
    def from_scores(cls, items: Sequence[str], scores: Vector) -> "Benchmark":
        """From earlier runs in an array.

        Args:
            items: A name for each column.
            scores: Shares from 0 to 1, runs by items, with NaN where an item was not run.

        Returns:
            The benchmark.

        Raises:
            ValueError: The shape or a score is wrong, or there are under 5 runs.

        >>> Benchmark.from_scores(["q1", "q2", "q3"], np.tri(6, 3, -1)).items
        ['q1', 'q2', 'q3']
        """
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
        """Picks the best items to give every subject alike.

        Args:
            size: How many.

        Returns:
            Their names, the most useful first.

        Raises:
            ValueError: The benchmark has fewer items.
        """
        if not 1 <= size <= len(self.items):
            raise ValueError(f"the size is {size:,}, and must be from 1 to the {len(self.items):,} items")
        return self.choose({}, size)

    def choose(self, scores: Mapping[str, float | None], count: int) -> list[str]:
        """Picks the items that are most useful next.

        Args:
            scores: The shares so far by item, with None for an error.
            count: How many to pick.

        Returns:
            So many items that are not in `scores`, or all that are left.

        Raises:
            ValueError: An item is unknown, or a score is outside 0 to 1.
        """
        spread, barred = self._spread(scores), np.zeros(len(self.items), bool)
        barred[[self._places[item] for item in scores]] = True
        return [self.items[at] for at in self.predictor.choose(spread, count, barred)]

    def estimate(self, scores: Mapping[str, float | None], batch: int | None = None) -> Estimate:
        """Estimates the full score from a run of some items.

        Args:
            scores: Each item's share, or None for an error.
            batch: How many items an adaptive eval chose at a time. Leave it out for a fixed subset.

        Returns:
            The score with its interval, and the ability.

        Raises:
            ValueError: No item has a score, an item is unknown, or a score is outside 0 to 1.
        """
        spread = self._spread(scores)
        if not (count := int(np.isfinite(spread).sum())):
            raise ValueError("no item has a score")
        (theta, se), score, score_se, unlike_se = self.predictor.predict(spread)
        accuracy = self.accuracy(min(count, _LONGEST_REHEARSAL), batch) if count < len(spread) else None
        reach = max(score_se * (accuracy.reach if accuracy else Z95), Z95 * unlike_se)
        least = float(np.nansum(spread)) / len(spread)
        low, high = max(score - reach, least), min(score + reach, least + 1 - count / len(spread))
        if self.lower_is_better.issuperset(self.items):
            score = 1 - score
            low, high = 1 - high, 1 - low
        errors = [item for item, share in scores.items() if share is None]
        return Estimate(
            100 * score, 100 * low, 100 * high, theta, se, count, accuracy.runs if accuracy else 0, errors
        )

    def accuracy(self, size: int, batch: int | None = None) -> "Accuracy | None":
        """Measures the errors of such an eval on earlier runs that were held out.

        Args:
            size: How many items it has.
            batch: As for `estimate`.

        Returns:
            The mean `error` beside that of random items, as shares; None with under 5 complete runs.
        """
        if self.earlier is None:
            return None
        from ogive.models.evals.rehearsal import cross_validate

        if (design := (size, min(batch or size, size))) not in self._accuracies:
            self._accuracies[design] = cross_validate(self.earlier, *design)
        return self._accuracies[design]

    def _spread(self, scores: Mapping[str, float | None]) -> Vector:
        if unknown := [item for item in scores if item not in self._places]:
            raise ValueError(f"these items are not in the benchmark: {listed(unknown)}")
        spread = np.full(len(self.items), np.nan)
        for item, share in scores.items():
            if share is not None and not 0 <= share <= 1:
                raise ValueError(f"the score of {item!r} is {share:g}, and must be from 0 to 1")
            if share is not None:
                spread[self._places[item]] = 1 - share if item in self.lower_is_better else share
        return spread
