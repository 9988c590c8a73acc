"""Measures a table of kept responses."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence

import polars as pl

from ogive.engine.runner import RefitKind, Runner, Schedule
from ogive.formats.tables.screening import as_response_columns
from ogive.schema.events import Response
from ogive.schema.settings import Settings
from ogive.state.history.subject_history import SubjectHistory
from ogive.state.scale.scale import Scale
from ogive.state.subjects import names_of

from .table import column

# No estimate depends on these.
_ONLY_KEPT = ("id", "tags", "group", "cluster", "link", "seconds", "choice", "mode", "parent", "revision")
_ROWS_AT_ONCE = 1 << 18  # a whole number of steps


class CancelledError(Exception):
    pass


def in_time_order(table: pl.DataFrame) -> pl.DataFrame:
    """The rows that count, by time and then by subject. Those with no time go by their arrival alone."""
    time = column(table, "time")
    keys = pl.coalesce(time, "arrival"), pl.when(time.is_not_null()).then("subject"), "position"
    return table.filter(~pl.col("void")).sort(keys)


def as_taken(table: pl.DataFrame) -> pl.DataFrame:
    """The rows that count, in the order that they were first taken."""
    return table.filter(~pl.col("void")).sort("position")


class HistoryRunner(Runner):
    """For one scale. It refits at the counts of `schedule` or, with none, whenever a refit is due."""

    def __init__(self, settings: Settings, name: str, start: Scale, schedule: Schedule | None = None) -> None:
        super().__init__(settings, lambda _: start, selects=False)
        self.name = name
        self.scale = self.processor(name).scale
        self._is_scheduled = schedule is not None
        self._schedule = deque(refit for refit in schedule or () if refit[0] > start.responses)

    def start_from_summaries(self, histories: Sequence[SubjectHistory]) -> None:
        summarised = [history for history in histories if history.summary]
        names = [names_of(history.subject_field)[1] for history in summarised]
        records = [history.summary_record() or [] for history in summarised]
        self.subjects.put_records(self.subjects.slots_for(self.name, names), records)

    def measure(self, table: pl.DataFrame, stop: threading.Event | None = None) -> None:
        """Takes all rows, in their order."""
        for rows in table.drop("void", *_ONLY_KEPT, strict=False).iter_slices(_ROWS_AT_ONCE):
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
        if not self._is_scheduled:
            yield from super()._due_refits(scale)
        while self._schedule and self._schedule[0][0] <= scale.responses:
            yield self._schedule.popleft()[1]
