"""`ogive forecast`: where each subject is heading, from files or from a running service."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .terminal import (
    BankFile,
    Config,
    MaxScore,
    MaybeOutFolder,
    Metric,
    MinScore,
    OneScale,
    Scale,
    Subject,
    Url,
    check_folder,
    client_for,
    out,
    overrides_of,
    reporting_bad_input,
    tell_written,
)

if TYPE_CHECKING:
    from ogive.engine.engine import Engine
    from ogive.schema.outputs import Forecast

_SUBJECTS_SHOWN = 10
Texts = list[str] | None


def forecast(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Files of responses, unless there is --url.")
    ] = None,
    at: Annotated[
        Texts, typer.Option(metavar="WHEN", help="A later time or training step. Repeatable.")
    ] = None,
    ahead: Annotated[
        Texts,
        typer.Option(metavar="SPAN", help="So far past the last response: 30d, 12h, or steps. Repeatable."),
    ] = None,
    goal: Annotated[float | None, typer.Option(help="Also say when this ability will be reached.")] = None,
    goal_score: Annotated[float | None, typer.Option(help="Or this expected score, from 0 to 1.")] = None,
    folder: MaybeOutFolder = None,
    url: Url = None,
    bank: BankFile = None,
    scale: OneScale = None,
    subjects: Annotated[
        Texts,
        typer.Option(
            "--subject", metavar="NAME", help="Take only this subject. Repeatable.", rich_help_panel="Reading"
        ),
    ] = None,
    as_scale: Scale = None,
    as_subject: Subject = None,
    metric: Metric = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """Forecast ability and expected score, with 90% intervals, and the time until a goal is reached.

    With neither --at nor --ahead, it looks as far ahead as a usual history is long.
    """
    from ogive.reports.pages.forecast import describe_goal, table_of, write_forecasts
    from ogive.schema.settings import load_settings

    question: dict[str, Any] = {"at": at or (), "ahead": ahead or (), "goal": goal, "goal_score": goal_score}
    with reporting_bad_input():
        if bool(files) == bool(url) or (url and not subjects):
            raise ValueError("give files of responses, or else --url and --subject")
        check_folder(folder, ["forecasts.csv", "goals.csv"], [*(files or []), bank])
        settings, engine, checks = load_settings(bank=bank, config=config, url=url), None, []
        if files:
            from ogive.analysis.whole_tables import some_of
            from ogive.engine.reads.registered_forecasts import rehearse

            from .replay import measure

            overrides = overrides_of(
                config,
                scale=as_scale,
                subject=as_subject,
                metric=metric,
                min_score=min_score,
                max_score=max_score,
            )
            engine = measure(files, settings, overrides).engine
            if scale is not None and scale not in engine.processors:
                raise ValueError(
                    f"no response is on the scale {scale!r}; there are: {some_of([*engine.processors])}"
                )
            scales = [*engine.processors] if scale is None else [scale]
            found = _from_engine(engine, scales, subjects, question)
            checks = [rehearse(name, engine.histories(name), engine.processors[name]) for name in scales]
        else:
            with client_for(settings) as client:
                found = [
                    client.forecast(subject, scale or "default", **question) for subject in subjects or ()
                ]
        if folder:
            write_forecasts(folder, found, list(filter(None, checks)), engine)

    out.print(table_of(found[:_SUBJECTS_SHOWN]))
    for each in found[:_SUBJECTS_SHOWN]:
        if each.goal:
            out.print(f"Subject {each.subject} {describe_goal(each)}")
    if len(found) > _SUBJECTS_SHOWN and not folder:
        out.print(
            f"These are {_SUBJECTS_SHOWN} of {len(found):,} subjects. --out writes all; --subject chooses."
        )
    for check in filter(None, checks):
        out.print(str(check))
    if folder:
        tell_written(folder, ["forecasts.csv", *["goals.csv"] * any(each.goal for each in found)])


def _from_engine(
    engine: "Engine", scales: list[str], wanted: Texts, question: dict[str, Any]
) -> list["Forecast"]:
    heads, found = engine.subjects.records.heads, []
    for scale in scales:
        for subject, slot in engine.subjects.slots.get(scale, {}).items():
            if (not wanted or subject in wanted) and heads["sequence"][slot] > heads["errors"][slot]:
                try:
                    found.append(engine.forecast(subject, scale, **question))
                except ValueError as error:
                    raise ValueError(f"subject {subject!r}: {error}") from None
    if missing := set(wanted or ()) - {each.subject for each in found}:
        raise ValueError(f"no scored response is of the subject {min(missing)!r}")
    return found
