"""Allows for a change of judge between two runs."""

import numpy as np
import polars as pl

from ogive.models.dynamics.reruns import Vector
from ogive.models.evals.gate import Evidence, interval
from ogive.models.evals.severity import Grades, Leniencies, net_of

from .judge_summary import Judges
from .runs import Run

_TO_REGRADE = 100


def _keyed(grades: pl.DataFrame, run: pl.Expr) -> pl.DataFrame:
    """An output with an id is the same in every run. One without is a sample of its own run."""
    key = pl.struct("item", "output", "sample", run=pl.when(pl.col("output").is_null()).then(run)).hash()
    return grades.with_columns(output=key, name=pl.coalesce("output", "item"))


def _weighted(own: pl.DataFrame, other: pl.DataFrame, side: str) -> pl.DataFrame:
    """A run's grades with their weights. One of the other run's outputs, graded again here, has none."""
    sole = other.filter(pl.col("output").n_unique().over("item") == 1)["output"]
    is_regrade = pl.col("output").is_in(sole.implode()) & (pl.col("output").n_unique().over("item") > 1)
    share = (~is_regrade).cast(pl.Float64) / pl.len().over("output")
    own = own.with_columns(share.alias(side))
    return own.with_columns(pl.col(side) / pl.col(side).sum().over("item"))


class Judging:
    """Two runs' grades, numbered by the rows of `items`, with higher as better."""

    def __init__(
        self, old: Run, new: Run, items: pl.Series, clusters: Vector | None, lower_is_better: bool
    ) -> None:
        before, after = _keyed(old.grades, pl.lit("old")), _keyed(new.grades, pl.lit("new"))
        others = _keyed(new.other_grades, pl.col("run"))
        self._before = _weighted(before, after, "old")
        self._after = _weighted(after, before, "new")
        self._table = table = (
            pl.concat([self._before, self._after, others], how="diagonal")
            .group_by("item", "output", "judge", maintain_order=True)
            .agg(pl.col("score").mean(), pl.col("old", "new").sum())
        )
        every_item = pl.concat([items, table["item"]]).unique(maintain_order=True)
        self._items, self._sign = len(every_item), -1 if lower_is_better else 1
        self._clusters = clusters
        if clusters is not None:  # items that only third runs have are clusters of their own
            self._clusters = np.append(clusters, np.arange(len(items), len(every_item)))
        output, judge = (
            table[name].rank("dense").cast(pl.Int64).to_numpy() - 1 for name in ("output", "judge")
        )
        self._grades = Grades(
            table["item"].replace_strict(every_item, np.arange(len(every_item))).to_numpy(),
            output,
            judge,
            self._sign * table["score"].to_numpy(),
            table["old"].to_numpy(),
            table["new"].to_numpy(),
        )
        self._overall = Leniencies(self._grades, np.ones(len(table), bool))
        common = after.join(before, "item", how="semi")["output"]
        self.has_same_outputs = len(common) > 0 and bool(common.is_in(before["output"].implode()).all())

    def with_own_scores(self, table: pl.DataFrame) -> pl.DataFrame:
        """Items' scores without the outputs that a run holds only to link its judge to the other's."""
        for column, grades, side in ("score", self._before, "old"), ("score_new", self._after, "new"):
            scores = grades.group_by("item").agg((pl.col("score") * pl.col(side)).sum().alias(column))
            table = table.update(scores, on="item")
        return table

    def net(self, raw: Evidence, scores: Vector, rows: Vector, is_paired: bool) -> Evidence:
        """A judge may be harsher on one skill than on another, so a part uses its own links if it can."""
        masks = self._masks(scores, rows, is_paired)
        old, new = self._grades.shares(*masks)
        if np.abs(new - old).max() < 1e-9:
            return raw
        shift = self._overall.shift(*masks)
        if len(rows) < scores.shape[1]:
            own = Leniencies(self._grades, np.isin(self._grades.item, rows)).shift(*masks)
            shift = (
                own if own.is_known else shift._replace(extra_variance=shift.extra_variance + shift.size**2)
            )
        moves = np.full(self._items, np.nan)
        moves[rows] = scores[1, rows] - scores[0, rows]
        return net_of(shift, raw, moves if is_paired else None, self._clusters)

    def summary(self, scores: Vector, is_paired: bool) -> Judges:
        shift = self._overall.shift(*self._masks(scores, np.arange(scores.shape[1]), is_paired))
        old, new = (
            self._table.filter(pl.col(side) > 0)["judge"].unique().sort().to_list() for side in ("old", "new")
        )
        if shift.is_known:
            share = self._sign * shift.size
            size, low, high = (round(100 * each, 6) for each in (share, *interval(share, shift.se)))
            return Judges(old, new, self._overall.links, size, low, high, [])
        by_new_judges = self._table.filter(pl.col("judge").is_in(new))["output"]
        names = self._before.filter(~pl.col("output").is_in(by_new_judges.implode()))["name"]
        names = (names if len(names) else self._before["name"]).unique(maintain_order=True)
        # Even steps could fall on one skill every time, where skills take turns.
        spread = np.sort(np.random.default_rng(0).permutation(len(names))[:_TO_REGRADE])
        return Judges(old, new, self._overall.links, None, None, None, names.gather(spread).to_list())

    def _masks(self, scores: Vector, rows: Vector, is_paired: bool) -> Vector:
        masks, scored = np.zeros((2, self._items), bool), ~np.isnan(scores[:, rows])
        masks[:, rows] = scored.all(axis=0) if is_paired else scored
        return masks
