"""`ogive learning`: tells what practice taught from what changed between sessions."""

from .reading import among, bank_of, read_one_scale
from .terminal import (
    REPORT,
    BankFile,
    Config,
    Files,
    LowerIsBetter,
    MaxScore,
    MaybeOutFolder,
    Metric,
    MinScore,
    OneScale,
    check_folder,
    out,
    overrides_of,
    progress_bar,
    reporting_bad_input,
    tell_written,
)


def learning(
    files: Files,
    folder: MaybeOutFolder = None,
    bank: BankFile = None,
    lower_is_better: LowerIsBetter = None,
    scale: OneScale = None,
    metric: Metric = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """Tell learning within sessions from drift between them, and say whether practice caused a gain.

    With --out, it also writes each subject's mastery of each skill.
    """
    from ogive.analysis.learning.gains import learning as analyse
    from ogive.formats.text.writing import write_csv
    from ogive.reports.pages.learning import write_learning

    with reporting_bad_input():
        check_folder(folder, [], [*files])
        reading = overrides_of(config, metric=metric, min_score=min_score, max_score=max_score)
        with progress_bar() as bar:
            bar.add_task("Fitting", total=None)
            table, stated = read_one_scale(
                files, reading, config, scale, bank=bank, lower_is_better=lower_is_better
            )
            result = analyse(table, bank_of(stated), **among(stated, "session_gap_minutes"))
        tables = {f"{name}.csv": each for name, each in result.tables.items()}
        if folder:
            check_folder(folder, tables, [*files, stated.get("bank")])
            folder.mkdir(parents=True, exist_ok=True)
            for name, each in tables.items():
                write_csv(each, folder / name, decimals=9)
            write_learning(folder / REPORT, result, ", ".join(path.name for path in files))
    out.print("\n".join(result.findings), end="\n\n")
    for name, value, low, high, meaning in result.tables["effects"].iter_rows():
        figure = f"{value:>z8.4f}  {low:>z8.4f} to {high:>z8.4f}" if value == value else "not measurable"
        out.print(f"{name:<15}{figure:>30}  {meaning}")
    out.print("\nrule       log evidence  probability")
    for rule, evidence, probability in result.tables["rules"].iter_rows():
        out.print(f"{rule:<9}{evidence:>14.1f}{probability:>13.3f}")
    for note in result.notes:
        out.print(f"note: {note}")
    if folder:
        tell_written(folder, tables)
