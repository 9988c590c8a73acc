"""`ogive replay`: the service's engine over files, with no server."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

from .terminal import (
    BankFile,
    Config,
    Files,
    MaxScore,
    Metric,
    MinScore,
    OutFolder,
    Scale,
    Step,
    Subject,
    Version,
    err,
    out,
    overrides_of,
    progress_bar,
    reporting_bad_input,
    telling_runs,
    waiting,
)

if TYPE_CHECKING:
    from ogive.engine.replay import Replay
    from ogive.schema.settings import Settings

_ALERTS_SHOWN = 10


def replay(
    files: Files,
    folder: OutFolder,
    bank: BankFile = None,
    subject: Subject = None,
    version: Version = None,
    step: Step = None,
    scale: Scale = None,
    metric: Metric = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """Measure the responses in files, and write predictions, trajectories, alerts, a bank and a report.

    Bad rows are listed in rejected.jsonl, and the rest are measured.
    """
    from ogive.schema.settings import load_settings

    with reporting_bad_input():
        settings = load_settings(bank=bank, config=config)
        banks = [settings.of_scale(name).bank for name in ["", *settings.scales]]
        inputs = [*files, *filter(None, banks)]
        overrides = overrides_of(
            config,
            subject=subject,
            version=version,
            step=step,
            scale=scale,
            metric=metric,
            min_score=min_score,
            max_score=max_score,
        )
        done = replay_into(folder, files, settings, overrides, inputs)
    _tell(done, folder)


def replay_into(
    folder: Path,
    files: Sequence[Path],
    settings: "Settings",
    overrides: dict[str, str | float],
    inputs: Sequence[Path] = (),
) -> "Replay":
    """Results are moved into `folder` only when all are written, so a failure leaves an earlier run whole."""
    from tempfile import TemporaryDirectory

    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".replay-") as name:
        draft = Path(name)
        with (
            (draft / "predictions.csv").open("wb") as predictions,
            (draft / "rejected.jsonl").open("wb") as rejections,
        ):
            done = measure(files, settings, overrides, predictions, rejections)
        _write_results(done, draft, ", ".join(file.name for file in files))
        results = {result: folder / result.name for result in draft.iterdir()}
        if clash := {path.resolve() for path in results.values()} & {path.resolve() for path in inputs}:
            raise ValueError(f"{clash.pop()} is an input and would be overwritten: choose another --out")
        for result, target in results.items():
            result.replace(target)
    return done


def measure(
    files: Sequence[Path],
    settings: "Settings",
    overrides: dict[str, str | float],
    predictions: IO[bytes] | None = None,
    rejections: IO[bytes] | None = None,
) -> "Replay":
    from ogive.engine.replay import Replay
    from ogive.engine.warm_up import warm_up
    from ogive.formats.tables.screening import read_screened
    from ogive.formats.tables.wide.moodle_quizzes import MoodleQuizzes

    with waiting():
        warm_up(with_storage=False)
    with progress_bar() as bar:
        run = Replay(settings, predictions, rejections)
        tell = telling_runs()
        quizzes = MoodleQuizzes()
        for file in files:
            task = bar.add_task(file.name, total=1)
            for rows in read_screened(file, overrides, tell, quizzes):
                run.add(rows)
                bar.update(task, completed=rows.progress)
        measuring = bar.add_task("measuring", total=1)
        run.finish(lambda share: bar.update(measuring, completed=share))
    if not run.scored + run.errors:
        first = "".join(f"; {each.source}: {each.message}" for each in run.first_rejections[:1])
        raise ValueError(f"no response could be used{first}")
    for rejection in run.first_rejections[:5]:
        err.print(f"{rejection.source}: {rejection.message}")
    if rejected := run.rejected.total():
        err.print(
            f"Rows that could not be used: {rejected:,}.{' All are in rejected.jsonl.' * bool(rejections)}"
        )
    return run


def _write_results(run: "Replay", folder: Path, title: str) -> None:
    import msgspec

    from ogive.analysis.trajectory_table import trajectory_table
    from ogive.formats.banks.writing import write_bank
    from ogive.formats.text.writing import write_csv
    from ogive.reports.pages.overview import PredictionAccuracy, Summary, write_report
    from ogive.state.scale.banking import as_bank

    trajectories = trajectory_table(run.engine)
    write_csv(trajectories.drop("responses", "weight"), folder / "trajectories.csv", decimals=6)
    (folder / "alerts.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(run.engine.alerts))

    banks = {name: as_bank(processor.scale) for name, processor in run.engine.processors.items()}
    for name, file in _bank_files(list(banks)).items():
        write_bank(banks[name][0], folder / file, banks[name][1])
    summary = Summary(
        responses=run.scored,
        subjects=run.subjects,
        items=sum(len(bank) for bank, _ in banks.values()),
        errors=run.errors,
        duplicates=run.duplicates,
        rejected=run.rejected,
        first_rejections=run.first_rejections,
        accuracy={name: PredictionAccuracy(score.auc, score.log_loss) for name, score in run.scores.items()},
        responses_by_scale=run.scored_by_scale,
        leaderboards={name: run.engine.leaderboard(name) for name in run.engine.processors},
        judges={name: run.engine.judges(name) for name in run.engine.processors},
    )
    write_report(
        folder / "report.html",
        title=title,
        trajectories=trajectories,
        alerts=run.engine.alerts,
        summary=summary,
    )


def _bank_files(scales: list[str]) -> dict[str, str]:
    """Scales share no items, so each has a bank of its own. The first is items.csv."""
    import re

    others = enumerate(scales[1:], 2)
    return {scales[0]: "items.csv"} | {
        name: f"items-{n}-{re.sub(r'[^A-Za-z0-9]+', '_', name)[:40]}.csv" for n, name in others
    }


def _tell(run: "Replay", folder: Path) -> None:
    alerts = run.engine.alerts
    out.print(f"Responses: {run.scored:,}. Subjects: {run.subjects:,}. Alerts: {len(alerts):,}.")
    for name, score in list(run.scores.items())[:_ALERTS_SHOWN]:
        if score.auc is not None:
            has_bank = run.engine.processors[name].scale.bank_version > 0
            out.print(
                f"Next-answer prediction on scale {name}: AUC {score.auc:.3f}, log loss {score.log_loss:.3f}."
                + " These flatter a bank that was fitted to the same responses." * has_bank
            )
    for alert in sorted(alerts, key=lambda alert: (alert.status != "firing", alert.change))[:_ALERTS_SHOWN]:
        out.print(f"  {alert.kind}{f' ({alert.status})' * (alert.status != 'firing')}: {alert.message}")
    out.print(f"Open {folder / 'report.html'}")
