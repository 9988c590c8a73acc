"""Measures a scale's corrected history from the start, as if it had been right all along."""

import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from msgspec import Struct

from ogive.engine.fit import dynamics
from ogive.engine.monitor.alerts import counterparts
from ogive.engine.runner import Runner
from ogive.formats.tables.screening import as_response_columns
from ogive.schema.events import Response
from ogive.schema.outputs import Alert
from ogive.schema.settings import Settings
from ogive.state.history.subject_history import SubjectHistory
from ogive.state.scale.banking import rename_item, rename_skill
from ogive.state.scale.log import RefitKind, ScaleLog
from ogive.state.scale.scale import Scale
from ogive.state.subject.head import SeenId
from ogive.state.subject.packing import IDS
from ogive.state.subjects import Subjects, names_of

from .corrections import corrected
from .ledger import correction_in, merges_in
from .recording import answer_key
from .table import column, table_of

# No estimate depends on these.
_ONLY_KEPT = (
    "id",
    "tags",
    "group",
    "cluster",
    "link",
    "seconds",
    "choice",
    "mode",
    "parent",
    "revision",
    "void",
)
_ROWS_AT_ONCE = 1 << 18  # a whole number of steps


class CancelledError(Exception):
    pass


class RecomputedParty(Struct, array_like=True):
    """A subject, judge, tutor or item, as the corrected history has it."""

    name: str
    record: list[bytes] | None  # None unless it is a subject with a history
    had_history: bool
    alerts: list[Alert]
    known_alerts: list[str]  # the ids of those that it had when the histories were read


class ScheduledRunner(Runner):
    """Refits a scale at the counts of responses at which it was refitted the first time.

    The service refits when it has time. Any other schedule would move abilities that no correction concerns.
    """

    def __init__(self, settings: Settings, name: str, start: Scale, log: ScaleLog) -> None:
        super().__init__(settings, lambda _: start, selects=False)
        self.name = name
        self.scale = self.processor(name).scale
        self._schedule = deque(refit for refit in log.refits if refit[0] > start.responses)

    def start_from_summaries(self, histories: Sequence[SubjectHistory]) -> None:
        summarised = [history for history in histories if history.summary]
        names = [names_of(history.subject_field)[1] for history in summarised]
        records = [history.summary_record() or [] for history in summarised]
        self.subjects.put_records(self.subjects.slots_for(self.name, names), records)

    def measure(self, table: pl.DataFrame, stop: threading.Event | None = None) -> None:
        """Takes the rows that count, in the order that they were first taken."""
        counted = table.drop(_ONLY_KEPT, strict=False).filter(~table["void"]).sort("position")
        for rows in counted.iter_slices(_ROWS_AT_ONCE):
            for _ in self.steps(self.name, as_response_columns(rows), rows["arrival"].to_numpy()):
                if stop and stop.is_set():
                    raise CancelledError

    def finish_schedule(self) -> None:
        """Fewer responses count now than did at the last refits."""
        for kind in dict.fromkeys(kind for _, kind in self._schedule):
            self.refit(self.name, kind)

    def batch_size(self, upcoming: Sequence[Response], scale: str = "default") -> int:
        size = super().batch_size(upcoming, scale)
        return min(size, self._schedule[0][0] - self.scale.responses) if self._schedule else size

    def _due_refits(self, scale: Scale) -> Iterator[RefitKind]:
        while self._schedule and self._schedule[0][0] <= scale.responses:
            yield self._schedule.popleft()[1]


@dataclass
class Recomputation:
    """All that a scale's estimates and alerts are made from. `run` shares nothing, so a thread may do it."""

    name: str
    settings: Settings
    summary: Scale  # it becomes the new scale
    log: ScaleLog
    histories: list[SubjectHistory]
    until: list[int] | None  # the last position to read of each history
    alerts: list[Alert]
    idle_since: float  # a run whose last response arrived before this has been closed
    stop: threading.Event = field(default_factory=threading.Event)

    def run(self) -> "Recomputed":
        table, counts = corrected(table_of(self.histories, self.until), self.log.in_force())
        summarised_alerts = set(self.summary.log.summarised_alerts)
        apply_renames(self.summary, self.log)
        runner = ScheduledRunner(self.settings, self.name, self.summary, self.log)
        runner.start_from_summaries(self.histories)
        runner.registry.add(alert for alert in self.alerts if alert.id in summarised_alerts)

        runner.measure(table, self.stop)
        self._close_idle_runs(runner, table)
        runner.finish_schedule()
        if runner.scale.fitted["dynamics_at"][0] and not runner.scale.joint_model.is_joint:
            dynamics.adopt(runner.scale, dynamics.fit(runner.histories(self.name), level=False))
        runner.solved(self.name)
        runner.follow_items(self.name)
        self._accept_again(runner)
        _remember_merged_ids(runner.subjects, self.name, table)
        return Recomputed(self, runner, counts)

    def _close_idle_runs(self, runner: Runner, table: pl.DataFrame) -> None:
        latest = table.filter(~pl.col("void")).group_by("subject").agg(pl.col("arrival").max())
        active = set(latest.filter(pl.col("arrival") >= self.idle_since)["subject"])
        for slot in runner.open_runs():
            if names_of(runner.subjects.fields[slot])[1] not in active:
                runner.close_run(self.name, slot)

    def _accept_again(self, runner: Runner) -> None:
        for name in {alert.name for alert in self.alerts if alert.status == "accepted"}:
            before = [alert for alert in self.alerts if alert.name == name]
            for old, new in counterparts(before, runner.registry.of_subject(self.name, name)):
                if old and new and old.status == "accepted":
                    runner.accept_alert(new)


class Recomputed:
    def __init__(self, source: Recomputation, runner: ScheduledRunner, counts: dict[str, int]) -> None:
        self.scale = runner.scale
        self.counts = counts  # of the responses that each correction changed
        self._runner = runner
        # A subject that has been silent since format 1 is its own summary, and stays as it is.
        kept = [history for history in source.histories if not history.is_format_1]
        names = [names_of(history.subject_field)[1] for history in kept]
        self._senders = {name for name, each in zip(names, kept, strict=True) if each.size or each.summarised}
        self._subjects = {*names, *(receiver for _, receiver in merges_in(source.log))}
        self._known_alerts = defaultdict[str, list[str]](list)
        for alert in source.alerts:
            self._known_alerts[alert.name].append(alert.id)

    def names(self) -> list[str]:
        alerted = {alert.name for alert in self._runner.registry.alerts.values()}
        return sorted(self._subjects | alerted | self._known_alerts.keys())

    def party(self, name: str) -> RecomputedParty:
        runner = self._runner
        record = None
        if name in self._subjects:
            (slot,) = runner.subjects.slots_for(runner.name, [name])
            record = runner.subjects.record_of(slot)
        alerts = runner.registry.of_subject(runner.name, name)
        return RecomputedParty(name, record, name in self._senders, alerts, self._known_alerts.get(name, []))


def apply_renames(scale: Scale, log: ScaleLog) -> None:
    """To the bank. One that was loaded after a renaming is taken as it is."""
    for stored in log.in_force():
        if stored.action == "rename" and stored.bank_version >= scale.bank_version:
            correction = correction_in(stored)
            if correction.where.item:
                rename_item(scale, correction.where.item, correction.to or "")
            else:
                rename_skill(scale, correction.where.skill or "", correction.to or "")


def succeed(old: Scale, new: Scale) -> None:
    """Gives a recomputed scale what does not come from the responses."""
    new.log = old.log
    new.log.reported_responses = -1
    new.merged = old.merged
    new.bank_digest = old.bank_digest
    new.fitted["bank_version"] = old.bank_version
    new.counts[:] = old.counts  # each subject moves in these as its record is replaced


def _remember_merged_ids(subjects: Subjects, scale: str, table: pl.DataFrame) -> None:
    """So that a response is known when it comes again under the name that it was merged into."""
    answers = table.filter(pl.col("subject") != pl.col("sender"), column(table, "id").is_not_null())
    answers = answers.with_columns(column(table, field) for field in ("item", "time", "id"))
    for (name,), own in answers.partition_by("subject", as_dict=True).items():
        (slot,) = subjects.slots_for(scale, [str(name)])
        remember(subjects, slot, [answer_key(*row) for row in own.select("item", "time", "id").iter_rows()])


MAX_REMEMBERED_IDS = 1 << 21


def remember(subjects: Subjects, slot: int, keys: Sequence[int]) -> None:
    """Adds to the ids that a subject knows from outside its history. The oldest make room."""
    added = SeenId.zeros(len(keys))
    added["key"] = keys
    record = subjects.record_of(slot)
    record[1 + IDS] = np.concatenate([subjects.rows(slot, IDS), added])[-MAX_REMEMBERED_IDS:].tobytes()
    subjects.put_records([slot], [record])
