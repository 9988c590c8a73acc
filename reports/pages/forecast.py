"""Forecasts as a table in the terminal, forecasts.csv and report.html."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.table import Table
from rich.text import Text

from ogive.schema.events import iso_time
from ogive.schema.outputs import Forecast

if TYPE_CHECKING:
    from ogive.engine.engine import Engine
    from ogive.engine.reads.registered_forecasts import Rehearsal

_DRAWN = 18
_HEADINGS = ("Subject", "When", "Ability", "90% interval", "Score", "90% interval")


def when(axis: str, position: float) -> str:
    if axis == "time" and position < 1e11:
        return iso_time(round(position))[:16].replace("T", " ")
    if axis == "order":
        return f"response {position:,.0f}"
    return f"{axis} {position:,.{1 if position < 100 else 0}f}".removesuffix(".0")


def describe_goal(forecast: Forecast) -> str:
    goal = forecast.goal
    axis = forecast.axis
    if goal is None:
        return ""
    aim = f"an expected score of {goal.score:.0%} (ability {goal.ability:z.2f})"
    if goal.time is None:
        chance = f"{goal.chance:.0%}" if goal.chance >= 0.01 else "under 1%"
        return f"has a chance of {chance} to reach {aim} by {when(axis, goal.horizon)}."
    if goal.time == forecast.now.time:
        return f"has probably reached {aim} already."
    latest = f"some time after {when(axis, goal.horizon)}" if goal.latest is None else when(axis, goal.latest)
    span = f"{when(axis, goal.earliest or forecast.now.time)} and {latest}"
    return f"reaches {aim} around {when(axis, goal.time)}, and 9 times in 10 between {span}."


def _rows(forecast: Forecast) -> list[tuple[str, ...]]:
    return [
        (
            when(forecast.axis, point.time),
            f"{point.mean:z.2f}",
            f"{point.low:z.2f} to {point.high:z.2f}",
            f"{point.score:.1%}",
            f"{point.score_low:.0%} to {point.score_high:.0%}",
        )
        for point in (forecast.now, *forecast.points)
    ]


def table_of(forecasts: Sequence[Forecast]) -> Table:
    table = Table(*_HEADINGS, box=None, pad_edge=False)
    for forecast in forecasts:
        for number, row in enumerate(_rows(forecast)):
            table.add_row(Text("" if number else forecast.subject), *row)
    return table


def write_forecasts(
    folder: Path, forecasts: Sequence[Forecast], checks: Sequence["Rehearsal"], engine: "Engine | None"
) -> None:
    import polars as pl
    from msgspec.structs import asdict

    from ogive.formats.text.writing import write_csv

    from .page import write_page

    folder.mkdir(parents=True, exist_ok=True)
    names = [{"scale": each.scale, "subject": each.subject, "axis": each.axis} for each in forecasts]
    whose = list(zip(names, forecasts, strict=True))
    points = [name | asdict(point) for name, each in whose for point in (each.now, *each.points)]
    write_csv(pl.DataFrame(points), folder / "forecasts.csv")
    if goals := [name | asdict(each.goal) for name, each in whose if each.goal]:
        write_csv(pl.DataFrame(goals, infer_schema_length=None), folder / "goals.csv")
    cards = [
        (each, engine and _plot(each, engine), _rows(each)[-1], describe_goal(each))
        for each in forecasts[:_DRAWN]
    ]
    page = {"cards": cards, "subjects": len(forecasts), "checks": checks}
    write_page(folder / "report.html", "forecast.html", title="Forecasts", **page)


def _plot(forecast: Forecast, engine: "Engine") -> Any:
    import numpy as np
    from scipy.special import ndtri

    from ogive.models.dynamics.forecast import COVERAGE
    from ogive.models.likelihood import Z95
    from ogive.reports.plotting.plots import trajectory_plot

    ahead = np.linspace(forecast.now.time, max(point.time for point in forecast.points), 20).tolist()
    found = engine.trajectory(forecast.subject, forecast.scale, ahead, with_torch=False)
    narrowing = ndtri((1 + COVERAGE) / 2) / Z95  # the plot would draw 95%
    past, future = (
        np.array([(p.time, p.mean, narrowing * p.sd) for p in each]).T
        for each in (found.points, found.forecast)
    )
    return trajectory_plot(*past, axis=forecast.axis, forecast=future)
