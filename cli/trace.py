"""`ogive trace`: fits models of ability over time to a log, and ranks them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .terminal import (
    Config,
    Files,
    MaxScore,
    Metric,
    MinScore,
    check_targets,
    err,
    out,
    overrides_of,
    progress_bar,
    reporting_bad_input,
    telling_runs,
)

if TYPE_CHECKING:
    from ..streams.tracing import Tracing

_TABLES = ("ranking", "predictions", "parameters")
_PAGE = "report.html"


def trace(
    files: Files,
    folder: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Also write tables and a page here.")
    ] = None,
    models: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES",
            help="Some of filter, elo, growth, walk, gp, changepoint, gru, bkt and bkt-forget, separated by"
            " commas. By default, all but the last.",
        ),
    ] = None,
    subjects: Annotated[
        Path | None, typer.Option(help="A table of subjects, whose other columns growth may depend on.")
    ] = None,
    axis: Annotated[
        Literal["step", "time", "order"] | None,
        typer.Option(
            case_sensitive=False, help="What ability changes along. By default, the first there is."
        ),
    ] = None,
    scale: Annotated[str | None, typer.Option(help="The scale to take, if the files hold several.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="For the split, samples and the GRU.")] = 0,
    config: Config = None,
    metric: Metric = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
) -> None:
    """Fit models of ability over time, and rank them by how well they predict held-out responses.

    A `split` column of train and test says which are held out. Without one, a fifth of the subjects are,
    or the last fifth of each history if there are under 50 subjects.
    """
    from ..models.tracing import DEFAULT_MODELS
    from ..streams import tracing
    from ..streams.files import read_table

    names = DEFAULT_MODELS if models is None else models.lower().replace(",", " ").split()
    with reporting_bad_input():
        if folder:
            _make_room(folder, [*files, subjects])
        with progress_bar() as bar:
            task = bar.add_task("Reading", total=len(names) + 1)
            overrides = overrides_of(config, metric=metric, min_score=min_score, max_score=max_score)
            found = tracing.trace(
                read_table(files, overrides, telling_runs()),
                names,
                subjects=tracing.read_subjects(subjects) if subjects else None,
                axis=axis,
                scale=scale,
                seed=seed,
                on_model=lambda name: bar.update(task, advance=1, description=f"Fitting {name}"),
            )
        _print(found)
        if folder:
            _write(found, folder, ", ".join(path.name for path in files))
            err.print(f"wrote {folder / _PAGE} and its tables")


def _make_room(folder: Path, sources: list[Path | None]) -> None:
    if folder.is_file():
        raise ValueError(f"{folder} is a file; --out names a folder")
    folder.mkdir(parents=True, exist_ok=True)
    check_targets([folder / _PAGE, *(folder / f"{name}.csv" for name in _TABLES)], sources)


def _write(found: "Tracing", folder: Path, source: str) -> None:
    from ..streams.files import write_csv
    from .report.trace import write_tracing

    for name in _TABLES:
        # A rate per training step can be far below any fixed number of decimals.
        write_csv(getattr(found, name), folder / f"{name}.csv", decimals=None if name == "parameters" else 6)
    write_tracing(folder / _PAGE, found, source)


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
