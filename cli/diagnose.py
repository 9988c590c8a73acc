"""`ogive diagnose`: checks a test or a benchmark."""

from typing import Annotated

import typer

from .reading import stated_settings
from .terminal import (
    REPORT,
    Config,
    Files,
    LowerIsBetter,
    MaxScore,
    Metric,
    MinScore,
    OneScale,
    OutFolder,
    check_folder,
    out,
    overrides_of,
    progress_bar,
    reporting_bad_input,
    tell_written,
    telling_runs,
)

_TABLES = ("items", "subjects", "pairs", "dif", "variance")


def diagnose(
    files: Files,
    folder: OutFolder,
    facet: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="A condition of measurement, such as a prompt format. Repeatable."
        ),
    ] = None,
    reliability: Annotated[
        float, typer.Option(help="Say how many items and judges it takes to reach this.")
    ] = 0.9,
    false_discovery_rate: Annotated[
        float | None, typer.Option(help="The share of flagged items that may be sound.", show_default="0.1")
    ] = None,
    lower_is_better: LowerIsBetter = None,
    scale: OneScale = None,
    metric: Metric = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """Check a test or a benchmark, and say what to fix.

    Finds broken, redundant and biased items, and reports dimensions, reliability and saturation.
    """
    from ogive.analysis.diagnose.diagnosis import diagnose as check
    from ogive.formats.text.writing import write_csv
    from ogive.models.diagnostics.faults import FALSE_DISCOVERY_RATE
    from ogive.reports.pages.diagnosis import write_diagnosis
    from ogive.reports.pages.diagnosis_advice import advice_on

    def is_turned(name: str) -> bool:
        return stated_settings(config, name, lower_is_better=lower_is_better).get("lower_is_better") is True

    tables = {f"{name}.csv": name for name in _TABLES}
    with reporting_bad_input():
        if not 0 < reliability < 1:
            raise ValueError(f"--reliability is {reliability:g}, and must be between 0 and 1")
        check_folder(folder, tables, [*files])
        reading = overrides_of(config, metric=metric, min_score=min_score, max_score=max_score)
        with progress_bar() as bar:
            bar.add_task("Diagnosing", total=None)
            found = check(
                files,
                facets=facet or (),
                scale=scale,
                false_discovery_rate=FALSE_DISCOVERY_RATE
                if false_discovery_rate is None
                else false_discovery_rate,
                lower_is_better=is_turned,
                overrides=reading,
                on_run=telling_runs(),
            )
            folder.mkdir(parents=True, exist_ok=True)
            for file, name in tables.items():
                write_csv(getattr(found, name), folder / file, decimals=6)
            write_diagnosis(folder / REPORT, found, ", ".join(path.name for path in files), reliability)
    for name, each in found.scales.items():
        size = f"subjects: {each.scores.subjects:,}; items: {each.scores.items:,}"
        out.print(f"\nscale {name!r}; {size}" if len(found.scales) > 1 else size)
        for advice in advice_on(each, reliability):
            out.print(f"- {advice.headline} {advice.detail}")
        for note in each.notes:
            out.print(f"note: {note}")
    for note in found.notes:
        out.print(f"note: {note}")
    tell_written(folder, tables)
