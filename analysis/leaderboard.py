"""From a table of pairwise comparisons to a leaderboard."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from ogive.formats.tables.frames import Table
from ogive.models.compiled import Array
from ogive.models.coupled.ranks import rank_intervals
from ogive.models.likelihood import Z95
from ogive.models.pairs import Games, Ratings, Standings, UnboundedError, fit_ratings, fit_standings

from .whole_tables import (
    POINTS,
    SHARE,
    as_clock,
    numbered_by_name,
    on_one_scale,
    some_of,
    typed,
    with_defaults,
    without_faults,
)

MAX_SUBJECTS = 5_000
MAX_JUDGES = 200  # with biases of their own: the fit takes the cube of their number
OTHER_JUDGES = "(other judges)"

Axis = Literal["time", "step", "order"]

BIAS_MEANINGS = {
    "position": "position bias: logits gained by being listed first",
    "leniency": "leniency: logits gained by the subject, beyond what the mean judge gives",
    "length": "length bias: logits gained by being twice as long",
}
_OBSTACLES = {
    "sorted_by_outcome": "position bias cannot be measured: the winner is always on the same side",
    "fixed_sides": "position bias cannot be told from ability, because subjects keep their side, as against a"
    " fixed baseline; swap the order in some rows",
    "fixed_lengths": "length bias cannot be told from ability, because no subject's length varies enough",
}
_ONE_SIDED_GRADES = 30  # fewer may all go one way by chance


@dataclass(frozen=True)
class Leaderboard:
    """What `leaderboard` found. Abilities and biases are in logits, and `low` to `high` is a 95% interval.

    Attributes:
        scale: The scale's name.
        comparisons: How many rows were used.
        standings: `group`, `rank`, `best_rank`, `worst_rank`, `subject`, `ability`, `se`, `low`, `high` and
            `games`.
        biases: `kind`, `judge` (null for the mean over judges), `grades`, `value`, `se`, `low` and `high`.
        notes: What was left out, and what could not be measured.
        trajectories: With `over_time`: `scale`, `role`, `name`, `time`, `mean`, `sd` and `axis`.

    >>> import polars as pl
    >>> from ogive.streams.leaderboard import leaderboard
    >>> board = leaderboard(pl.DataFrame({"subject": ["a"], "opponent": ["b"], "score": [0]}))
    >>> board.as_dict()["standings"][0]["subject"]
    'b'
    """

    scale: str
    comparisons: int
    standings: pl.DataFrame
    biases: pl.DataFrame
    notes: list[str]
    trajectories: pl.DataFrame | None = None

    def as_dict(self) -> dict[str, Any]:
        """Gives the leaderboard in a form that is ready for JSON.

        Returns:
            All attributes but the trajectories, with each table as a list of rows.
        """
        tables = {"standings": self.standings.to_dicts(), "biases": self.biases.to_dicts()}
        return {"scale": self.scale, "comparisons": self.comparisons, **tables, "notes": self.notes}


def leaderboard(
    table: Table,
    *,
    over_time: bool = False,
    prior: bool = True,
    biases: bool = True,
    scale: str | None = None,
) -> Leaderboard:
    """Ranks subjects from pairwise comparisons, by the Bradley-Terry model.

    Args:
        table: Rows with `subject`, `opponent` and `score`, and any further columns that `read_table` gives.
        over_time: Whether abilities may change along `step` or `time`. Ranks are then the latest.
        prior: False gives maximum likelihood, in place of a weak prior on the abilities.
        biases: Whether to measure the judges' position and length biases, and remove them.
        scale: Which scale to rank, if the table has several.

    Returns:
        The standings with intervals for abilities and ranks, and the biases.

    Raises:
        ValueError: A column is missing, a score is out of range, or there are too many subjects or judges.
            Also if `prior` is false, and either `over_time` is true or some subjects are unbeaten.

    >>> import polars as pl
    >>> from ogive.streams.leaderboard import leaderboard
    >>> table = pl.DataFrame({"subject": ["a", "a", "b"], "opponent": ["b", "c", "c"], "score": [1, 1, 1]})
    >>> leaderboard(table).standings.select("subject", "rank", "best_rank", "worst_rank").rows()
    [('a', 1, 1, 3), ('b', 2, 1, 3), ('c', 3, 1, 3)]
    """
    if over_time and not prior:
        raise ValueError("ratings over time need their prior, which is learned from the data")
    notes: list[str] = []
    table = typed(table)
    names_scale, table = scale is not None or "scale" in table, with_defaults(table)
    table = _usable(on_one_scale(table, scale) if names_scale else table, notes)
    scale = str(table["scale"][0])
    names, (first, second) = numbered_by_name(table["subject"], table["opponent"])
    judges, judge = _judges(table, notes) if biases else (pl.Series(dtype=pl.String), None)
    if len(names) > MAX_SUBJECTS:
        raise ValueError(f"there are {len(names):,} subjects, and a leaderboard can have {MAX_SUBJECTS:,}")
    score, count = _scores(table)
    games = Games(
        parties=len(names),
        first=first,
        second=second,
        score=score,
        count=count,
        spread=None if count is None else np.where(count > 1, score * (1 - score), 0),
        link=_links(table, first, second, notes),
        judge=judge,
        doublings=_doublings(table, notes) if biases else None,
        cluster=_clusters(table, notes),
    )
    try:
        fit = fit_standings(games, prior=prior)
    except UnboundedError as error:
        unbeaten = some_of(names.gather(error.parties).to_list())
        raise ValueError(
            f"{unbeaten} never dropped a point to the rest, so only the prior keeps them finite"
        ) from None
    notes += [_OBSTACLES[obstacle] for obstacle in fit.obstacles] + _one_sided(games, fit, judges)
    if groups := fit.group.max():
        notes.append(f"{groups + 1:,} groups never met and are not comparable; each is ranked on its own")
    ability, covariance, converged, trajectories = fit.ability, fit.covariance, fit.converged, None
    if over_time:
        axis, time = _clock(table, notes)
        ratings = fit_ratings(games, time, fit)
        ability, covariance, converged = ratings.latest, ratings.covariance, converged and ratings.converged
        covariance = covariance * np.outer(fit.widening, fit.widening)
        ratings = replace(ratings, sd=ratings.sd * fit.widening[ratings.party])
        trajectories = _trajectories(ratings, names, scale, axis)
    if not converged:
        notes.append("the fit did not converge, so its figures are approximate")
    standings = _standings(names, ability, covariance, fit)
    return Leaderboard(scale, len(table), standings, _biases(games, fit, judges), notes, trajectories)


def _has(table: pl.DataFrame, column: str) -> bool:
    return column in table and table[column].count() > 0


def _usable(table: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    for column in ("subject", "opponent", "score"):
        if not _has(table, column):
            raise ValueError(f"no row has `{column}`; a leaderboard needs `subject`, `opponent` and `score`")
    if table["subject"].has_nulls():
        raise ValueError(f"row {table['subject'].is_null().arg_true()[0] + 1:,} has no `subject`")
    table = table.cast({"subject": pl.String, "opponent": pl.String, "score": pl.Float64})
    sides = pl.col("subject"), pl.col("opponent")
    game = pl.struct("id", first=pl.min_horizontal(sides), second=pl.max_horizontal(sides))
    faults = {
        "the other side of a game with the same `id`": pl.col("id").is_not_null() & ~game.is_first_distinct(),
        "no `opponent`": pl.col("opponent").is_null(),
        "a subject that is its own opponent": pl.col("opponent") == pl.col("subject"),
    }
    table = without_faults(table, faults, notes)
    if table.is_empty():
        raise ValueError("; ".join(["no comparison can be used", *notes]))
    return table


def _scores(table: pl.DataFrame) -> tuple[Array, Array | None]:
    """Scores from 0 to 1, and the games in each row if some rows are counts."""
    share = table.select(SHARE).to_series().to_numpy()
    if not 0 <= share.min() <= share.max() <= 1:
        row = int(np.argmin((share >= 0) & (share <= 1)))
        pair = f"{table['subject'][row]!r} against {table['opponent'][row]!r}"
        score = table["score"].to_numpy()[row]
        raise ValueError(f"the score {score:g} of {pair} is not from `min_score` to `max_score`")
    if not _has(table, "score_type"):
        return share, None
    games = pl.when(pl.col("score_type") == "count").then(POINTS).otherwise(1.0)
    return share, table.select(games.cast(pl.Float64)).to_series().to_numpy()


def _judges(table: pl.DataFrame, notes: list[str]) -> tuple[pl.Series, Array | None]:
    """Each version of a judge has biases of its own. In a crowd, all but the busiest share theirs."""
    if not _has(table, "judge"):
        return pl.Series(dtype=pl.String), None
    label = table["judge"].cast(pl.String)
    if "judge_version" in table:
        label += (" (" + table["judge_version"].cast(pl.String) + ")").fill_null("")
    grades = label.drop_nulls().alias("judge").value_counts().sort("count", "judge", descending=[True, False])
    if len(others := grades["judge"][MAX_JUDGES:]):
        label = label.replace(others, OTHER_JUDGES)
        notes.append(f"of {len(grades):,} judges, the {len(others):,} with fewest grades share their biases")
    names, (judge,) = numbered_by_name(label)
    return names, judge


def _links(table: pl.DataFrame, first: Array, second: Array, notes: list[str]) -> Array | None:
    """A number that is equal for the grades of one output, in whichever order the pair was shown."""
    link = row = pl.col("_row")
    if _has(table, "judge") and _has(table, "item"):
        sides = {"subject": np.minimum(first, second), "opponent": np.maximum(first, second)}
        table = table.with_columns(**sides)
        key = [*sides, "item", *(name for name in ("version", "step") if name in table)]
        is_graded = pl.col("judge").is_not_null() & pl.col("item").is_not_null()
        if "output" in table:
            is_graded &= pl.col("output").is_null()
        link = pl.when(is_graded).then(row.first().over(is_graded.alias("is_graded"), *key)).otherwise(row)
    if _has(table, "output"):
        link = pl.when(pl.col("output").is_not_null()).then(row.first().over("output")).otherwise(link)
    if link is row:
        return None
    links = table.with_row_index("_row").select(link).to_series()
    if (outputs := links.n_unique()) == len(table):
        return None
    notes.append(f"{len(table):,} grades are of {outputs:,} outputs, and each output counts as one game")
    return links.to_numpy()


def _clusters(table: pl.DataFrame, notes: list[str]) -> Array | None:
    """A number that is equal for the games of one `cluster`, or else of one prompt or `session`."""
    labels = [
        f"{name}:" + pl.col(name).cast(pl.String)
        for name in ("cluster", "item", "session")
        if name in table and 1 < table[name].drop_nulls().n_unique() < table[name].count()
    ]
    if not labels:
        return None
    row = pl.col("_row")
    cluster = pl.when(pl.col("_label").is_null()).then(row).otherwise(row.first().over("_label"))
    numbered = table.select(_label=pl.coalesce(labels)).with_row_index("_row")
    clusters = numbered.select(cluster.rank("dense") - 1).to_series()
    notes.append(
        f"the games fall in {clusters.n_unique():,} prompts or clusters, and the intervals allow for that"
    )
    return clusters.to_numpy()


def _doublings(table: pl.DataFrame, notes: list[str]) -> Array | None:
    missing = [name for name in ("length", "opponent_length") if not _has(table, name)]
    if len(missing) == 1:
        notes.append(f"length bias is not measured: no row has `{missing[0]}`")
    if missing:
        return None
    own, other = (table[name].cast(pl.Float64).clip(1) for name in ("length", "opponent_length"))
    doublings = (own / other).log(2).fill_nan(None)
    if doublings.has_nulls():
        notes.append(f"rows that lack a length, and are not corrected for it: {doublings.null_count():,}")
    return doublings.fill_null(0).to_numpy()


def _clock(table: pl.DataFrame, notes: list[str]) -> tuple[Axis, Array]:
    axes: list[Axis] = [axis for axis in ("step", "time") if _has(table, axis)]
    for axis in axes:
        if (time := as_clock(table[axis])).is_finite().sum() == len(table):
            return axis, time.to_numpy()
    if axes:
        lacking = len(table) - as_clock(table[axes[0]]).is_finite().sum()
        raise ValueError(
            f"{lacking:,} of {len(table):,} rows have no `{axes[0]}`; give it for all or for none"
        )
    notes.append("no row has `time` or `step`, so the order of the rows stands for time")
    return "order", np.arange(1.0, len(table) + 1)


def _one_sided(games: Games, fit: Standings, judges: pl.Series) -> list[str]:
    if games.judge is None or not any(bias.kind == "position" for bias in fit.biases):
        return []
    wins, losses = (
        np.bincount(games.judge + 1, won, len(judges) + 1)[1:]
        for won in (games.score > 0.5, games.score < 0.5)
    )
    names = judges.filter((np.minimum(wins, losses) == 0) & (wins + losses >= _ONE_SIDED_GRADES)).to_list()
    remark = (
        "always chose one side, which is taken as bias; if such rows list the winner first, use --no-biases"
    )
    return [f"{some_of(names)} {remark}"] if names else []


def _with_interval(name: str, value: Array, se: Array) -> dict[str, Array]:
    return {name: value, "se": se, "low": value - Z95 * se, "high": value + Z95 * se}


def _standings(names: pl.Series, ability: Array, covariance: Array, fit: Standings) -> pl.DataFrame:
    ability = ability.round(9) + 0.0  # so that equal records share a rank
    rank, best, worst = rank_intervals(ability, covariance, fit.group)
    ranks = {"group": fit.group + 1, "rank": rank, "best_rank": best, "worst_rank": worst}
    estimates = _with_interval("ability", ability, np.sqrt(np.diag(covariance)))
    table = pl.DataFrame({**ranks, "subject": names, **estimates, "games": fit.games.round().astype(int)})
    return table[np.lexsort((rank, fit.group))]  # the names are in order already


def _biases(games: Games, fit: Standings, judges: pl.Series) -> pl.DataFrame:
    grades = [] if games.judge is None else np.bincount(games.judge + 1)[1:].tolist()
    rows = [
        (kind, None, len(games.score)) if judge is None else (kind, judges[judge], grades[judge])
        for kind, judge, _, _ in fit.biases
    ]
    value, se = np.reshape([bias[2:] for bias in fit.biases], (-1, 2)).T
    whose = pl.DataFrame(rows, {"kind": pl.String, "judge": pl.String, "grades": pl.Int64}, orient="row")
    table = whose.hstack(pl.DataFrame(_with_interval("value", value, se)))
    return table.sort("kind", "grades", "judge", descending=[True, True, False]) if rows else table


def _trajectories(ratings: Ratings, names: pl.Series, scale: str, axis: Axis) -> pl.DataFrame:
    points = {
        "name": names.gather(ratings.party),
        "time": ratings.time,
        "mean": ratings.mean,
        "sd": ratings.sd,
    }
    return pl.DataFrame(points).select(
        pl.lit(scale).alias("scale"), pl.lit("subject").alias("role"), pl.all(), axis=pl.lit(axis)
    )
