"""`ogive forecast`: where each subject is heading, from files or from a running service."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .terminal import (
    BankFile,
    Config,
    MaxScore,
    Metric,
    MinScore,
    Scale,
    client_for,
    out,
    overrides_of,
    reporting_bad_input,
)

if TYPE_CHECKING:
    from ..streams.engine import Engine
    from ..streams.outputs import Forecast

_SUBJECTS_SHOWN = 10
Texts = list[str] | None


def forecast(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Files of responses, unless there is --url.")
    ] = None,
    at: Annotated[Texts, typer.Option(help="A later time or training step. Repeat it for more.")] = None,
    ahead: Annotated[Texts, typer.Option(help="So far past the last response: 30d, 12h, or steps.")] = None,
    goal: Annotated[float | None, typer.Option(help="Also say when this ability will be reached.")] = None,
    goal_score: Annotated[float | None, typer.Option(help="Or this expected score, from 0 to 1.")] = None,
    of: Annotated[Texts, typer.Option(help="Only this subject. Repeat it for more.")] = None,
    folder: Annotated[Path | None, typer.Option("--out", help="A folder for a table and a report.")] = None,
    url: Annotated[str | None, typer.Option(help="Ask this service about the subjects of --of.")] = None,
    bank: BankFile = None,
    scale: Scale = None,
    metric: Metric = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """Forecast ability and expected score, with 90% intervals, and the time until a goal is reached.

    With neither --at nor --ahead, it looks as far ahead as a usual history is long.
    """
    from ..streams.settings import load_settings
    from .report.forecast import describe_goal, table_of, write_forecasts

    question: dict[str, Any] = {"at": at or (), "ahead": ahead or (), "goal": goal, "goal_score": goal_score}
    with reporting_bad_input():
        if bool(files) == bool(url) or (url and not of):
            raise ValueError("give files of responses, or else --url and --of")
        settings, engine, checks = load_settings(bank=bank, config=config, url=url), None, []
        if files:
            from ..streams.promises import rehearse
            from .replay import measure

            overrides = overrides_of(
                config, scale=scale, metric=metric, min_score=min_score, max_score=max_score
            )
            engine = measure(files, settings, overrides).engine
            found = _from_engine(engine, of, question)
            checks = [
                rehearse(name, engine.histories(name), each) for name, each in engine.instruments.items()
            ]
        else:
            with client_for(settings) as client:
                found = [client.forecast(subject, scale or "default", **question) for subject in of or ()]
        if folder:
            write_forecasts(folder, found, list(filter(None, checks)), engine)

    out.print(table_of(found[:_SUBJECTS_SHOWN]))
    for each in found[:_SUBJECTS_SHOWN]:
        if each.goal:
            out.print(f"{each.subject} {describe_goal(each)}")
    if len(found) > _SUBJECTS_SHOWN and not folder:
        out.print(
            f"These are {_SUBJECTS_SHOWN} of {len(found):,} subjects. --out writes all, and --of chooses."
        )
    for check in filter(None, checks):
        out.print(str(check))
    if folder:
        out.print(f"Open {folder / 'report.html'}")


def _from_engine(engine: "Engine", wanted: Texts, question: dict[str, Any]) -> list["Forecast"]:
    heads, found = engine.subjects.records.heads, []
    for scale, slots in engine.subjects.slots.items():
        for subject, slot in slots.items():
            if (not wanted or subject in wanted) and heads["sequence"][slot] > heads["errors"][slot]:
                try:
                    found.append(engine.forecast(subject, scale, **question))
                except ValueError as error:
                    raise ValueError(f"subject {subject!r}: {error}") from None
    if missing := set(wanted or ()) - {each.subject for each in found}:
        raise ValueError(f"no scored response is of the subject {min(missing)!r}")
    return found
