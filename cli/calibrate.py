"""`ogive calibrate`: fits a bank to responses."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .reading import read_one_scale
from .terminal import (
    Config,
    Files,
    LowerIsBetter,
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
    import polars as pl

    from ogive.analysis.calibrate import CalibratedBank

_FEW_RESPONSES = 10
_FLAGS = {
    "reversed_key": "abler subjects score lower; check the key",
    "negative_slope": "the slope is below 0, but within its error",
    "all_right": "every score is the highest",
    "all_wrong": "every score is the lowest",
    "unbounded": "the slope has no finite estimate without priors",
}


def calibrate(
    files: Files,
    bank_file: OutBank,
    model: Annotated[
        Literal["rasch", "2pl", "3pl", "4pl", "graded"],
        typer.Option(case_sensitive=False, help="The response model."),
    ] = "2pl",
    prior: Annotated[bool, typer.Option(help="Weak priors, which keep every estimate moderate.")] = True,
    anchors: Annotated[
        Path | None,
        typer.Option(
            "--anchor-bank", metavar="FILE", help="A bank whose items stay fixed and set the scale."
        ),
    ] = None,
    dimensions: Annotated[int, typer.Option(help="Explore this many uncorrelated abilities.")] = 1,
    by_skill: Annotated[
        bool, typer.Option("--by-skill", help="Fit one correlated ability per skill.")
    ] = False,
    items: Annotated[
        Path | None,
        typer.Option("--item-table", metavar="FILE", help="A table of items with `skill` or `score_type`."),
    ] = None,
    score_type: Annotated[
        Literal["grade", "fraction", "count"] | None,
        typer.Option(case_sensitive=False, help="For scores that state none; count is k right of n."),
    ] = None,
    repeats: Annotated[
        Literal["mean", "first", "all"],
        typer.Option(case_sensitive=False, help="What counts when a subject answers an item again."),
    ] = "mean",
    lower_is_better: LowerIsBetter = None,
    abilities: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A CSV file for the subjects' abilities.")
    ] = None,
    scale: OneScale = None,
    metric: Metric = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """Fit a bank of items to responses, by marginal likelihood.

    The bank comes with standard errors, and with flags on items that need a look.
    """
    from ogive.analysis.calibrate import calibrate as fit
    from ogive.formats.banks.reading import read_bank
    from ogive.formats.text.writing import write_csv

    with reporting_bad_input():
        reading = overrides_of(config, metric=metric, min_score=min_score, max_score=max_score)
        check_targets([bank_file, abilities], [*files, anchors, items])
        with progress_bar() as bar:
            bar.add_task("Calibrating", total=None)
            table, stated = read_one_scale(
                files, reading, config, scale, score_type=score_type, lower_is_better=lower_is_better
            )
            result = fit(
                table,
                model,
                prior=prior,
                anchors=read_bank(anchors) if anchors else None,
                dimensions=dimensions,
                by_skill=by_skill,
                items=read_bank(items, item_table=True) if items else None,
                score_type=stated.get("score_type"),
                repeats=repeats,
            )
        result.write(bank_file)
        if abilities:
            write_csv(result.abilities, abilities, decimals=6)
    _report(result, model)
    _warn_of_rare_items(table)
    err.print(f"wrote {bank_file}" + (f" and {abilities}" if abilities else ""))


def _report(result: "CalibratedBank", model: str) -> None:
    from ogive.analysis.whole_tables import some_of

    fit, names = result.fit, result.bank.items
    out.print(f"{model}: {len(names):,} items, {len(fit.theta):,} subjects, {result.responses:,} responses")
    for note in result.notes:
        out.print(note)
    out.print(f"log-likelihood: {fit.log_likelihood:.3f}")
    out.print(
        f"{fit.parameters:,} item parameters in {fit.rounds} rounds; standard errors: {fit.error_method}"
    )
    if fit.anchored.any() or model == "rasch":
        held = f", on the scale of {fit.anchored.sum():,} anchors" if fit.anchored.any() else ""
        out.print(f"abilities: mean {fit.mean[0]:z.3f}, sd {fit.covariance[0, 0] ** 0.5:.3f}{held}")
    for at, name in enumerate(result.dimensions):
        if at and abs(fit.covariance[at, :at]).max() > 1e-6:
            pairs = (
                f"{other!r} {fit.covariance[at, k]:.2f}" for k, other in enumerate(result.dimensions[:at])
            )
            out.print(f"correlation of {name!r} with {', '.join(pairs)}")
    for flag, meaning in _FLAGS.items():
        if flagged := [name for name, flags in zip(names, fit.flags, strict=True) if flag in flags]:
            out.print(f"{flag} ({meaning}): {some_of(flagged)}")
    if not fit.converged:
        err.print("warning: the fit did not converge; these responses may need priors or a simpler model")


def _warn_of_rare_items(table: "pl.DataFrame") -> None:
    counts = table["item"].drop_nulls().unique_counts()
    if (rare := (counts < _FEW_RESPONSES).sum()) > len(counts) / 2:
        err.print(
            f"warning: {rare:,} of {len(counts):,} items have under {_FEW_RESPONSES} responses, so their"
            " parameters are mostly chance. The service keeps a bank fixed; with none, it learns the items"
        )
