"""What all commands share: options, progress bars and the way bad input is reported."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from typer.core import TyperCommand, TyperOption

if TYPE_CHECKING:
    from ogive.formats.eval_logs import RunInfo
    from ogive.schema.settings import Settings
    from ogive.streams.client import Client

REPORT = "report.html"

# Names come from users' data, so nothing printed is read as markup.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

Files = Annotated[
    list[Path],
    typer.Argument(
        help="Responses in CSV, TSV, a workbook, JSON Lines or Parquet, gzipped or not;"
        " quiz results of Moodle, Canvas or Google Forms;"
        " xAPI statements, Caliper events, or exports of ASSISTments or DataShop;"
        " or logs of lm-eval, Inspect, HELM or promptfoo, or folders of them."
    ),
]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="A TOML file of settings.")]
BankFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="A table of items and their parameters.", show_default="as in the settings"
    ),
]
LowerIsBetter = Annotated[
    bool | None,
    typer.Option(
        "--lower-is-better/--higher-is-better",
        help="Which way scores point.",
        show_default="as in the settings",
    ),
]
Seed = Annotated[
    int, typer.Option(min=0, max=2**32, metavar="N", help="The same seed gives the same results.")
]

_folder = typer.Option("--out", metavar="DIR", help="The folder for the tables and report.html.")
OutFolder = Annotated[Path, _folder]
MaybeOutFolder = Annotated[Path | None, _folder]
OutBank = Annotated[Path, typer.Option("--out", metavar="FILE", help="The CSV file for the bank.")]
format_option = typer.Option("--format", case_sensitive=False, help="How to print the result.")

Url = Annotated[
    str | None, typer.Option("--url", metavar="URL", help="A running service, such as http://127.0.0.1:8000.")
]
Kafka = Annotated[str | None, typer.Option(metavar="HOSTS", help="Kafka brokers, separated by commas.")]
Redis = Annotated[str | None, typer.Option(metavar="URL", help="Redis, such as redis://127.0.0.1:6379.")]
Data = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The embedded store's folder.", show_default="ogive-data")
]

# An option with a field's name chooses rows. With `as-` before it, it replaces the field in every row.
_reading = partial(typer.Option, metavar="NAME", rich_help_panel="Reading")
OneScale = Annotated[str | None, _reading(help="Take only this scale.")]
OneSubject = Annotated[str | None, _reading(help="Take only this subject.")]
OneVersion = Annotated[str | None, _reading(help="Take only this version.")]
OneStep = Annotated[int | None, _reading(metavar="N", help="Take only this training step.")]
Scale = Annotated[str | None, _reading("--as-scale", help="Put every row on this scale.")]
Subject = Annotated[str | None, _reading("--as-subject", help="Give every row this subject.")]
Version = Annotated[str | None, _reading("--as-version", help="Give every row this version.")]
Step = Annotated[
    int | None, _reading("--as-step", min=0, metavar="N", help="Give every row this training step.")
]
Metric = Annotated[str | None, _reading(help="The metric to take from eval logs that have several.")]
MinScore = Annotated[float | None, _reading(metavar="X", help="The lowest possible score, for every row.")]
MaxScore = Annotated[float | None, _reading(metavar="X", help="The highest possible score, for every row.")]


class StrictCommand(TyperCommand):
    """Refuses an option that takes one value and is given twice, where Typer would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option, count in Counter(given).items():
            if count > 1 and isinstance(option, TyperOption) and not (option.multiple or option.count):
                names = " or ".join([*option.opts, *option.secondary_opts])
                ctx.fail(f"{names} is given {count} times; give it once.")
        return super().parse_args(ctx, args)


def names_in(options: list[str] | None) -> list[str]:
    """The names given to an option that may be repeated, or take several with commas."""
    return list(dict.fromkeys(" ".join(options or []).lower().replace(",", " ").split()))


def overrides_of(config: Path | None = None, /, **flags: str | float | None) -> dict[str, Any]:
    """The flags that were given, and the mapping in the settings file, as the readers of files take them."""
    if empty := [name for name, value in flags.items() if value == ""]:
        raise ValueError(f"the {empty[0]} that was given is empty")
    given: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    if config:
        from ogive.schema.settings import load_settings

        settings = load_settings(config=config)
        if settings.mapping:
            given["mapping"] = settings.mapping
        if settings.evaluations:
            given["evaluations"] = settings.evaluations
    return given


def client_for(settings: "Settings") -> "Client":
    """A client of the service at the settings' `url`, with their `token`."""
    from ogive.streams.client import Client

    return Client(settings.public_url, token=settings.token.get_secret_value() if settings.token else None)


def telling_runs() -> Callable[["RunInfo"], None]:
    """An `on_run` for the readers of files. It prints each remark on the logs once."""
    from ogive.formats.eval_logs.settings import RunNames

    tell_once = cache(err.print)
    names = RunNames()

    def tell(run: "RunInfo") -> None:
        names.claim(run)
        for remark in run.remarks():
            tell_once(remark)

    return tell


@contextmanager
def reporting_bad_input() -> Iterator[None]:
    """Ends the command with one line and exit code 2 if its input or settings cannot be used."""
    try:
        yield
    except (ValueError, OSError) as error:
        err.print(f"error: {error}")
        raise typer.Exit(2) from None


def progress_bar() -> Progress:
    description = TextColumn("{task.description}", markup=False)
    columns = description, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    return Progress(*columns, console=err, disable=not err.is_terminal)


@contextmanager
def waiting() -> Iterator[None]:
    """Explains a slow start, which is usually the first."""
    message = "Still starting. A first run compiles Ogive's kernels, which takes a minute or two."
    timer = threading.Timer(4, err.print, [message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def run_async(main: Coroutine[Any, Any, None]) -> None:
    if sys.platform == "win32":
        from asyncio import run
    else:
        from uvloop import run
    run(main)


def check_targets(targets: list[Path | None], sources: list[Path | None]) -> None:
    """Refuses files that cannot or must not be written, before work that can be long."""
    taken = {path.resolve() for path in sources if path}
    for path in filter(None, targets):
        if path.resolve() in taken:
            raise ValueError(f"{path} is already an input or an output; write to another file")
        if path.is_dir():
            raise ValueError(f"{path} is a folder; name a CSV file")
        if not path.parent.is_dir():
            raise ValueError(f"{path} cannot be written: there is no folder {path.parent}")
        taken.add(path.resolve())


def check_folder(folder: Path | None, names: Iterable[str], sources: list[Path | None]) -> None:
    """Does the same for a report and the files of these names, in a folder that may not exist yet."""
    if folder and folder.is_file():
        raise ValueError(f"{folder} is a file; --out names a folder")
    if folder and folder.is_dir():
        check_targets([folder / name for name in (REPORT, *names)], sources)


def tell_written(folder: Path, names: Iterable[str]) -> None:
    err.print(f"wrote {folder / REPORT}, and beside it {', '.join(names)}")
