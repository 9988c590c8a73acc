"""What all commands share: options, progress bars and the way bad input is reported."""

import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

if TYPE_CHECKING:
    from ..streams.client import Client
    from ..streams.files import RunInfo
    from ..streams.settings import Settings

# Names come from users' data, so nothing printed is read as markup.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

Files = Annotated[
    list[Path],
    typer.Argument(
        help="Responses in CSV, TSV, JSON Lines or Parquet, gzipped or not;"
        " xAPI statements, Caliper events, or exports of ASSISTments or DataShop;"
        " or logs of lm-eval, Inspect, HELM or promptfoo, or folders of them."
    ),
]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.")]
BankFile = Annotated[Path | None, typer.Option(help="A table of items and their parameters.")]
Kafka = Annotated[str | None, typer.Option(metavar="HOSTS", help="Kafka brokers, separated by commas.")]

_reading = partial(typer.Option, rich_help_panel="Reading")
Subject = Annotated[str | None, _reading(help="The subject of every row, in place of the file's.")]
Version = Annotated[str | None, _reading(help="The version of every row, in place of the file's.")]
Step = Annotated[int | None, _reading(min=0, help="The training step of every row.")]
Scale = Annotated[str | None, _reading(help="Put every row on this scale.")]
Metric = Annotated[str | None, _reading(help="The metric to take from eval logs that have several.")]
MinScore = Annotated[float | None, _reading(help="The lowest score, for every row.")]
MaxScore = Annotated[float | None, _reading(help="The highest score, for every row.")]


def overrides_of(config: Path | None = None, /, **flags: str | float | None) -> dict[str, Any]:
    """The flags that were given, and the mapping in the settings file, as the readers of files take them."""
    if empty := [name for name, value in flags.items() if value == ""]:
        raise ValueError(f"--{empty[0]} is empty")
    given: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    if config:
        from ..streams.settings import load_settings

        if mapping := load_settings(config=config).mapping:
            given["mapping"] = mapping
    return given


def client_for(settings: "Settings") -> "Client":
    """A client of the service at the settings' `url`, with their `token`."""
    from ..streams.client import Client

    return Client(settings.public_url, token=settings.token.get_secret_value() if settings.token else None)


def telling_runs() -> Callable[["RunInfo"], None]:
    """An `on_run` for the readers of files. It prints each remark on the logs once."""
    tell_once = cache(err.print)

    def tell(run: "RunInfo") -> None:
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
    message = "Starting. The first run compiles Ogive's kernels, which takes about a minute."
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
