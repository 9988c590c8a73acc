"""leaderboard.html: the standings, the judges' biases and the leaders' trajectories."""

from pathlib import Path

import polars as pl
from markupsafe import Markup

from ogive.analysis.leaderboard import BIAS_MEANINGS, Leaderboard
from ogive.models.likelihood import Z95
from ogive.reports.plotting.plots import trajectory_plot, with_bars

from .page import write_page

_ROWS_SHOWN = 200
_JUDGES_SHOWN = 10
_DRAWN = 18


def write_leaderboard(path: Path, board: Leaderboard, source: str) -> None:
    # Every group's leaders come before any group's tail.
    by_rank = board.standings.sort("rank", "group")
    shown = by_rank.head(_ROWS_SHOWN).with_columns(mean="ability").sort("group", "rank", "subject")
    write_page(
        path,
        "leaderboard.html",
        title=f"Leaderboard of {source}",
        board=board,
        hidden=len(by_rank) - len(shown),
        groups=[with_bars(group).to_dicts() for group in shown.partition_by("group")],
        biases=[
            (BIAS_MEANINGS[kind], rows.head(_JUDGES_SHOWN).to_dicts(), max(len(rows) - _JUDGES_SHOWN, 0))
            for (kind,), rows in board.biases.group_by("kind", maintain_order=True)
        ],
        plots=[] if board.trajectories is None else _plots(board.trajectories, by_rank.head(_DRAWN)),
    )


def _plots(trajectories: pl.DataFrame, leaders: pl.DataFrame) -> list[tuple[str, int, Markup]]:
    """The plots of one group share their scale."""
    plots = []
    for (group,), members in leaders.sort("group", "rank").group_by("group", maintain_order=True):
        points = trajectories.filter(pl.col("name").is_in(members["subject"].to_list()))
        mean = pl.col("mean")
        half_width = Z95 * pl.col("sd")
        limits = points.select(low=(mean - half_width).min(), high=(mean + half_width).max()).row(0)
        for name in members["subject"]:
            own = points.filter(name=name)
            columns = (own[column].to_numpy() for column in ("time", "mean", "sd"))
            plots.append((name, group, trajectory_plot(*columns, axis=own["axis"][0], limits=limits)))
    return plots
