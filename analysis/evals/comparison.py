"""The release gate: lines two runs up by item, and says whether the new one may pass."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from ogive.formats.banks.reading import read_bank
from ogive.formats.eval_logs.settings import differing
from ogive.formats.tables.whole_files import Origin
from ogive.formats.text.source import StrPath
from ogive.formats.text.wording import counted
from ogive.models.bank import Bank
from ogive.models.dynamics.reruns import Vector
from ogive.models.evals import gate
from ogive.models.evals.ability import Curves

from .judge_summary import Judges
from .results import listed
from .runs import Run, by_unnamed_judge, cluster_numbers, read_run, sample_ids

if TYPE_CHECKING:
    from .judges import Judging

MOST_WITHOUT_SCORE = 0.05  # of a run's samples

Verdict = Literal["pass", "regression", "incomplete", "ambiguous"]
Kind = Literal["overall", "skill", "tag"]
Part = tuple[Kind, str | None, Vector]  # with its rows


class Change(Struct):
    """Scores are in points, from 0 to 100, and `change` is `new` less `old`, with a 95% interval."""

    kind: Kind
    name: str | None
    items: int
    old: float
    new: float
    change: float
    low: float
    high: float
    p_value: float  # one-sided, and corrected for all the tests
    verdict: Literal["regression", "improvement"] | None
    smallest_drop: float | None  # that had an 80% chance of failing the gate; None if none had


class Flip(Struct):
    item: str
    old: float
    new: float


class Coverage(Struct):
    """What one run holds. Each list names items."""

    name: str
    items: int
    samples: int
    errored: list[str]
    unscored: list[str]
    missing: list[str]  # that only the other run has


class Comparison(Struct):
    """What `compare` found. It has the fields of the command's JSON output.

    Attributes:
        verdict: `incomplete` and `ambiguous` mean that the runs cannot vouch for a pass.
        method: `paired` item by item, or linked through a `bank`.
        margin: The drop in points that was allowed.
        false_alarm_rate: The chance that an unchanged model fails this comparison.
        lower_is_better: A rise of the score is the regression.
        overall: The change on all items.
        parts: The change on each skill and tag: regressions first, then from the worst to the best.
        worse: The items that got worse, the largest moves first. Those of a log go by the tool's own ids.
        better: The same for the items that got better.
        old: What the old run has and lacks.
        new: The same for the new run.
        incomplete: Why the runs cannot vouch for a pass.
        notes: What else a reader should know, such as the settings in which two logs differ.
        judges: How the judges were linked, where the runs have more than one.
        clusters: How many independent groups the items form, if they are clustered.

    >>> from pathlib import Path
    >>> _ = Path("run.csv").write_text("subject,item,score\\nm,q1,1\\nm,q2,0")
    >>> compare("run.csv", "run.csv").passed
    True
    """

    verdict: Verdict
    method: Literal["paired", "bank"]
    margin: float
    false_alarm_rate: float
    lower_is_better: bool
    overall: Change
    parts: list[Change]
    worse: list[Flip]
    better: list[Flip]
    old: Coverage
    new: Coverage
    incomplete: list[str]
    notes: list[str]
    judges: Judges | None = None
    clusters: int | None = None

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"


def compare(
    old: Run | Origin,
    new: Run | Origin,
    *,
    bank: Bank | StrPath | None = None,
    margin: float = 0.0,
    false_alarm_rate: float = 0.05,
    lower_is_better: bool | None = None,
    allow_incomplete: bool = False,
) -> Comparison:
    """Tests whether a new run is worse than an old one, overall or in a skill or tag.

    Args:
        old: The baseline: a `Run`, or a file or folder that holds one run.
        new: The run to judge.
        bank: Item parameters, used if each run has items that the other lacks.
        margin: Drops of up to this many points in 100 do not matter.
        false_alarm_rate: The chance that an unchanged model fails, all tests together.
        lower_is_better: The scores' direction. By default the responses give it, and else higher is better.
        allow_incomplete: Let an incomplete run pass on what it has.

    Returns:
        The verdict, with the changes and the items behind it.

    Raises:
        ValueError: A file cannot be read or holds several runs, or the runs have nothing to compare.

    >>> from pathlib import Path
    >>> for name, right in ("old.csv", 80), ("new.csv", 70):
    ...     rows = [f"m,q{number},{int(number < right)}" for number in range(100)]
    ...     _ = Path(name).write_text("\\n".join(["subject,item,score", *rows]))
    >>> result = compare("old.csv", "new.csv")
    >>> result.verdict, result.overall.change, len(result.worse)
    ('regression', -10.0, 10)
    """
    if not 0 <= margin < 100:
        raise ValueError(f"the margin is {margin:g}, and must be at least 0 and below 100 points")
    check_rate(false_alarm_rate)
    old, new = (run if isinstance(run, Run) else read_run(run) for run in (old, new))
    bank = bank if bank is None or isinstance(bank, Bank) else read_bank(bank)
    _require_one_metric(old, new)
    notes = [*old.notes, *new.notes, *_remarks(old, new)]
    (old, new), lower = in_one_direction([old, new], lower_is_better, notes)
    table = old.items.join(
        new.items, "item", how="full", coalesce=True, suffix="_new", maintain_order="left_right"
    )
    names = sample_ids([*old.logs, *new.logs])
    before, after = _coverage(old, table, "", names), _coverage(new, table, "_new", names)
    bank = bank if before.missing and after.missing else None
    clusters = cluster_numbers(table["item"], old.clusters, new.clusters)
    measure = _paired(clusters) if bank is None else _linked(bank, table["item"], clusters, notes)
    if judging := _judging(old, new, table["item"], clusters, lower, notes):
        table = judging.with_own_scores(table)
        measure = _net_of_judges(judging, measure, bank is None)
    parts = _parts(table)

    def changes(old_scores: pl.Expr, new_scores: pl.Expr) -> list[Change]:
        scores = table.select(a=old_scores, b=new_scores).to_numpy().T
        return _changes(parts, measure, scores, false_alarm_rate, margin, lower)

    found = changes(pl.col("score"), pl.col("score_new"))
    if not found:
        raise ValueError(_nothing_to_compare(old, new, bank))
    judges = judging.summary(table["score", "score_new"].to_numpy().T, bank is None) if judging else None
    if judges:
        judges.regrade = [names.get(name, name) for name in judges.regrade]
    is_ambiguous = judges is not None and judges.shift is None
    if is_ambiguous:
        found = [replace(change, verdict=None, smallest_drop=None) for change in found]
    regressed = any(change.verdict == "regression" for change in found)
    incomplete = _shortfalls(old, new, after.missing if bank is None else [])
    cluster_count = None if clusters is None else len(np.unique(clusters))
    if cluster_count and 0.5**cluster_count > false_alarm_rate:
        incomplete.append(
            f"the items form only {counted(cluster_count, 'cluster')}, too few to show any drop"
        )
    if judging and judges and judges.old != judges.new and judging.has_same_outputs:
        incomplete.append("the runs have the same `output` ids, so only their judges were compared")
    if not (regressed or is_ambiguous) and (after.errored or after.unscored):
        pessimistic = changes(_with_failures("", lower), _with_failures("_new", lower))
        if hidden := next((change for change in pessimistic if change.verdict == "regression"), None):
            where = "overall" if hidden.name is None else f"in the {hidden.kind} {hidden.name!r}"
            incomplete.append(
                f"errors may hide a regression {where}: with every sample that has no score counted as a"
                f" failure, the change is {hidden.change:+.1f} points"
            )
    sign = -1 if lower else 1
    verdict: Verdict = "pass"
    if is_ambiguous:
        verdict = "ambiguous"
    elif regressed:
        verdict = "regression"
    elif incomplete and not allow_incomplete:
        verdict = "incomplete"
    return Comparison(
        verdict,
        "paired" if bank is None else "bank",
        margin,
        false_alarm_rate,
        lower,
        overall=found[0],
        parts=sorted(found[1:], key=lambda part: (part.verdict != "regression", sign * part.change)),
        worse=_flips(table, -sign, names),
        better=_flips(table, sign, names),
        old=before,
        new=after,
        incomplete=incomplete,
        notes=notes,
        judges=judges,
        clusters=cluster_count,
    )


def check_rate(rate: float) -> None:
    if not 1e-9 <= rate < 0.5:
        raise ValueError(f"the false-alarm rate is {rate:g}, and must be from 1e-9 to below 0.5")


def in_one_direction(runs: list[Run], stated: bool | None, notes: list[str]) -> tuple[list[Run], bool]:
    """The runs with all their scores pointing one way, and whether lower is then better.

    `stated` overrides a log that says lower is better. A log-likelihood is better when higher, whichever
    way its perplexity is said to point.
    """
    if stated and any(run.oriented for run in runs):
        raise ValueError(
            "a service turns its scores itself: set `lower_is_better` on its scale, and not here"
        )
    if not any(run.items["lower_is_better"].count() for run in runs):
        return runs, bool(stated)
    items = pl.concat(run.items.select("item", "lower_is_better") for run in runs)
    own = pl.col("lower_is_better")
    is_lower = own.fill_null(False) if stated is None else own.fill_null(True) & stated
    items = items.group_by("item").agg(own.max())
    lower = items.filter(is_lower)["item"]
    if len(lower) in (0, len(items)) and not any(run.oriented for run in runs):
        return runs, len(lower) > 0
    notes.append(
        f"lower is better on {len(lower):,} of the items, whose scores are shown as 100 less their own"
    )
    return [run if run.oriented else run.turned(lower) for run in runs], False


# From both runs' scores on all items, the evidence on some rows; None if those hold nothing to compare.
Measure = Callable[[Vector, Vector], gate.Evidence | None]


def _paired(clusters: Vector | None) -> Measure:
    def measure(scores: Vector, rows: Vector) -> gate.Evidence | None:
        rows = rows[~np.isnan(scores[:, rows]).any(axis=0)]
        if not len(rows):
            return None
        return gate.paired(scores[0, rows], scores[1, rows], None if clusters is None else clusters[rows])

    return measure


def _linked(bank: Bank, items: pl.Series, clusters: Vector | None, notes: list[str]) -> Measure:
    place = {item: at for at, item in enumerate(bank.items) if np.isfinite(bank.b[at])}
    places = np.array([place.get(item, -1) for item in items])
    if unknown := items.filter(places < 0).to_list():
        notes.append(
            f"items left out for having no difficulty in the bank: {len(unknown):,} ({listed(unknown)})"
        )
    curves = Curves.of(bank)

    def measure(scores: Vector, rows: Vector) -> gate.Evidence | None:
        rows = rows[places[rows] >= 0]
        if np.isnan(scores[:, rows]).all(axis=1).any():
            return None
        return gate.linked(
            curves.of_items(places[rows]),
            scores[0, rows],
            scores[1, rows],
            None if clusters is None else clusters[rows],
        )

    return measure


def _judging(
    old: Run, new: Run, items: pl.Series, clusters: Vector | None, lower: bool, notes: list[str]
) -> "Judging | None":
    """None where there is no change of judge to allow for."""
    if old.logs and new.logs and old.grades.is_empty() != new.grades.is_empty():
        old, new = (by_unnamed_judge(run) if run.grades.is_empty() else run for run in (old, new))
    before, after = (set(run.grades["judge"].unique()) for run in (old, new))
    if bool(before) != bool(after):
        notes.append(f"only {'OLD' if before else 'NEW'} names its judges, so they are taken to be the same")
    if not (before and after and len(before | after) > 1):
        return None
    from .judges import Judging  # SciPy is slow to import

    return Judging(old, new, items, clusters, lower)


def _net_of_judges(judging: "Judging", raw: Measure, is_paired: bool) -> Measure:
    def measure(scores: Vector, rows: Vector) -> gate.Evidence | None:
        return (evidence := raw(scores, rows)) and judging.net(evidence, scores, rows, is_paired)

    return measure


def _parts(table: pl.DataFrame) -> list[Part]:
    """All items, then each skill and tag that is not all of them."""
    table = table.with_row_index("row")
    parts: list[Part] = [("overall", None, table["row"].to_numpy())]
    kinds: tuple[Kind, Kind] = "skill", "tag"
    for kind in kinds:
        old, new = (
            table.select("row", name=kind + side).explode("name").drop_nulls() for side in ("", "_new")
        )
        labels = pl.concat([old, new]).unique()
        if kind == "tag" and len(old) and len(new):
            # A tag that only one run gives an item, such as "refused", may be the outcome itself.
            in_both = table["samples"].is_not_null() & table["samples_new"].is_not_null()
            agreed = old.join(new, ["row", "name"])
            labels = pl.concat([agreed, labels.filter(~in_both.gather(labels["row"]))])
        groups = labels.sort("name", "row").group_by("name", maintain_order=True).agg("row")
        parts += [(kind, name, np.array(rows)) for name, rows in groups.iter_rows() if len(rows) < len(table)]
    return parts


def _changes(
    parts: list[Part], measure: Measure, scores: Vector, rate: float, margin: float, lower_is_better: bool
) -> list[Change]:
    # Means of the same samples in another order differ in their last bits, which is no flip.
    scores = (1 - scores if lower_is_better else scores).round(12)
    measured = [(kind, name, evidence) for kind, name, rows in parts if (evidence := measure(scores, rows))]
    if not measured:
        return []
    overall, *others = (evidence for *_, evidence in measured)
    findings = gate.judge(overall, others, rate, margin / 100)
    return [
        _in_points(kind, name, finding, lower_is_better)
        for (kind, name, _), finding in zip(measured, findings, strict=True)
    ]


def _in_points(kind: Kind, name: str | None, finding: gate.Finding, lower_is_better: bool) -> Change:
    evidence, verdict, p_value, drop = finding
    old, change = evidence.before, evidence.change
    if lower_is_better:
        old, change = 1 - old, -change
    low, high = gate.interval(change, evidence.se)
    low, high = max(low, -1), min(high, 1)
    old, new, change, low, high = map(_points, (old, old + change, change, low, high))
    return Change(
        kind, name, evidence.items, old, new, change, low, high, p_value, verdict, drop and _points(drop)
    )


def _points(share: float) -> float:
    return round(100.0 * share, 6) + 0.0


def _with_failures(side: str, lower_is_better: bool) -> pl.Expr:
    """Each item's score if every sample without one had the worst."""
    lost = (pl.col(f"errored{side}") + pl.col(f"unscored{side}")) / pl.col(f"samples{side}")
    return pl.col(f"score{side}").fill_null(0) * (1 - lost) + lost * float(lower_is_better)


def _flips(table: pl.DataFrame, direction: int, names: dict[str, str]) -> list[Flip]:
    move = direction * (pl.col("score_new") - pl.col("score"))
    moved = table.filter(move > 1e-12).sort(move, descending=True, maintain_order=True)
    return [
        Flip(names.get(item, item), _points(old), _points(new))
        for item, old, new in moved["item", "score", "score_new"].rows()
    ]


def _coverage(run: Run, table: pl.DataFrame, side: str, names: dict[str, str]) -> Coverage:
    def shown(rows: pl.DataFrame) -> list[str]:
        return [names.get(item, item) for item in rows["item"]]

    return Coverage(
        run.name,
        len(run.items),
        int(run.items["samples"].sum()),
        errored=shown(run.items.filter(pl.col("errored") > 0)),
        unscored=shown(run.items.filter(pl.col("unscored") > 0)),
        missing=shown(table.filter(pl.col(f"samples{side}").is_null())),
    )


def _shortfalls(old: Run, new: Run, missing: list[str]) -> list[str]:
    reasons = [f"NEW lacks {len(missing):,} of OLD's {len(old.items):,} items"] if missing else []
    for side, run, other in ("OLD", old, new), ("NEW", new, old):
        reasons += [
            f"{side} did not finish {log.task!r}: {log.shortfall}" for log in run.logs if log.shortfall
        ]
        samples, errored, unscored = run.items.select("samples", "errored", "unscored").sum().row(0)
        if errored + unscored > MOST_WITHOUT_SCORE * samples:
            reasons.append(f"{side} has no score for {errored + unscored:,} of its {samples:,} samples")
        if 2 * len(run.items) < len(other.items) and not (missing and run is new):
            reasons.append(
                f"{side} has {len(run.items):,} items, under half of the other's {len(other.items):,}"
            )
    return reasons


def _remarks(old: Run, new: Run) -> list[str]:
    """What the logs say of their metrics and settings. Their remarks on single runs are told otherwise."""
    remarks = (
        line for log in (*old.logs, *new.logs) for line in log.remarks() if line.startswith(f"{log.tool}: ")
    )
    earlier = {log.task: log.settings for log in old.logs}
    changes = (
        f"{name} is {earlier[log.task].get(name, 'unset')} in OLD"
        f" and {log.settings.get(name, 'unset')} in NEW"
        for log in new.logs
        if log.task in earlier
        for name in differing([earlier[log.task], log.settings])
    )
    return list(dict.fromkeys([*remarks, *changes]))


def _require_one_metric(old: Run, new: Run) -> None:
    metrics = {log.task: log.metric for log in old.logs if log.metric}
    for log in new.logs:
        if log.metric and metrics.get(log.task, log.metric) != log.metric:
            problem = f"{log.task!r} is scored by {metrics[log.task]} in OLD and by {log.metric} in NEW"
            raise ValueError(f"{problem}; choose one that both have with --metric")


def _nothing_to_compare(old: Run, new: Run, bank: Bank | None) -> str:
    for run in old, new:
        if not run.items["score"].count():
            return f"{run.name} has no score: all its samples are errored or unscored"
    if bank is not None:
        return f"the bank must give a difficulty for a scored item of both {old.name} and {new.name}"
    examples = f"one has {old.items['item'][0]!r}, the other {new.items['item'][0]!r}"
    if old.logs and new.logs:
        examples += "; a log's question is known by its content, whatever its number"
    return f"{old.name} and {new.name} share no scored item ({examples}); link them with --bank"
