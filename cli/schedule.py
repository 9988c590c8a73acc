"""`ogive schedule`: when to spend a budget of items."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from .reading import among, bank_of, read_one_scale
from .terminal import (
    BankFile,
    Config,
    MaxScore,
    Metric,
    MinScore,
    OneScale,
    out,
    overrides_of,
    reporting_bad_input,
)


def schedule(
    budget: Annotated[int, typer.Option(help="Items in all.")],
    horizon: Annotated[float, typer.Option(help="Days ahead, or steps if the log has steps.")],
    files: Annotated[list[Path] | None, typer.Argument(help="A log to learn the dynamics from.")] = None,
    goal: Annotated[
        Literal["trajectory", "final", "rate"],
        typer.Option("--aim", case_sensitive=False, help="What to know best."),
    ] = "trajectory",
    sittings: Annotated[int | None, typer.Option(help="The most sittings, up to 12.")] = None,
    wander: Annotated[float | None, typer.Option(help="SD of chance change in a day, in logits.")] = None,
    drift_spread: Annotated[float | None, typer.Option(help="SD of the steady change per day.")] = None,
    form: Annotated[float | None, typer.Option(help="SD of a good or bad sitting.")] = None,
    sd: Annotated[float | None, typer.Option(help="SD of the ability now; 1 without a log.")] = None,
    information: Annotated[float | None, typer.Option(help="Of one item; 0.2 without a log.")] = None,
    bank: BankFile = None,
    scale: OneScale = None,
    metric: Metric = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """Recommend when to measure, and with how many items. Stated dynamics replace those of the log."""
    from ogive.analysis.learning.planning import Conditions
    from ogive.analysis.learning.planning import schedule as plan

    stated = {
        "wander": wander,
        "drift_spread": drift_spread,
        "form": form,
        "sd": sd,
        "information": information,
    }
    with reporting_bad_input():
        if not files and wander is None and drift_spread is None:
            raise ValueError("give a log to learn the dynamics from, or state --wander or --drift-spread")
        own = Conditions(0)
        if files:
            reading = overrides_of(config, metric=metric, min_score=min_score, max_score=max_score)
            table, settings = read_one_scale(files, reading, config, scale, bank=bank)
            own = Conditions.learned(table, bank_of(settings), **among(settings, "session_gap_minutes"))
        own = replace(
            own, unit=own.unit, **{name: value for name, value in stated.items() if value is not None}
        )
        advice = plan(own, budget, horizon, goal=goal, sittings=sittings)
    assumed = " ".join(f"--{name.replace('_', '-')} {getattr(own, name):.3g}" for name in stated)
    out.print(f"Assuming {assumed}", end="\n\n")
    for time, items in zip(advice.best.times, advice.best.items, strict=True):
        out.print(f"at {own.unit} {time:<8.6g} ask {items:,} item{'s' * (items != 1)}")
    out.print(f"\nexpected error ({goal}), in logits{f' per {own.unit}' if goal == 'rate' else ''}")
    errors = {name: each.error for name, each in {"recommended": advice.best, **advice.alternatives}.items()}
    for name, error in (errors | {"no items": advice.unmeasured}).items():
        out.print(f"  {error:<9.3g} {name}")
    if sittings is None:
        out.print("\nThese are the fewest sittings within 3% of the error of eight; --sittings allows more.")
