"""Folds the older half of a history that has outgrown its bound into the summaries of subject and scale."""

import polars as pl
from msgspec import Struct

from ogive.engine.runner import Schedule
from ogive.schema.outputs import Alert
from ogive.schema.settings import Settings
from ogive.state.format import key_of
from ogive.state.history.blocks import first_position
from ogive.state.history.id_index import keys_of
from ogive.state.history.subject_history import SubjectHistory
from ogive.state.scale.log import ScaleLog
from ogive.state.scale.scale import Scale
from ogive.state.subject.packing import IDS
from ogive.state.subjects import Subjects, names_of

from .corrections import corrected
from .history_runner import HistoryRunner, in_time_order
from .recompute import remember
from .table import table_of


class Fold(Struct, array_like=True):
    """A subject's record after the entries before a position."""

    name: str
    before: int
    record: list[bytes]


def fold(
    history: SubjectHistory,
    summary: Scale,
    log: ScaleLog,
    alerts: list[Alert],
    settings: Settings,
    schedule: Schedule | None = None,
) -> Fold:
    """Also adds those entries to the scale's summary, unless an interrupted fold has done so."""
    scale, name = names_of(history.subject_field)
    before = summary.log.folded_before.get(key_of(name), 0)
    is_resumed = before > first_position(history.blocks[0])
    if is_resumed:
        summary = Scale.from_bytes(summary.to_bytes())
    else:
        before = first_position(history.blocks[history.block_count // 2])
    corrections = [each for each in log.in_force() if each.action != "merge"]
    table = corrected(table_of([history]), corrections).table.filter(pl.col("position") < before)

    runner = HistoryRunner(settings, scale, summary, schedule)
    runner.start_from_summaries([history])
    runner.measure(in_time_order(table))
    (slot,) = runner.subjects.slots_for(scale, [name])
    if "id" in table:
        remember(runner.subjects, slot, keys_of(table["id"].drop_nulls().to_list()).tolist())

    sequence = runner.subjects.records.heads["sequence"][slot]
    raised = [alert.id for alert in alerts if alert.name == name and alert.sequence <= sequence]
    summary.log.summarised_alerts = list({*summary.log.summarised_alerts, *raised})
    summary.log.folded_before[key_of(name)] = before
    return Fold(name, before, runner.subjects.record_of(slot))


def adopt_fold(subjects: Subjects, slot: int, folded: Fold) -> None:
    history = subjects.histories[slot]
    if not history.blocks or first_position(history.blocks[0]) >= folded.before:
        return  # it has been adopted already, or the subject was erased meanwhile
    history.drop_before(folded.before)
    history.set_summary(folded.record)
    record = subjects.record_of(slot)
    record[1 + IDS] = folded.record[1 + IDS]
    subjects.put_records([slot], [record])
    subjects.id_index.index([slot], [history])
