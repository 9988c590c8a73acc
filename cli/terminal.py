"""What all commands share: options, progress bars and the way bad input is reported."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

# Names come from users' data, so nothing printed is read as markup.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

Files = Annotated[
    list[Path], typer.Argument(help="CSV, TSV, JSON Lines or Parquet files of responses, gzipped or not.")
]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.")]
BankFile = Annotated[Path | None, typer.Option(help="A table of items and their parameters.")]
Kafka = Annotated[str | None, typer.Option(metavar="HOSTS", help="Kafka brokers, separated by commas.")]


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
