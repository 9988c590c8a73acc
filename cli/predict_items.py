"""`ogive predict-items`: gives new items a prior, from their features or their text."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .reading import read_one_scale
from .terminal import (
    Config,
    MaxScore,
    Metric,
    MinScore,
    OneScale,
    OutBank,
    check_targets,
    err,
    out,
    overrides_of,
    progress_bar,
    reporting_bad_input,
)

if TYPE_CHECKING:
    from ogive.engine.cold_start.prediction import PredictedBank


def predict_items(
    items: Annotated[
        Path, typer.Argument(help="A table of items, with features or `text`. The new ones have no `b`.")
    ],
    bank_file: OutBank,
    files: Annotated[
        list[Path] | None, typer.Argument(help="Responses, to calibrate the items that they answer first.")
    ] = None,
    text: Annotated[
        bool, typer.Option(help="Use the column `text`, with a model that is downloaded once.")
    ] = True,
    text_model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A hub name or a folder.", show_default="all-MiniLM-L6-v2"),
    ] = None,
    hold_out: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Hold out items that share this column's value together."),
    ] = None,
    scale: OneScale = None,
    metric: Metric = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """Predict the difficulty and slope of items that nobody has answered.

    The bank gives them standard deviations, so the service starts from the predictions and goes on learning.
    """
    from ogive.engine.cold_start.text import DEFAULT_TEXT_MODEL
    from ogive.formats.banks.reading import read_bank
    from ogive.schema.settings import load_settings
    from ogive.streams import explanatory

    with reporting_bad_input(), progress_bar() as bar:
        check_targets([bank_file], [items, *(files or [])])
        if scale is not None and not files:
            raise ValueError("--scale needs files of responses")
        bar.add_task("Predicting", total=None)
        reading = overrides_of(config, metric=metric, min_score=min_score, max_score=max_score)
        text_model = load_settings(config=config, text_model=text_model).text_model
        result = explanatory.predict_items(
            read_bank(items, item_table=True),
            read_one_scale(files, reading, config, scale)[0] if files else None,
            text_model=(text_model or DEFAULT_TEXT_MODEL) if text else None,
            hold_out=hold_out,
        )
        result.write(bank_file)
    _report(result)
    err.print(f"wrote {bank_file}")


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
