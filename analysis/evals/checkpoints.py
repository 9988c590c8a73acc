"""The best checkpoint of a training run, and those that cannot be told from it.

The leader has the highest score. Each of the k - 1 others is tested against it, paired as in the gate, at
1 / (k - 1) of the rate. So the truly best checkpoint is called worse with at most that rate's chance.
"""

import re
from dataclasses import replace
from typing import Any, Literal

import polars as pl
from msgspec import Struct

from ogive.schema.column_names import Overrides

from .comparison import MOST_WITHOUT_SCORE, check_rate, compare, in_one_direction
from .results import NAMES, Paths, Results, listed
from .runs import Run


class Checkpoint(Struct):
    """Scores are in points. `gap` is its score less the best's on their shared items, with a 95% interval."""

    name: str
    subject: str
    version: str | None
    step: float | None
    standing: Literal["best", "tied", "worse", "incomplete"]
    items: int  # that have a score
    score: float
    gap: float
    low: float
    high: float
    p_value: float  # that it is worse than the best, corrected for all the tests


class Selection(Struct):
    """What `best_checkpoint` found.

    Attributes:
        best: The name of the checkpoint with the best score.
        tied: The names of those that are not shown to be worse.
        false_alarm_rate: The chance that the truly best checkpoint is called worse.
        lower_is_better: The best has the lowest score.
        checkpoints: All of them, the best first.
        notes: What else a reader should know.

    >>> from pathlib import Path
    >>> _ = Path("run.csv").write_text("subject,step,item,score\\nm,1,q1,0\\nm,2,q1,1")
    >>> best_checkpoint("run.csv").tied  # one item proves nothing
    ['step 1']
    """

    best: str
    tied: list[str]
    false_alarm_rate: float
    lower_is_better: bool
    checkpoints: list[Checkpoint]
    notes: list[str]


def best_checkpoint(
    paths: Paths,
    overrides: Overrides | None = None,
    *,
    false_alarm_rate: float = 0.05,
    lower_is_better: bool | None = None,
    **chosen: Any,
) -> Selection:
    """Names the best of several runs of the same items, and those that cannot be told from it.

    Args:
        paths: Tables of responses, eval logs or folders of logs. Each subject, version and step is a run.
        overrides: As for `read_run`.
        false_alarm_rate: The chance that the truly best run is called worse.
        lower_is_better: The scores' direction. By default the responses give it, and else higher is better.
        **chosen: `scale` or `subject`, to narrow the field.

    Returns:
        The best run, those tied with it, and the figures of all.

    Raises:
        ValueError: The files hold several scales or fewer than two runs, or a run shares no item.

    >>> from pathlib import Path
    >>> rights = {100: 40, 200: 80, 300: 78}
    >>> rows = [f"m,{step},q{n},{int(n < right)}" for step, right in rights.items() for n in range(100)]
    >>> _ = Path("run.csv").write_text("\\n".join(["subject,step,item,score", *rows]))
    >>> found = best_checkpoint("run.csv")
    >>> found.best, found.tied
    ('step 200', ['step 300'])
    """
    results = Results.read(paths, overrides, chosen.get("subject")).where(**chosen)
    return select(results, false_alarm_rate, lower_is_better)


def select(results: Results, false_alarm_rate: float, lower_is_better: bool | None) -> Selection:
    check_rate(false_alarm_rate)
    notes: list[str] = []
    parts = _checkpoints(results, notes)
    runs, lower = in_one_direction(
        [_whole(part, name) for name, part in parts.items()], lower_is_better, notes
    )
    runs = [_without(run, "lower_is_better", pl.Boolean) for run in runs]
    scores = _scores_net_of_items(runs)
    most = max(run.items["score"].count() for run in runs)
    complete = [run for run in runs if run.items["score"].count() >= (1 - MOST_WITHOUT_SCORE) * most]
    complete = [run for run in complete if not any(log.shortfall for log in run.logs)] or complete
    sign = -1 if lower else 1
    leader = max(complete, key=lambda run: sign * scores[run.name])
    tests = len(runs) - 1

    checkpoints = []
    for run in sorted(runs, key=lambda run: (run is not leader, -sign * scores[run.name])):
        found = compare(leader, run, false_alarm_rate=false_alarm_rate / tests, lower_is_better=lower)
        change = found.overall
        notes += [_with_names(note, leader.name, run.name) for note in found.notes]
        standing: Literal["best", "tied", "worse", "incomplete"] = "tied"
        if run is leader:
            standing = "best"
        elif found.verdict == "regression":
            standing = "worse"
        elif run not in complete:
            standing = "incomplete"
        if found.verdict == "ambiguous":
            notes.append(f"{run.name} had other judges than {leader.name}, and too little links them")
        is_tested = sign * change.change < 0 and found.verdict != "ambiguous"
        own = parts[run.name].rows.row(0, named=True)
        checkpoints.append(
            Checkpoint(
                name=run.name,
                subject=own["subject"],
                version=own["version"],
                step=own["step"],
                standing=standing,
                items=run.items["score"].count(),
                score=round(100 * scores[run.name], 6),
                gap=change.change,
                low=0.0 if run is leader else change.low,
                high=0.0 if run is leader else change.high,
                p_value=min(change.p_value * tests, 1.0) if is_tested else 1.0,
            )
        )
    tied = [each.name for each in checkpoints if each.standing in ("tied", "incomplete")]
    return Selection(leader.name, tied, false_alarm_rate, lower, checkpoints, list(dict.fromkeys(notes)))


def _with_names(note: str, old: str, new: str) -> str:
    """The gate's notes speak of OLD and NEW."""
    return re.sub(r"\b(OLD|NEW)\b", lambda side: old if side[0] == "OLD" else new, note)


def _checkpoints(results: Results, notes: list[str]) -> dict[str, Results]:
    """Each run with a score, by a name made of what tells it from the others."""
    if len(scales := results.values("scale")) > 1:
        raise ValueError(f"{results.place} holds the scales {listed(scales)}: choose one with --scale")
    several_subjects = len(results.values("subject")) > 1
    found = {}
    for (subject, step), at_step in _split(results, "subject", "step").items():
        by_version = {(None,): at_step} if not at_step.varying_fields() else _split(at_step, "version")
        for (version,), part in by_version.items():
            if step is None and version is None and not several_subjects:
                version = part.values("version")[0]
            words = [
                subject if several_subjects else None,
                version,
                None if step is None else f"step {step:.15g}",
            ]
            name = " ".join(filter(None, words)) or subject
            if part.rows["error"].null_count():
                found[name] = part
            else:
                notes.append(f"{name} is left out: it has no score")
    if len(found) < 2:
        raise ValueError(
            f"{results.place} must hold two runs or more, each with its own step, version or subject"
        )
    return found


def _split(results: Results, *fields: str) -> dict[tuple[Any, ...], Results]:
    return {
        key: replace(
            results,
            rows=rows,
            logs=[log for log in results.logs if tuple(getattr(log, name) for name in fields) == key],
        )
        for key, rows in results.rows.partition_by(fields, as_dict=True).items()
    }


def _whole(results: Results, name: str) -> Run:
    """Only the overall score is tested, so skills and tags take none of the rate."""
    return _without(_without(Run.of(results, name), "skill", NAMES), "tag", NAMES)


def _without(run: Run, column: str, kind: Any) -> Run:
    return replace(run, items=run.items.with_columns(pl.lit(None, kind).alias(column)))


def _scores_net_of_items(runs: list[Run]) -> dict[str, float]:
    """Each run's mean score, with an item that it lacks filled in from the other runs and its own lead."""
    table = pl.concat(run.items.select("item", "score", name=pl.lit(run.name)) for run in runs).drop_nulls()
    table = table.with_columns(usual=pl.col("score").mean().over("item"))
    overall = table.unique("item").select(pl.col("usual").mean()).item()
    leads = table.group_by("name").agg((pl.col("score") - pl.col("usual")).mean().round(12))
    return {name: min(max(overall + lead, 0.0), 1.0) for name, lead in leads.iter_rows()}
