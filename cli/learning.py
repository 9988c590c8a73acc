"""`ogive learning`: tells what practice taught from what changed between sessions."""

from pathlib import Path
from typing import Annotated

import typer

from .terminal import BankFile, Files, check_targets, err, out, progress_bar, reporting_bad_input

OneScale = Annotated[str | None, typer.Option(help="The scale to use, if the files hold several.")]


def learning(
    files: Files,
    folder: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Also write tables and a report here.")
    ] = None,
    bank: BankFile = None,
    scale: OneScale = None,
    gap: Annotated[float, typer.Option("--session-gap-minutes", help="The gap that starts a session.")] = 60,
) -> None:
    """Tell learning within sessions from drift between them, and say whether practice caused a gain."""
    from ..streams.files import read_bank, write_csv
    from ..streams.learning import learning as analyse
    from .report.learning import write_learning

    with reporting_bad_input():
        if folder and folder.is_file():
            raise ValueError(f"{folder} is a file; --out names a folder")
        with progress_bar() as bar:
            bar.add_task("Fitting", total=None)
            result = analyse(files, read_bank(bank) if bank else None, scale=scale, session_gap_minutes=gap)
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            targets = {folder / f"{name}.csv": table for name, table in result.tables.items()}
            check_targets([*targets], [*files, bank])
            for path, table in targets.items():
                write_csv(table, path, decimals=9)
            write_learning(folder / "report.html", result, ", ".join(path.name for path in files))
    out.print("\n".join(result.findings), end="\n\n")
    for name, value, low, high, meaning in result.tables["effects"].iter_rows():
        figure = f"{value:>z8.4f}  {low:>z8.4f} to {high:>z8.4f}" if value == value else "not measurable"
        out.print(f"{name:<15}{figure:>30}  {meaning}")
    out.print("\nrule       log evidence  probability")
    for rule, evidence, probability in result.tables["rules"].iter_rows():
        out.print(f"{rule:<9}{evidence:>14.1f}{probability:>13.3f}")
    for note in result.notes:
        out.print(f"note: {note}")
    if folder:
        err.print(f"wrote {folder / 'report.html'} and {', '.join(path.name for path in targets)}")
