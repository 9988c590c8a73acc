"""Turns a table of scores that follows no tool's layout into responses."""

import math
from collections import Counter
from functools import partial

import numpy as np
import polars as pl

from ogive.formats.tables.batches import ROW, Batch
from ogive.formats.text.cells import ABSENT, to_score
from ogive.formats.text.source import FileError, Source
from ogive.models.bank import MAX_THRESHOLDS
from ogive.schema.column_names import RESPONSE_COLUMNS, explain_missing, plain_name

from . import summaries
from .grid import Grid
from .headings import (
    MAXIMUM_ROW,
    SUMMARY_ROW,
    is_number_in_a_list,
    is_numbered,
    is_part_of_a_name,
    role_of,
    stated_maximum,
)
from .subjects import full_names, identifiers, numbered_where_shared, turns, with_ids_where_shared

MAX_POINTS = 100  # above this a column holds ids or times, or needs a stated maximum
_HUGE = 1e100  # sums of squares stay finite, and the cell is refused later all the same
_UNANSWERED = (*ABSENT, "nan", ".", "-", "--", "\u2013", "\u2014", "absent", "abs", "excused", "ex")
_OCCASION = ("scale", "version", "step", "session", "time", "judge")


class ScoreMatrix:
    """Sets aside the rows that are no subjects and the columns that are no items, and says which.

    `fields` has the positions of the columns that are fields of a response, which hold for their whole row.
    """

    def __init__(self, source: Source, grid: Grid, fields: dict[str, int], has_max_score: bool) -> None:
        self._source = source
        self._grid = grid
        self._names = grid.header.names
        self._fields = fields
        self._has_max_score = has_max_score
        self._notes: list[str] = []
        self._others = [at for at in range(len(self._names)) if at not in fields.values()]
        self._items = np.array([at for at in self._others if role_of(self._names[at]) == "item"], int)
        self._points = self._scores_in(self._items)
        self._maxima = np.array([stated_maximum(self._names[at]) for at in self._items], float)

    def sums_up_to(self, position: int) -> bool:
        """Whether that column is the total of the items, in a table with about one row for each subject."""
        if "subject" in self._fields and 2 * self._grid[self._fields["subject"]].n_unique() <= len(
            self._grid
        ):
            return False
        self._keep_items_and_subjects()
        if len(self._items) < 2:
            return False
        total = np.nan_to_num(self._scores_in(np.array([position]))[:, 0])
        sums = np.nansum(self._points, axis=1)
        if len(self._grid) < summaries.FEWEST_ROWS:  # a score above 1 could not be a response's
            return not self._has_max_score and total.max() > 1 and bool(np.allclose(total, sums))
        return bool(summaries.are_multiples(total, sums))

    def responses(self) -> Batch:
        self._keep_items_and_subjects()
        grid = self._grid
        items = pl.Series([self._names[at] for at in self._items], dtype=pl.String)
        for name, count in Counter(items).most_common(1):
            if count > 1:
                raise self._source.error(grid.header.line, f"the item {name[:40]!r} has {count} columns")
        if len(items) < 2:
            raise self._neither(grid.header.line, "it does not have two columns of scores")

        subjects = self._subjects()
        fields = {name: grid[at] for name, at in self._fields.items()}
        fields["subject"] = pl.int_range(1, len(grid) + 1, eager=True) if subjects is None else subjects
        texts = grid.stacked(self._items)
        is_answered = grid.numbers(texts, lambda text: float(text.lower() not in _UNANSWERED)) == 1
        self._check_scores(texts, is_answered, is_named=subjects is not None)
        rows, columns = np.nonzero(is_answered)
        cells = pl.DataFrame(fields).cast(pl.String).insert_column(0, grid.lines.alias(ROW))[rows]
        cells = cells.with_columns(item=items[columns], score=texts[columns * len(grid) + rows])
        if not self._has_max_score:
            highest = np.ceil(np.fmax(np.nanmax(self._points, axis=0), 1))
            maxima = np.where(np.isnan(self._maxima), highest, self._maxima)
            if (maxima != 1).any():
                spelled = [f"{maximum:e}" for maximum in maxima]  # 1.250 could be read as thousands
                cells = cells.with_columns(max_score=pl.Series(spelled)[columns])
        self._note_columns_left_out()
        self._note_doubtful_items()
        return Batch(grid.header, cells, 1.0, notes=self._notes)

    def _scores_in(self, positions: summaries.Positions) -> summaries.Points:
        convert = partial(to_score, decimal_comma=self._grid.header.decimal_comma)
        return self._grid.numbers(self._grid.stacked(positions), convert).clip(-_HUGE, _HUGE)

    def _keep_items_and_subjects(self) -> None:
        is_maximum = self._labelled(MAXIMUM_ROW)
        for row in self._points[is_maximum]:
            self._maxima = np.where(np.isnan(row), self._maxima, row)
        self._drop_rows(is_maximum | self._labelled(SUMMARY_ROW))
        self._drop_items(np.isnan(self._points).all(axis=0) | (self._maxima == 0))
        if not len(self._items):
            return
        self._drop_rows(summaries.summary_rows(self._points))
        self._drop_items(np.isnan(self._points).sum(axis=0) == len(self._grid))
        is_unmarked = self._is_unmarked() & (not self._has_max_score)
        is_measurement = summaries.measurement_columns(self._points) & is_unmarked
        # With no column that could name the subjects, this may be a long table of ids, which is refused.
        if "subject" in self._fields or self._labels or is_measurement[0]:
            self._drop_items(is_measurement)
        self._drop_items(summaries.total_columns(self._points))
        self._drop_items(summaries.subtotal_columns(self._points))

    def _is_unmarked(self) -> summaries.Mask:
        """A numbered heading, or a stated maximum, marks an item whatever its scores are."""
        has_number = np.array([is_numbered(self._names[at]) for at in self._items], bool)
        return np.asarray(~has_number & np.isnan(self._maxima))

    def _labelled(self, pattern: str) -> summaries.Mask:
        """The rows whose name, or whose first text beside the scores, matches."""
        is_text = np.isnan(self._points).all(axis=0)
        scores = set(self._items[~is_text].tolist()) - {0}
        positions = [at for at in self._others if at not in scores]
        if "subject" in self._fields:
            positions.insert(0, self._fields["subject"])
        if not positions:
            return np.zeros(len(self._grid), bool)
        labels = pl.select(pl.coalesce([self._grid[at] for at in positions])).to_series()
        return labels.str.contains(pattern).fill_null(False).to_numpy()

    def _drop_rows(self, rows: summaries.Mask) -> None:
        if rows.any():
            lines = ", ".join(map(str, self._grid.lines.filter(rows).head(10)))
            self._notes.append(f"rows left out as totals, averages or maxima: line {lines}")
            self._grid = self._grid.without(rows)
            self._points = self._points[~rows]

    def _drop_items(self, columns: summaries.Mask) -> None:
        self._items = self._items[~columns]
        self._points = self._points[:, ~columns]
        self._maxima = self._maxima[~columns]

    @property
    def _labels(self) -> list[int]:
        """The columns that are neither items nor fields."""
        items = set(self._items.tolist())
        return [at for at in self._others if at not in items]

    def _note_columns_left_out(self) -> None:
        positions = np.array(
            [at for at in self._labels if role_of(self._names[at]) not in ("id", "name")], int
        )
        numeric = positions[~np.isnan(self._scores_in(positions)).all(axis=0)]
        if len(numeric):
            shown = ", ".join(repr(self._names[at][:40]) for at in numeric[:20])
            self._notes.append(
                f"columns left out as totals or as facts about the subject: {shown};"
                " an item is kept under a heading with its number and maximum, such as 'Q7 /10'"
            )

    def _note_doubtful_items(self) -> None:
        """Among numbered items, a column with another kind of heading may be a fact about the subject."""
        unmarked = self._items[self._is_unmarked()]
        if 0 < 2 * len(unmarked) < len(self._items):
            shown = ", ".join(repr(self._names[at][:40]) for at in unmarked[:20])
            self._notes.append(
                f"columns taken as items, though not numbered like the others: {shown};"
                " delete those that hold no scores"
            )

    def _subjects(self) -> pl.Series | None:
        """None if no column names them."""
        labels = [self._grid[at] for at in self._labels]
        ids = identifiers(labels)
        names = self._naming_column(labels)
        if names is None or is_part_of_a_name(names.name):
            whole_names = full_names([column for column in labels if role_of(column.name) == "name"])
            own_ids = identifiers([column for column in labels if not is_number_in_a_list(column.name)])
            if own_ids is not None and not own_ids.has_nulls():
                names = own_ids.alias("id")
            elif whole_names is not None:
                names = whole_names.alias("name")
            elif ids is not None and not ids.has_nulls():
                names = ids.alias("id")
        if names is None:
            return None
        is_unique_by_nature = role_of(names.name) == "id" or plain_name(names.name) == "model"
        if ids is not None and not is_unique_by_nature:
            names = with_ids_where_shared(names, ids)

        occasions = [self._grid[at] for name, at in self._fields.items() if name in _OCCASION]
        occasions += [column for column in labels if plain_name(column.name) == "attempt"]
        turn = turns(names, occasions)
        repeated = (turn > 1).arg_true()
        # In a long table most rows repeat a subject.
        if len(repeated) and (is_unique_by_nature or 2 * len(repeated) >= len(names)):
            problem = f"the subject {names[repeated[0]][:40]!r} has a second row"
            raise self._neither(self._grid.lines[repeated[0]], problem)
        return numbered_where_shared(names, turn, self._notes)

    def _naming_column(self, labels: list[pl.Series]) -> pl.Series | None:
        """The `subject`, or else the first column, unless that is an item or says something else."""
        if "subject" in self._fields:
            return self._grid[self._fields["subject"]]
        leading = [column for at, column in zip(self._labels, labels, strict=True) if at < self._items[0]]
        if len(leading) > 1 and _numbers_the_rows(leading[0]):
            if _may_name(leading[1]):
                return leading[1]
            if any(role_of(column.name) == "name" for column in leading):
                return None
        return leading[0] if leading and _may_name(leading[0]) else None

    def _check_scores(self, texts: pl.Series, is_answered: summaries.Mask, is_named: bool) -> None:
        # With no subject column, a large number is more likely an id.
        most = MAX_POINTS if is_named else MAX_THRESHOLDS
        limits = np.where(np.isnan(self._maxima) & (not self._has_max_score), most, math.inf)
        for row, column in np.argwhere(is_answered & ~(self._points <= limits)).tolist():
            text = texts[column * len(self._grid) + row]
            cell = f"{text[:40]!r} under {self._names[self._items[column]][:40]!r}"
            if np.isnan(self._points[row, column]):
                raise self._neither(self._grid.lines[row], f"{cell} is not a score")
            raise self._neither(self._grid.lines[row], f"{cell} is above {most}, with no `max_score` column")

    def _neither(self, line: int | None, problem: str) -> FileError:
        missing = explain_missing("score", self._names, RESPONSE_COLUMNS)
        return self._source.error(line, f"as a wide table, {problem}; as a long one, it {missing}")


def _numbers_the_rows(column: pl.Series) -> bool:
    return is_number_in_a_list(column.name) and bool(column.str.contains(r"^\d+\.?$").all())


def _may_name(column: pl.Series) -> bool:
    return column.count() > 0 and role_of(column.name) not in ("total", "background")
