"""`ogive diagnose`: checks a test or a benchmark."""

from pathlib import Path
from typing import Annotated

import typer

from .terminal import (
    Config,
    Files,
    MaxScore,
    Metric,
    MinScore,
    Step,
    Subject,
    Version,
    check_targets,
    out,
    overrides_of,
    progress_bar,
    reporting_bad_input,
    telling_runs,
)

_TABLES = ("items", "subjects", "pairs", "dif", "variance")


def diagnose(
    files: Files,
    folder: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="Where to write the report and tables.")
    ],
    facet: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="A condition of measurement, such as a prompt format. Repeatable."
        ),
    ] = None,
    reliability: Annotated[float, typer.Option(help="Say how many items and judges this one takes.")] = 0.9,
    false_discovery_rate: Annotated[
        float | None, typer.Option(help="The share of flagged items that may be sound; 0.1 by default.")
    ] = None,
    scale: Annotated[str | None, typer.Option(help="Check only this scale.")] = None,
    lower_is_better: Annotated[
        bool, typer.Option("--lower-is-better", help="Turn the scores around, as such a scale does.")
    ] = False,
    subject: Subject = None,
    version: Version = None,
    step: Step = None,
    metric: Metric = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """Check a test or a benchmark, and say what to fix.

    Finds broken, redundant and biased items, and reports dimensions, reliability and saturation.
    """
    from ..models.diagnostics.faults import FALSE_DISCOVERY_RATE
    from ..streams.diagnose import diagnose as check
    from ..streams.files import write_csv
    from .report.diagnosis import write_diagnosis
    from .report.diagnosis_advice import advice_on

    targets, page = {name: folder / f"{name}.csv" for name in _TABLES}, folder / "report.html"
    with reporting_bad_input():
        if not 0 < reliability < 1:
            raise ValueError(f"--reliability is {reliability:g}, and must be between 0 and 1")
        if folder.is_file():
            raise ValueError(f"{folder} is a file; --out names a folder")
        if folder.is_dir():
            check_targets([*targets.values(), page], [*files])
        overrides = overrides_of(
            config,
            subject=subject,
            version=version,
            step=step,
            metric=metric,
            min_score=min_score,
            max_score=max_score,
        )
        with progress_bar() as bar:
            bar.add_task("Diagnosing", total=None)
            found = check(
                files,
                facets=facet or (),
                scale=scale,
                false_discovery_rate=FALSE_DISCOVERY_RATE
                if false_discovery_rate is None
                else false_discovery_rate,
                lower_is_better=lower_is_better,
                overrides=overrides,
                on_run=telling_runs(),
            )
            folder.mkdir(parents=True, exist_ok=True)
            for name, path in targets.items():
                write_csv(getattr(found, name), path, decimals=6)
            write_diagnosis(page, found, ", ".join(path.name for path in files), reliability)
    for name, each in found.scales.items():
        size = f"subjects: {each.scores.subjects:,}; items: {each.scores.items:,}"
        out.print(f"\nscale {name!r}; {size}" if len(found.scales) > 1 else size)
        for advice in advice_on(each, reliability):
            out.print(f"- {advice.headline} {advice.detail}")
        for note in each.notes:
            out.print(f"note: {note}")
    for note in found.notes:
        out.print(f"note: {note}")
    out.print(f"wrote {page}, {targets['items']} and the other tables")
