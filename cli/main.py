"""The `ogive` command. Commands import what they need when they run, which keeps `--help` quick."""

import atexit
import gc
from collections.abc import Callable
from typing import Annotated

import typer

from .backup import backup, restore
from .best import best
from .calibrate import calibrate
from .compare import compare
from .correct import correct
from .demo import demo
from .diagnose import diagnose
from .export import export
from .forecast import forecast
from .leaderboard import leaderboard
from .learning import learning
from .predict_items import predict_items
from .replay import replay
from .schedule import schedule
from .send import send
from .serve import serve
from .simulate import simulate
from .subset import estimate, subset
from .terminal import StrictCommand
from .trace import trace

app = typer.Typer(
    help="Measure the ability of people and AI models while their answers are still arriving.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        typer.echo(f"ogive {version('ogive')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    # Imports make millions of objects that last, and searching them for garbage costs a fifth of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Measure": [demo, serve, send, replay],
    "Learning over time": [forecast, schedule, learning, trace],
    "Models and judges": [compare, best, leaderboard, subset, estimate],
    "Tests and banks": [calibrate, diagnose, predict_items, simulate],
    "Stored data": [correct, export, backup, restore],
}
for heading, commands in COMMANDS.items():
    for command in commands:
        app.command(cls=StrictCommand, rich_help_panel=heading)(command)
