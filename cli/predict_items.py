"""`ogive predict-items`: gives new items a prior, from their features or their text."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .terminal import check_targets, out, progress_bar, reporting_bad_input, telling_runs

if TYPE_CHECKING:
    from ..streams.explanatory import PredictedBank


def predict_items(
    items: Annotated[
        Path, typer.Argument(help="A table of items, with features or `text`. The new ones have no `b`.")
    ],
    bank_file: Annotated[Path, typer.Option("--out", metavar="BANK.csv", help="Where to write the bank.")],
    files: Annotated[
        list[Path] | None, typer.Argument(help="Responses, to calibrate the items that they answer first.")
    ] = None,
    text: Annotated[
        bool, typer.Option(help="Use the column `text`, with a model that is downloaded once.")
    ] = True,
    text_model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            envvar="OGIVE_TEXT_MODEL",
            help="A hub name or a folder, in place of all-MiniLM-L6-v2.",
        ),
    ] = None,
    hold_out: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Hold out items that share this column's value together."),
    ] = None,
    scale: Annotated[
        str | None, typer.Option(help="The scale to use, if the responses hold several.")
    ] = None,
) -> None:
    """Predict the difficulty and slope of items that nobody has answered.

    The bank gives them standard deviations, so the service starts from the predictions and goes on learning.
    """
    from ..streams import explanatory
    from ..streams.files import read_bank, read_table

    with reporting_bad_input(), progress_bar() as bar:
        check_targets([bank_file], [items, *(files or [])])
        if scale is not None and not files:
            raise ValueError("--scale needs files of responses")
        bar.add_task("Predicting", total=None)
        result = explanatory.predict_items(
            read_bank(items),
            read_table(files, on_run=telling_runs()) if files else None,
            text_model=(text_model or explanatory.DEFAULT_TEXT_MODEL) if text else None,
            hold_out=hold_out,
            scale=scale,
        )
        result.write(bank_file)
    _report(result)
    out.print(f"wrote {bank_file}")


def _report(result: "PredictedBank") -> None:
    from math import isnan

    from rich.table import Table

    new, known = len(result.difficulty.mean), result.difficulty.held_out.items
    out.print(f"{new:,} new items predicted from {known:,} calibrated ones")
    for note in result.notes:
        out.print(note)
    headings = "held out", "correlation", "error", "without features", "in 90% interval"
    table = Table(*headings, box=None, pad_edge=False)
    for name, prediction in ("difficulty", result.difficulty), ("slope", result.slope):
        used, check = ", ".join(prediction.features), prediction.held_out
        out.print(
            f"{name}: from {used}"
            if used
            else f"{name}: no feature helps, so new items get the others' mean and spread"
        )
        correlation = "-" if isnan(check.correlation) else f"{check.correlation:.2f}"
        table.add_row(
            name, correlation, f"{check.error:.2f}", f"{check.plain_error:.2f}", f"{check.coverage:.0%}"
        )
    out.print()
    out.print(table)
    out.print()
