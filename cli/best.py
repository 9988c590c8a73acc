"""`ogive best`: the best checkpoint of a training run."""

from typing import Annotated, Literal

import typer

from .compare import FalseAlarmRate
from .reading import stated_settings
from .terminal import (
    Config,
    Files,
    LowerIsBetter,
    MaxScore,
    Metric,
    MinScore,
    OneScale,
    OneSubject,
    format_option,
    overrides_of,
    reporting_bad_input,
)


def best(
    files: Files,
    false_alarm_rate: FalseAlarmRate = None,
    lower_is_better: LowerIsBetter = None,
    output: Annotated[Literal["text", "json"], format_option] = "text",
    scale: OneScale = None,
    subject: OneSubject = None,
    metric: Metric = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """Name the best checkpoint of a run, and those that cannot be told from it.

    Each step, version or subject in the files is a checkpoint.
    """
    import msgspec

    from ogive.analysis.evals.checkpoints import select
    from ogive.analysis.evals.results import Results
    from ogive.analysis.evals.wording import selection_as_text

    with reporting_bad_input():
        reading = overrides_of(config, metric=metric, min_score=min_score, max_score=max_score)
        results = Results.read(files, reading, subject).where(scale=scale, subject=subject)
        stated = stated_settings(config, results.rows["scale"][0], false_alarm_rate=false_alarm_rate)
        if lower_is_better is None:
            lower_is_better = stated.get("lower_is_better") or None
        found = select(results, stated.get("false_alarm_rate", 0.05), lower_is_better)
    typer.echo(
        msgspec.json.format(msgspec.json.encode(found)) if output == "json" else selection_as_text(found)
    )
