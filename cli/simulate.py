"""`ogive simulate`: compares ways of adaptive testing, or generates subjects like those of a log."""

from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from .reading import bank_of, read_one_scale, stated_settings
from .terminal import (
    REPORT,
    BankFile,
    Config,
    MaxScore,
    Metric,
    MinScore,
    OneScale,
    OutFolder,
    Seed,
    check_folder,
    names_in,
    out,
    overrides_of,
    progress_bar,
    reporting_bad_input,
    tell_written,
    telling_runs,
)

if TYPE_CHECKING:
    import polars as pl

    from ogive.analysis.simulate.study import Study

_METHODS, _SUBJECTS = "Methods", "Subjects"
_STEPS = "steps.csv"
_SHOWN_STEPS = (5, 10, 20)
_FEW_SUBJECTS = 30
_GENERATING = ("files", "folder", "generate", "subjects", "seed")
_READING = ("scale", "metric", "min_score", "max_score", "config")


def simulate(
    context: typer.Context,
    files: Annotated[
        list[Path] | None, typer.Argument(help="Logged responses. Without them, subjects are simulated.")
    ] = None,
    folder: OutFolder = Path("ogive-simulation"),
    bank: BankFile = None,
    length: Annotated[int | None, typer.Option(help="Items in a test: 20, if there are as many.")] = None,
    seed: Seed = 0,
    model: Annotated[
        Literal["irt", "mirt", "ncdm"],
        typer.Option(case_sensitive=False, help="The response model.", rich_help_panel=_METHODS),
    ] = "irt",
    dimensions: Annotated[
        int, typer.Option(help="Abilities of mirt, or skills of random items.", rich_help_panel=_METHODS)
    ] = 2,
    selector: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES",
            help="Any of fisher (the default), random, kl, maat, bobcat.",
            rich_help_panel=_METHODS,
        ),
    ] = None,
    estimator: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES",
            help="Any of rat, paper, ml, eap, live (together the default), bagging, adaboost.",
            rich_help_panel=_METHODS,
        ),
    ] = None,
    estimates: Annotated[
        int, typer.Option(help="The size of an estimate set, m.", rich_help_panel=_METHODS)
    ] = 5,
    diversity: Annotated[float, typer.Option(help="RAT's lambda.", rich_help_panel=_METHODS)] = 0.1,
    earlier: Annotated[
        int,
        typer.Option(help="Tests that the live engine gives first, to learn from.", rich_help_panel=_METHODS),
    ] = 2000,
    subjects: Annotated[int, typer.Option(help="How many to simulate.", rich_help_panel=_SUBJECTS)] = 1000,
    items: Annotated[
        int, typer.Option(help="Random items, if no bank is given.", rich_help_panel=_SUBJECTS)
    ] = 1000,
    guess: Annotated[
        float, typer.Option(help="The share of wrong answers that turn right.", rich_help_panel=_SUBJECTS)
    ] = 0.0,
    slip: Annotated[
        float, typer.Option(help="The share of right answers that turn wrong.", rich_help_panel=_SUBJECTS)
    ] = 0.0,
    known_noise: Annotated[
        bool,
        typer.Option("--known-noise", help="Tell the model of guess and slip.", rich_help_panel=_SUBJECTS),
    ] = False,
    synthetic: Annotated[
        bool,
        typer.Option(
            "--synthetic", help="Fit the files, then test simulated subjects.", rich_help_panel=_SUBJECTS
        ),
    ] = False,
    generate: Annotated[
        Literal["static", "changing"] | None,
        typer.Option(
            case_sensitive=False,
            help="Give no tests: write new subjects like those in the files, and compare the two.",
            rich_help_panel=_SUBJECTS,
        ),
    ] = None,
    validation: Annotated[
        bool,
        typer.Option(
            "--validation", help="Test the log's validation fifth, to tune on.", rich_help_panel=_SUBJECTS
        ),
    ] = False,
    scale: OneScale = None,
    metric: Metric = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """Run adaptive tests on simulated or logged subjects, and compare the methods.

    Every selector is run with every estimator. Separate several names with commas.
    With --generate, write the responses of new subjects instead.
    """
    with reporting_bad_input():
        if not files and (generate or synthetic or validation or scale is not None):
            raise ValueError(
                "--generate, --synthetic, --validation and --scale need files of logged responses"
            )
        reading = overrides_of(config, metric=metric, min_score=min_score, max_score=max_score)
        if generate and files:
            _refuse_test_options(context)
            _generate(files, reading, folder, generate, subjects, scale, seed)
            return

    import polars as pl

    from ogive.analysis.simulate.methods import Method
    from ogive.analysis.simulate.study import Study
    from ogive.formats.text.writing import write_csv
    from ogive.models.study.response import check_noise
    from ogive.reports.pages.simulation import write_simulation

    selectors = names_in(selector) or ["fisher"]
    can_be_live = model == "irt" and "bobcat" not in selectors and estimates <= Method.MAX_LIVE_ESTIMATES
    estimators = names_in(estimator) or ["rat", "paper", "ml", "eap"] + ["live"] * can_be_live
    with reporting_bad_input(), progress_bar() as bar:
        # Fitting can be long, so whatever can be refused is refused first.
        methods = [Method(*pair, estimates, diversity) for pair in product(selectors, estimators)]
        for method in methods:
            method.check_model(is_irt=model == "irt")
        check_noise(guess, slip)
        check_folder(folder, [_STEPS], [*(files or []), bank])

        task = bar.add_task("Testing", total=1 + len(methods))
        shared: dict[str, Any] = {"dimensions": dimensions, "earlier": earlier, "seed": seed}
        log, stated = (
            read_one_scale(files, reading, config, scale, bank=bank)
            if files
            else (None, stated_settings(config, None, bank=bank))
        )
        given = bank_of(stated)
        if log is not None:
            steps = None if synthetic else length
            study = Study.logged(log, model, bank=given, validation=validation, length=steps, **shared)
        if synthetic or not files:
            source = study.model if files else given
            study = Study.simulated(source, model, items=items, subjects=subjects, length=length, **shared)
        study = study.with_noise(guess, slip, known=known_noise)
        bar.advance(task)
        outcomes = [study.run(method) for method in bar.track(methods, len(methods) + 1, 1, task)]

        table = pl.concat(outcome.table() for outcome in outcomes)
        summary = [_describe(study, model, guess, slip, known_noise), *study.notes]
        if len(study.subjects) < _FEW_SUBJECTS:
            summary.append(f"with under {_FEW_SUBJECTS} subjects tested, the intervals are too narrow")
        summary += [
            "with {}, the live engine learned a guess rate of {:.1%} and a slip rate of {:.1%}".format(
                outcome.method.selector, *outcome.learned_noise
            )
            for outcome in outcomes
            if outcome.learned_noise
        ]
        folder.mkdir(parents=True, exist_ok=True)
        write_csv(table, folder / _STEPS, decimals=5)
        write_simulation(folder / REPORT, study, outcomes, summary)
    out.print("\n".join(summary))
    _print_table(table, study.length)
    tell_written(folder, [_STEPS])


def _refuse_test_options(context: typer.Context) -> None:
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if option.name not in _GENERATING + _READING and source and source.name == "COMMANDLINE":
            raise ValueError(f"{option.opts[0]} is for adaptive tests, and --generate gives none")


def _generate(
    files: list[Path],
    reading: dict[str, Any],
    folder: Path,
    kind: Literal["static", "changing"],
    subjects: int,
    scale: str | None,
    seed: int,
) -> None:
    from rich.table import Table

    from ogive.analysis.simulate.synthetic import generate
    from ogive.formats.tables.whole_files import read_table
    from ogive.formats.text.writing import write_csv
    from ogive.reports.pages.realism import rows_of, summary_of, write_realism

    tables = responses_name, table_name = "responses.csv", "realism.csv"
    check_folder(folder, tables, [*files])
    with progress_bar() as bar:
        bar.add_task("Generating", total=None)
        made = generate(
            read_table(files, reading, telling_runs()), kind, subjects=subjects, scale=scale, seed=seed
        )
        folder.mkdir(parents=True, exist_ok=True)
        made.write(folder / responses_name)
        write_csv(made.table(), folder / table_name, decimals=5)
        write_realism(folder / REPORT, made, kind)
    out.print("\n".join(summary_of(made, kind)))
    shown = Table("gap to the held-out subjects", "generated", "real", "measure", box=None, pad_edge=False)
    for row in rows_of(made):
        shown.add_row(row.label, row.generated, row.real, row.measure)
    out.print()
    out.print(shown)
    tell_written(folder, tables)


def _describe(study: "Study", model: str, guess: float, slip: float, known: bool) -> str:
    kind = "logged" if study.true_theta is None else "simulated"
    axes = f" in {study.model.dimensions:,} dimensions" if study.model.dimensions > 1 else ""
    noise = f"; {guess:.1%} guesses and {slip:.1%} slips, {'known' if known else 'unknown'} to the model"
    return (
        f"{len(study.subjects):,} {kind} subjects, tests of {study.length} from {study.model.items:,} items,"
        f" {model}{axes}{noise if guess or slip else ''}"
    )


def _print_table(table: "pl.DataFrame", length: int) -> None:
    from rich.table import Table

    steps = sorted({*(step for step in _SHOWN_STEPS if step < length), length})[-3:]
    for figure in ["mse"] if "mse" in table else ["acc", "auc"]:
        headings = (f"{figure.upper()} at step {step}" for step in steps)
        shown = Table("selector", "estimator", *headings, box=None, pad_edge=False)
        chosen = table.filter(table["step"].is_in(steps))
        for names, rows in chosen.group_by("selector", "estimator", maintain_order=True):
            values = rows.select(figure, f"{figure}_low", f"{figure}_high").iter_rows()
            shown.add_row(*names, *(f"{value:.3f} ± {(high - low) / 2:.3f}" for value, low, high in values))
        out.print()
        out.print(shown)
    out.print("\n± is half of the 95% interval")
