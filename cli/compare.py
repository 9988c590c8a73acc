"""`ogive compare`: the release gate."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from .reading import stated_settings
from .terminal import (
    BankFile,
    Config,
    LowerIsBetter,
    MaxScore,
    MinScore,
    OneStep,
    OneSubject,
    OneVersion,
    Url,
    client_for,
    format_option,
    overrides_of,
    reporting_bad_input,
)

EXIT_CODES = {"pass": 0, "regression": 1, "incomplete": 2, "ambiguous": 2}
CRASHED = 3

FalseAlarmRate = Annotated[
    float | None,
    typer.Option(help="The chance that an unchanged model fails, all tests together.", show_default="0.05"),
]
_repeatable = partial(typer.Option, metavar="NAME", rich_help_panel="Reading")


def compare(
    old: Annotated[
        str,
        typer.Argument(help="A file of responses, an eval log or a folder of logs; or see --from, --url."),
    ],
    new: Annotated[str, typer.Argument(help="The run to judge, likewise.")],
    margins: Annotated[
        list[str] | None,
        typer.Option(
            "--margin",
            metavar="[NAME=]POINTS",
            help="Drops of up to this many points in 100 do not matter, in all scores or in one metric or"
            " scale. Repeatable.",
        ),
    ] = None,
    ratios: Annotated[
        list[str] | None,
        typer.Option(
            "--ratio",
            metavar="COLUMN[:STATISTIC]=FACTOR",
            help="Fail if a mean or percentile rises by more than this factor, as in latency:p95=1.2 or"
            " cost=1.1. Repeatable.",
        ),
    ] = None,
    false_alarm_rate: FalseAlarmRate = None,
    lower_is_better: LowerIsBetter = None,
    minimized: Annotated[
        list[str] | None,
        typer.Option(
            "--minimize", metavar="NAME", help="Lower is better in this metric or scale. Repeatable."
        ),
    ] = None,
    allow_incomplete: Annotated[
        bool,
        typer.Option("--allow-incomplete", help="Let a cancelled or incomplete run pass on what it has."),
    ] = False,
    files: Annotated[
        list[Path] | None,
        typer.Option(
            "--from", metavar="FILE", help="OLD and NEW are versions, steps or subjects in this file."
        ),
    ] = None,
    url: Url = None,
    bank: BankFile = None,
    output: Annotated[Literal["text", "json", "markdown"], format_option] = "text",
    scales: Annotated[
        list[str] | None, _repeatable("--scale", help="Take only this scale. Repeatable.")
    ] = None,
    subject: OneSubject = None,
    version: OneVersion = None,
    step: OneStep = None,
    metrics: Annotated[
        list[str] | None,
        _repeatable("--metric", help="The metric to take from eval logs that have several. Repeatable."),
    ] = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """The release gate: is NEW worse than OLD, overall or in a skill or tag?

    Several metrics, scales and ratios share one false-alarm rate. In a table, --metric names a column.

    With --url, OLD and NEW are versions or steps of --subject. A bank links runs of different items.

    Exits with 1 on a regression, 0 if there is none, and 2 on bad input or if it cannot tell.
    """
    with _never_a_verdict_by_accident(), reporting_bad_input(), ExitStack() as stack:
        import msgspec

        from ogive.analysis.evals.release import gate
        from ogive.analysis.evals.wording import report_as_markdown, report_as_text

        chosen: dict[str, Any] = overrides_of(subject=subject, version=version, step=step)
        reading = overrides_of(config, min_score=min_score, max_score=max_score)
        if "" in (metrics or ()):
            raise ValueError("the metric that was given is empty")
        if minimized and lower_is_better is not None:
            raise ValueError("--minimize gives some scores a direction; it cannot go with one for all scores")
        client = None
        if url is not None:
            from ogive.schema.settings import load_settings

            if files or metrics or reading.keys() - {"mapping"} or chosen.keys() - {"subject"}:
                raise ValueError(
                    "with --url, only --subject and --scale choose the runs, and no file is read"
                )
            client = stack.enter_context(client_for(load_settings(config=config, url=url)))
        elif not files:
            _require_files(old, new)
        by_name = _assignments("--margin", margins or [])
        report = gate(
            old,
            new,
            within=files,
            client=client,
            metrics=metrics or (),
            scales=scales or (),
            margin=by_name.pop("", 0.0),
            margins=by_name,
            ratios=_assignments("--ratio", [each if "=" in each else f"{each}=1" for each in ratios or []]),
            lower_is_better=minimized or lower_is_better,
            false_alarm_rate=false_alarm_rate,
            allow_incomplete=allow_incomplete,
            overrides=reading,
            settings=partial(stated_settings, config, bank=bank),
            **chosen,
        )
        if output == "json":
            typer.echo(msgspec.json.format(msgspec.json.encode(report.only or report)))
        else:
            typer.echo(report_as_text(report) if output == "text" else report_as_markdown(report))
    raise typer.Exit(EXIT_CODES[report.verdict])


def _assignments(option: str, texts: list[str]) -> dict[str, float]:
    """
    >>> _assignments("--margin", ["1", "style=2.5"])
    {'': 1.0, 'style': 2.5}
    """
    numbers = {}
    for text in texts:
        name, _, number = text.rpartition("=")
        try:
            numbers[name] = float(number)
        except ValueError:
            raise ValueError(f"{option} {text!r} must end in a number") from None
    return numbers


@contextmanager
def _never_a_verdict_by_accident() -> Iterator[None]:
    """Python ends a crash with 1, which here would mean a regression."""
    try:
        yield
    except (typer.Exit, KeyboardInterrupt):
        raise
    except BaseException:  # a panic in Polars is no Exception
        with suppress(OSError):
            traceback.print_exc()
            print("error: the comparison failed, so there is no verdict", file=sys.stderr)
        raise typer.Exit(CRASHED) from None


def _require_files(*names: str) -> None:
    for name in names:
        if not name or not Path(name).exists():
            raise ValueError(f"there is no file or folder {name!r}; a version needs --from FILE or --url")
