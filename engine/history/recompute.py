"""Measures a scale's corrected history from the start, as if it had been right all along.

What a service measures live depends on how responses fell into partitions and batches, and on when it had
time to refit. This does not. It takes the responses in order of time, as `ogive replay` does.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from msgspec import Struct

from ogive.engine.fit import dynamics
from ogive.engine.monitor.alerts import counterparts
from ogive.engine.runner import Runner, Schedule
from ogive.models.bank import Bank
from ogive.schema.outputs import Alert
from ogive.schema.settings import Settings
from ogive.state.history.subject_history import SubjectHistory
from ogive.state.scale.banking import load_bank, rename_item, rename_skill
from ogive.state.scale.log import ScaleLog
from ogive.state.scale.scale import Scale
from ogive.state.subject.head import SeenId
from ogive.state.subject.packing import IDS
from ogive.state.subjects import Subjects, names_of

from .corrections import corrected
from .history_runner import HistoryRunner, as_taken, in_time_order
from .ledger import correction_in, merges_in
from .recording import answer_keys
from .table import column, table_of


class RecomputedParty(Struct, array_like=True):
    """A subject, judge, tutor or item, as the corrected history has it."""

    name: str
    record: list[bytes] | None  # None unless it is a subject with a history
    had_history: bool
    alerts: list[Alert]
    known_alerts: list[str]  # the ids of those that it had when the histories were read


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
    banks: list[tuple[int, Bank]]  # that came after the summary, each with the position of that moment
    idle_since: float  # a run whose last response arrived before this has been closed
    schedule: Schedule | None = None  # of an `Engine`, whose own order and refits are then repeated
    stop: threading.Event = field(default_factory=threading.Event)

    def run(self) -> "Recomputed":
        table, counts = corrected(table_of(self.histories, self.until), self.log.in_force())
        summarised_alerts = set(self.summary.log.summarised_alerts)
        apply_renames(self.summary, self.log)
        runner = HistoryRunner(self.settings, self.name, self.summary, self.schedule)
        runner.start_from_summaries(self.histories)
        runner.registry.add(alert for alert in self.alerts if alert.id in summarised_alerts)

        rows = in_time_order(table) if self.schedule is None else as_taken(table)
        done = 0
        for end, _, event in sorted(self._events(rows), key=lambda each: each[:2]):
            runner.measure(rows[done:end], self.stop)
            if isinstance(event, Alert):
                self._accept_again(runner, event)
            else:
                load_bank(runner.scale, event)
                apply_renames(runner.scale, self.log)
                runner.follow_items(self.name)
            done = end
        runner.measure(rows[done:], self.stop)
        self._close_idle_runs(runner, table)
        runner.finish_schedule()
        if runner.scale.fitted["dynamics_at"][0] and not runner.scale.joint_model.is_joint:
            dynamics.adopt(runner.scale, dynamics.fit(runner.histories(self.name), level=False))
        runner.solved(self.name)
        runner.follow_items(self.name)
        for alert in self.alerts:  # any that were raised later this time than they had been accepted
            self._accept_again(runner, alert)
        _remember_moved(runner.subjects, self.name, table)
        return Recomputed(self, runner, counts)

    def _close_idle_runs(self, runner: Runner, table: pl.DataFrame) -> None:
        latest = table.filter(~pl.col("void")).group_by("subject").agg(pl.col("arrival").max())
        active = set(latest.filter(pl.col("arrival") >= self.idle_since)["subject"])
        for slot in runner.open_runs():
            if names_of(runner.subjects.fields[slot])[1] not in active:
                runner.close_run(self.name, slot)

    def _events(self, rows: pl.DataFrame) -> Iterator[tuple[int, int, Alert | Bank]]:
        """Each accepted alert and each bank, with the count of rows that come before it and its position."""
        for alert in self.alerts:
            if position := self.log.accepted.get(alert.id):
                is_earlier = pl.col("position") < position
                if alert.role == "subject":
                    is_earlier &= pl.col("subject") == pl.lit(alert.name)
                last = rows.select(pl.arg_where(is_earlier).max()).item()
                yield 0 if last is None else last + 1, position, alert
        # A bank holds for every response that came after it, also for one that is dated long before.
        for position, bank in self.banks:
            first = rows.select(pl.arg_where(pl.col("position") > position).min()).item()
            yield len(rows) if first is None else first, position, bank

    def _accept_again(self, runner: Runner, alert: Alert) -> None:
        if alert.status != "accepted":
            return
        before = [each for each in self.alerts if each.name == alert.name]
        for old, new in counterparts(before, runner.registry.of_subject(self.name, alert.name)):
            if old is alert and new:
                runner.accept_alert(new)


class Recomputed:
    def __init__(self, source: Recomputation, runner: HistoryRunner, counts: dict[str, int]) -> None:
        self.scale = runner.scale
        self.counts = counts  # of the responses that each correction changed
        self._runner = runner
        # A subject that has been silent since format 1 is its own summary, and stays as it is.
        kept = [history for history in source.histories if not history.is_format_1]
        names = [names_of(history.subject_field)[1] for history in kept]
        self._senders = {name for name, each in zip(names, kept, strict=True) if each.size or each.summarised}
        self._subjects = {*names, *(receiver for _, receiver in merges_in(source.log))}
        self._known_alerts = defaultdict[str, list[str]](list)
        self.take_place_of(source.alerts)

    def take_place_of(self, alerts: Sequence[Alert]) -> None:
        """Those of these alerts that the recomputation has not raised are to be withdrawn."""
        for alert in alerts:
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


def _remember_moved(subjects: Subjects, scale: str, table: pl.DataFrame) -> None:
    """So that a merged or renamed response is known when it comes again under its new names."""
    if "moved" not in table:
        return
    moved = table.filter(pl.col("moved").is_not_null(), ~pl.col("void"))
    moved = moved.select("subject", *(column(table, field) for field in ("item", "time", "id")))
    for (name,), own in moved.partition_by("subject", as_dict=True, include_key=False).items():
        (slot,) = subjects.slots_for(scale, [str(name)])
        remember(subjects, slot, [key for row in own.iter_rows() for key in answer_keys(*row)])


MAX_REMEMBERED_IDS = 1 << 21


def remember(subjects: Subjects, slot: int, keys: Sequence[int]) -> None:
    """Adds to the ids that a subject knows from outside its history. The oldest make room."""
    added = SeenId.zeros(len(keys))
    added["key"] = keys
    record = subjects.record_of(slot)
    record[1 + IDS] = np.concatenate([subjects.rows(slot, IDS), added])[-MAX_REMEMBERED_IDS:].tobytes()
    subjects.put_records([slot], [record])
