"""One verdict on a release: several metrics, scales, subjects and ratios at one false-alarm rate."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from msgspec import Struct, structs

from ogive.formats.tables.whole_files import Origin, name_of, origins_in
from ogive.schema.column_names import Overrides

from .comparison import Comparison, Verdict, check_rate, compare
from .pairing import Pair, pair_up
from .ratios import Limit, Ratio, compare_ratio, has_values
from .results import Paths, Results, listed, metrics_of_table
from .runs import Run, divided, service_run
from .service import Service

ScaleSettings = Callable[[str], Mapping[str, Any]]
_GRAVEST_FIRST: tuple[Verdict, ...] = ("regression", "ambiguous", "incomplete", "pass")


class GateReport(Struct):
    """What `gate` found.

    Attributes:
        verdict: The gravest of the checks' verdicts.
        false_alarm_rate: The chance that an unchanged model fails any of the checks.
        comparisons: For each metric, scale or subject, by its name.
        ratios: For each limit on latency or cost, by its name.
        incomplete: Why a pass cannot be vouched for, beyond what each comparison says.
        notes: What else a reader should know, such as the scales that only NEW has.

    >>> from pathlib import Path
    >>> _ = Path("run.csv").write_text("subject,scale,item,score\\nm,facts,q1,1\\nm,style,q1,0")
    >>> list(gate("run.csv", "run.csv").comparisons)
    ['facts', 'style']
    """

    verdict: Verdict
    false_alarm_rate: float
    comparisons: dict[str, Comparison]
    ratios: dict[str, Ratio]
    incomplete: list[str]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def only(self) -> Comparison | None:
        """The comparison, if it is all there is to report."""
        if len(self.comparisons) > 1 or self.ratios or self.incomplete or self.notes:
            return None
        return next(iter(self.comparisons.values()))


@dataclass(frozen=True)
class _Check:
    """One comparison of scores. `rows` are the runs' responses, which a service does not give."""

    metric: str | None
    scale: str
    subject: str | None
    old: Run
    new: Run
    rows: tuple[pl.DataFrame, pl.DataFrame] | None = None


def gate(
    old: Origin,
    new: Origin,
    *,
    within: Paths | None = None,
    client: Service | None = None,
    metrics: Sequence[str] = (),
    scales: Sequence[str] = (),
    margin: float = 0.0,
    margins: Mapping[str, float] | None = None,
    ratios: Mapping[str, float] | None = None,
    lower_is_better: bool | Collection[str] | None = None,
    false_alarm_rate: float | None = None,
    allow_incomplete: bool = False,
    overrides: Overrides | None = None,
    settings: ScaleSettings | None = None,
    **chosen: Any,
) -> GateReport:
    """Runs every check on a release, and divides one false-alarm rate equally among them.

    Each metric on each scale is a check. So is each subject where eval logs hold several, and each ratio.

    Args:
        old: A file or folder of the baseline. With `within` or `client`, a version, step or subject.
        new: The same for the release to judge.
        within: Files that hold both runs.
        client: A `Client` of a service that holds both. It needs `subject`.
        metrics: Metrics of the logs, or columns of the tables. By default, the usual one.
        scales: By default, all that the files hold.
        margin: Drops of up to this many points in 100 do not matter.
        margins: The same for single metrics or scales, by name.
        ratios: The factor by which a statistic may rise, such as `{"seconds:p95": 1.2, "cost": 1.1}`.
        lower_is_better: For all scores, or the names of the metrics and scales where it is so.
        false_alarm_rate: The chance that an unchanged model fails. By default the scales' lowest, or 0.05.
        allow_incomplete: Let incomplete runs pass on what they have.
        overrides: As for `read_table`.
        settings: Gives a scale's `bank`, `lower_is_better` and `false_alarm_rate`, where it has them.
        **chosen: `subject`, `version` or `step`, to choose rows on both sides.

    Returns:
        The verdict, and each check's findings.

    Raises:
        ValueError: A file cannot be read, a name matches nothing, or it is unclear which runs to compare.

    >>> from pathlib import Path
    >>> for name, seconds in ("old.csv", 2), ("new.csv", 3):
    ...     rows = [f"m,q{number},1,{seconds + number / 100}" for number in range(100)]
    ...     _ = Path(name).write_text("\\n".join(["subject,item,score,seconds", *rows]))
    >>> report = gate("old.csv", "new.csv", ratios={"seconds:median": 1.2})
    >>> report.verdict, round(report.ratios["seconds:median"].ratio, 1)
    ('regression', 1.4)
    """
    limits = [Limit.parse(name, factor) for name, factor in (ratios or {}).items()]
    incomplete: list[str] = []
    notes: list[str] = []
    within = [] if within is None else origins_in(within)
    if client:
        if limits or metrics or within:
            raise ValueError("a service gives scores by scale; metrics and ratios need the runs' files")
        checks = _from_service(client, str(old), str(new), scales, chosen.get("subject"))
    else:
        source = _Files(old, new, within, overrides or {}, scales, chosen)
        checks = source.checks(metrics, [limit.column for limit in limits], incomplete, notes)

    margins = margins or {}
    minimised = () if isinstance(lower_is_better, bool | None) else lower_is_better
    _require_known([*margins, *minimised], checks)
    stated = {check.scale: settings(check.scale) if settings else {} for check in checks}
    if false_alarm_rate is None:
        false_alarm_rate = min(each.get("false_alarm_rate", 0.05) for each in stated.values())
    check_rate(false_alarm_rate)
    measured = _measured(checks, limits)
    count = len(checks) + len(measured)

    comparisons = {}
    for name, check in _named(checks).items():
        lower = lower_is_better if isinstance(lower_is_better, bool) else None
        if check.metric in minimised or check.scale in minimised:
            lower = True
        elif lower is None and not check.new.oriented:
            lower = stated[check.scale].get("lower_is_better") or None
        comparisons[name] = compare(
            check.old,
            check.new,
            bank=stated[check.scale].get("bank"),
            margin=margins.get(check.metric or "", margins.get(check.scale, margin)),
            false_alarm_rate=false_alarm_rate / count,
            lower_is_better=lower,
            allow_incomplete=allow_incomplete,
        )

    found = {}
    for name, (check, rows, limit) in measured.items():
        links = check.old.clusters, check.new.clusters
        found[name] = result = compare_ratio(*rows, links, limit, false_alarm_rate, count)
        if result.incomplete:
            incomplete.append(f"{name}: {result.incomplete}")
        if allow_incomplete and result.verdict == "incomplete":
            found[name] = structs.replace(result, verdict="pass")

    verdicts = {*(each.verdict for each in comparisons.values()), *(each.verdict for each in found.values())}
    if incomplete and not allow_incomplete:
        verdicts.add("incomplete")
    verdict = next(each for each in _GRAVEST_FIRST if each in verdicts)
    return GateReport(verdict, false_alarm_rate, comparisons, found, _once(incomplete), _once(notes))


@dataclass(frozen=True)
class _Files:
    """Where the two sides are."""

    old: Origin
    new: Origin
    within: Sequence[Origin]
    overrides: Overrides
    scales: Sequence[str]
    chosen: Mapping[str, Any]

    def checks(
        self, metrics: Sequence[str], columns: Sequence[str], incomplete: list[str], notes: list[str]
    ) -> list[_Check]:
        first = self.within[0] if self.within else self.old
        usual = [name for name in metrics_of_table(first, self.overrides) if name not in columns]
        wanted: Sequence[str | None] = metrics or usual or [self.overrides.get("metric")]
        checks = []
        for metric in dict.fromkeys(wanted):
            before, after, others = self._sides(metric, _once(columns))
            checks += [
                self._check(metric, pair, others) for pair in pair_up(before, after, incomplete, notes)
            ]
        return checks

    def _sides(self, metric: str | None, columns: list[str]) -> tuple[Results, Results, Results | None]:
        overrides = {**self.overrides, "metric": metric} if metric else self.overrides

        def read(paths: Paths) -> Results:
            results = Results.read(paths, overrides, self.chosen.get("subject"), columns)
            for scale in self.scales:
                results.where(scale=scale)  # refuses one that is absent
            if self.scales:
                results = replace(results, rows=results.rows.filter(pl.col("scale").is_in(self.scales)))
            return results.where(**self.chosen)

        if self.within:
            return divided(read(self.within), str(self.old), str(self.new))
        return read(self.old), read(self.new), None

    def _check(self, metric: str | None, pair: Pair, others: Results | None) -> _Check:
        if others:
            others = replace(others, rows=others.rows.filter(scale=pair.scale))
        old = Run.of(pair.old, name_of(self.old), others)
        new = Run.of(pair.new, name_of(self.new), others)
        return _Check(metric, pair.scale, pair.subject, old, new, (pair.old.rows, pair.new.rows))


def _from_service(
    client: Service, old: str, new: str, scales: Sequence[str], subject: str | None
) -> list[_Check]:
    if subject is None:
        raise ValueError("--url needs --subject, to say whose versions these are")
    return [
        _Check(
            None,
            scale,
            None,
            service_run(client, subject, old, scale),
            service_run(client, subject, new, scale),
        )
        for scale in _once(scales) or ["default"]
    ]


def _named(checks: Sequence[_Check]) -> dict[str, _Check]:
    """Each check by what tells it from the others."""
    fields = ("metric", "scale", "subject")
    varying = [name for name in fields if len({getattr(check, name) for check in checks}) > 1]
    return {
        " / ".join(filter(None, (getattr(check, name) for name in varying))) or check.metric or "score": check
        for check in checks
    }


def _measured(
    checks: Sequence[_Check], limits: Sequence[Limit]
) -> dict[str, tuple[_Check, tuple[pl.DataFrame, pl.DataFrame], Limit]]:
    """Each limit on each pair of runs that has its column. All metrics of a run share one latency."""
    found = {}
    for limit in limits:
        having = [
            check
            for check in checks
            if check.metric == checks[0].metric and check.rows and has_values(check.rows[0], limit.column)
        ]
        if not having:
            raise ValueError(f"OLD has no value of {limit.column!r}")
        for name, check in _named(having).items():
            if check.rows:
                found[f"{name} / {limit.name}" if len(having) > 1 else limit.name] = check, check.rows, limit
    return found


def _require_known(names: Sequence[str], checks: Sequence[_Check]) -> None:
    known = _once([name for check in checks for name in (check.metric, check.scale) if name])
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"{listed(unknown)} is no metric or scale that is gated; those are {listed(known)}")


def _once(values: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(values))
