"""`ogive trace`: fits models of ability over time to a log, and ranks them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .reading import read_one_scale
from .terminal import (
    REPORT,
    Config,
    Files,
    LowerIsBetter,
    MaxScore,
    MaybeOutFolder,
    Metric,
    MinScore,
    OneScale,
    Seed,
    check_folder,
    names_in,
    out,
    overrides_of,
    progress_bar,
    reporting_bad_input,
    tell_written,
)

if TYPE_CHECKING:
    from ogive.analysis.tracing.ranking import Tracing

_TABLES = {f"{name}.csv": name for name in ("ranking", "predictions", "parameters")}


def trace(
    files: Files,
    folder: MaybeOutFolder = None,
    models: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES",
            help="Some of filter, elo, growth, walk, gp, changepoint, gru, bkt and bkt-forget, separated by"
            " commas. By default, all but the last.",
        ),
    ] = None,
    subjects: Annotated[
        Path | None,
        typer.Option(
            "--subject-table",
            metavar="FILE",
            help="A table of subjects, whose other columns growth may depend on.",
        ),
    ] = None,
    axis: Annotated[
        Literal["step", "time", "order"] | None,
        typer.Option(
            case_sensitive=False, help="What ability changes along. By default, the first there is."
        ),
    ] = None,
    seed: Seed = 0,
    lower_is_better: LowerIsBetter = None,
    scale: OneScale = None,
    metric: Metric = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """Fit models of ability over time, and rank them by how well they predict held-out responses.

    A `split` column of train and test says which are held out. Without one, a fifth of the subjects are,
    or the last fifth of each history if there are under 50 subjects.
    """
    from ogive.models.tracing import DEFAULT_MODELS
    from ogive.streams import tracing

    names = DEFAULT_MODELS if models is None else names_in(models)
    with reporting_bad_input():
        check_folder(folder, _TABLES, [*files, subjects])
        with progress_bar() as bar:
            task = bar.add_task("Reading", total=len(names) + 1)
            reading = overrides_of(config, metric=metric, min_score=min_score, max_score=max_score)
            table, _ = read_one_scale(files, reading, config, scale, lower_is_better=lower_is_better)
            found = tracing.trace(
                table,
                names,
                subjects=tracing.read_subjects(subjects) if subjects else None,
                axis=axis,
                seed=seed,
                on_model=lambda name: bar.update(task, advance=1, description=f"Fitting {name}"),
            )
        _print(found)
        if folder:
            _write(found, folder, ", ".join(path.name for path in files))


def _write(found: "Tracing", folder: Path, source: str) -> None:
    from ogive.formats.text.writing import write_csv
    from ogive.reports.pages.trace import write_tracing

    folder.mkdir(parents=True, exist_ok=True)
    for file, name in _TABLES.items():
        # A rate per training step can be far below any fixed number of decimals.
        write_csv(getattr(found, name), folder / file, decimals=None if name == "parameters" else 6)
    write_tracing(folder / REPORT, found, source)
    tell_written(folder, _TABLES)


def _print(found: "Tracing") -> None:
    out.print(f"{found.data.summary}\n")
    out.print(
        f"rank  {'model':<11}  log loss  {'behind the best (95%)':<28}  {'AUC':>5}  calibration  log evidence"
    )
    for row in found.ranking.iter_rows(named=True):
        gap = "{log_loss_gap:.4f} ({log_loss_gap_low:z.4f} to {log_loss_gap_high:.4f})".format(**row)
        auc, evidence = (
            "-" if row[name] is None else format(row[name], layout)
            for name, layout in (("auc", ".3f"), ("log_evidence", ",.0f"))
        )
        out.print(
            f"{row['rank']:>4}  {row['model']:<11}  {row['log_loss']:>8.4f}  {gap * (row['rank'] > 1):<28}"
            f"  {auc:>5}  {row['calibration_error']:>11.3f}  {evidence:>12}"
        )
    out.print(f"\n{found.verdict}")
    for note in found.data.notes:
        out.print(f"note: {note}")
