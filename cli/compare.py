"""`ogive compare`: the release gate."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from .reading import among, stated_settings
from .terminal import (
    BankFile,
    Config,
    LowerIsBetter,
    MaxScore,
    Metric,
    MinScore,
    OneScale,
    OneStep,
    OneSubject,
    OneVersion,
    Url,
    client_for,
    format_option,
    overrides_of,
    reporting_bad_input,
)

if TYPE_CHECKING:
    from ogive.analysis.evals.runs import Run

EXIT_CODES = {"pass": 0, "regression": 1, "incomplete": 2, "ambiguous": 2}
CRASHED = 3


def compare(
    old: Annotated[
        str,
        typer.Argument(help="A file of responses, an eval log or a folder of logs; or see --from, --url."),
    ],
    new: Annotated[str, typer.Argument(help="The run to judge, likewise.")],
    margin: Annotated[
        float, typer.Option(metavar="POINTS", help="Drops of up to this many points in 100 do not matter.")
    ] = 0.0,
    false_alarm_rate: Annotated[
        float | None,
        typer.Option(
            help="The chance that an unchanged model fails, all tests together.", show_default="0.05"
        ),
    ] = None,
    lower_is_better: LowerIsBetter = None,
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
    scale: OneScale = None,
    subject: OneSubject = None,
    version: OneVersion = None,
    step: OneStep = None,
    metric: Metric = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """The release gate: is NEW worse than OLD, overall or in a skill or tag?

    With --url, OLD and NEW are versions or steps of --subject. A bank links runs of different items.

    Exits with 1 on a regression, 0 if there is none, and 2 on bad input or if it cannot tell.
    """
    with _never_a_verdict_by_accident(), reporting_bad_input():
        import msgspec

        from ogive.analysis.evals.wording import as_markdown, as_text
        from ogive.streams import evals

        chosen: dict[str, Any] = overrides_of(scale=scale, subject=subject, version=version, step=step)
        reading = overrides_of(config, metric=metric, min_score=min_score, max_score=max_score)
        if url is not None:
            if files or reading.keys() - {"mapping"} or chosen.keys() - {"scale", "subject"}:
                raise ValueError(
                    "with --url, only --subject and --scale choose the runs, and no file is read"
                )
            runs = _from_service(url, old, new, subject, scale or "default", config)
        elif files:
            runs = evals.find_runs(files, old, new, reading, **chosen)
        else:
            runs = [evals.read_run(path, reading, **chosen) for path in _existing(old, new)]
        stated = stated_settings(config, runs[1].scale, bank=bank, false_alarm_rate=false_alarm_rate)
        if lower_is_better is None and url is None:  # a service has turned its scores itself
            lower_is_better = stated.get("lower_is_better") or None
        result = evals.compare(
            *runs,
            margin=margin,
            lower_is_better=lower_is_better,
            allow_incomplete=allow_incomplete,
            **among(stated, "bank", "false_alarm_rate"),
        )
        if output == "json":
            typer.echo(msgspec.json.format(msgspec.json.encode(result)))
        else:
            typer.echo(as_text(result) if output == "text" else as_markdown(result))
    raise typer.Exit(EXIT_CODES[result.verdict])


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


def _existing(*names: str) -> list[Path]:
    for name in names:
        if not name or not Path(name).exists():
            raise ValueError(f"there is no file or folder {name!r}; a version needs --from FILE or --url")
    return [Path(name) for name in names]


def _from_service(
    url: str, old: str, new: str, subject: str | None, scale: str, config: Path | None
) -> list["Run"]:
    from ogive.analysis.evals.runs import service_run
    from ogive.schema.settings import load_settings

    if subject is None:
        raise ValueError("--url needs --subject, to say whose versions these are")
    with client_for(load_settings(config=config, url=url)) as client:
        return [service_run(client, subject, version, scale) for version in (old, new)]
