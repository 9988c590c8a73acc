"""The `ogive` command. Commands import what they need when they run, which keeps `--help` quick."""

import typer

from .calibrate import calibrate
from .compare import compare
from .demo import demo
from .leaderboard import leaderboard
from .replay import replay
from .send import send
from .serve import serve
from .simulate import simulate
from .subset import estimate, subset

app = typer.Typer(
    help="Measure the ability of people and AI models while their answers are still arriving.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.callback()
def main() -> None:
    pass


app.command()(demo)
app.command()(serve)
app.command()(send)
app.command()(replay)
app.command()(calibrate)
app.command()(compare)
app.command()(leaderboard)
app.command()(subset)
app.command()(estimate)
app.command()(simulate)
