"""`ogive leaderboard`: ranks subjects from pairwise comparisons."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .reading import read_one_scale
from .terminal import (
    REPORT,
    Config,
    LowerIsBetter,
    MaxScore,
    MaybeOutFolder,
    MinScore,
    OneScale,
    check_folder,
    err,
    format_option,
    out,
    overrides_of,
    progress_bar,
    reporting_bad_input,
    tell_written,
)

if TYPE_CHECKING:
    from ogive.analysis.leaderboard import Leaderboard

_TABLES = ("leaderboard.csv", "biases.csv", "trajectories.csv")
_JUDGES_SHOWN = 5  # of each kind of bias


def leaderboard(
    files: Annotated[
        list[Path],
        typer.Argument(help="Rows of `subject`, `opponent` and `score` in CSV, TSV, JSON or Parquet."),
    ],
    over_time: Annotated[
        bool, typer.Option("--over-time", help="Let abilities change, and rank by the latest.")
    ] = False,
    folder: MaybeOutFolder = None,
    output: Annotated[Literal["text", "json", "csv"], format_option] = "text",
    prior: Annotated[bool, typer.Option(help="A weak prior, which keeps the unbeaten finite.")] = True,
    biases: Annotated[bool, typer.Option(help="Measure and remove position and length bias.")] = True,
    lower_is_better: LowerIsBetter = None,
    scale: OneScale = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """Rank subjects from pairwise comparisons, with intervals on abilities and ranks.

    A score is 1 for a win, 0.5 for a tie, 0 for a loss, or a probability.
    """
    import msgspec

    from ogive.analysis.leaderboard import leaderboard as rank
    from ogive.formats.text.writing import write_csv

    with reporting_bad_input():
        check_folder(folder, _TABLES, [*files])
        reading = overrides_of(config, min_score=min_score, max_score=max_score)
        with progress_bar() as bar:
            bar.add_task("Ranking", total=None)
            table, _ = read_one_scale(files, reading, config, scale, lower_is_better=lower_is_better)
            board = rank(table, over_time=over_time, prior=prior, biases=biases)
    if output == "json":
        typer.echo(msgspec.json.format(msgspec.json.encode(board.as_dict())))
    elif output == "csv":
        write_csv(board.standings, text := io.BytesIO(), decimals=6)
        typer.echo(text.getvalue(), nl=False)
    else:
        _print_standings(board)
        _print_biases(board)
    for note in board.notes:
        (out if output == "text" else err).print(f"note: {note}")
    if folder:
        with reporting_bad_input():
            _write(board, folder, files)


def _write(board: "Leaderboard", folder: Path, sources: list[Path]) -> None:
    from ogive.formats.text.writing import write_csv
    from ogive.reports.pages.leaderboard import write_leaderboard

    folder.mkdir(parents=True, exist_ok=True)
    found = zip(_TABLES, (board.standings, board.biases, board.trajectories), strict=True)
    tables = {name: table for name, table in found if table is not None}
    for name, table in tables.items():
        write_csv(table, folder / name, decimals=6)
    write_leaderboard(folder / REPORT, board, ", ".join(path.name for path in sources))
    tell_written(folder, tables)


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _print_standings(board: "Leaderboard") -> None:
    latest = "" if board.trajectories is None else "latest "
    out.print(
        f"subjects: {len(board.standings):,}; comparisons: {board.comparisons:,}; {latest}ability in logits"
    )
    groups = board.standings.partition_by("group")
    for number, group in enumerate(groups, 1):
        out.print(f"\ngroup {number}, not comparable with any other group" if len(groups) > 1 else "")
        lines = [f"{'rank':>4}  {'95% ranks':<11} {'ability':>7}  {'95% interval':<16} {'games':>9}  subject"]
        lines += [
            f"{row['rank']:>4}  {'{best_rank} to {worst_rank}'.format(**row):<11} {row['ability']:>z7.2f}"
            f"  {row['low']:>z6.2f} to {row['high']:>z6.2f} {row['games']:>9,}  {_printable(row['subject'])}"
            for row in group.iter_rows(named=True)
        ]
        out.print("\n".join(lines))


def _print_biases(board: "Leaderboard") -> None:
    from ogive.analysis.leaderboard import BIAS_MEANINGS

    for (kind,), rows in board.biases.group_by("kind", maintain_order=True):
        out.print(f"\n{BIAS_MEANINGS[kind]}")
        shown = rows.head(_JUDGES_SHOWN + rows["judge"].null_count())
        for row in shown.iter_rows(named=True):
            judge = "mean over judges" if row["judge"] is None else _printable(row["judge"])
            out.print(f"  {row['value']:+z6.2f}  {row['low']:+z6.2f} to {row['high']:+z6.2f}  {judge}")
        if len(rows) > len(shown):
            out.print(f"  {len(rows) - len(shown):,} more with --format json or --out")
    if board.notes:
        out.print()
