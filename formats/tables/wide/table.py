"""Tells a wide table from a long one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

import polars as pl

from ogive.formats.platforms.exports import recognise
from ogive.formats.platforms.quizzes import Quiz, advice_on, recognise_quiz
from ogive.formats.tables.batches import BY_POSITION, Batch, Choice
from ogive.formats.text.delimited import Header
from ogive.formats.text.source import FileError, Source
from ogive.schema.column_names import RESPONSE_COLUMNS, Overrides, misspelling
from ogive.schema.mapping import Mapping

from .grid import Grid, every_column
from .headings import role_of
from .quiz_results import quiz_responses
from .score_matrix import ScoreMatrix

_MANY_ITEMS = 10  # among so many, a name that resembles a field's is chance


class WideTable:
    """Chooses the columns of one table, and lengthens it if it is wide.

    A school's quiz results are always recognised. Any other wide table is, if `may_be_wide`.
    """

    def __init__(
        self, source: Source, choose_long: Choice, overrides: Overrides, mapping: Mapping, may_be_wide: bool
    ) -> None:
        self._source = source
        self._choose_long = choose_long
        self._overrides = overrides
        self._may_be_quiz = "score" not in mapping.rules
        self._may_be_wide = may_be_wide and not mapping
        self._quiz: Quiz | None = None
        self._fields: dict[str, int] | None = None  # of a table that may be a matrix of scores
        self._score: int | None = None  # a column that is either the total or the response's score
        self._fault_as_long: FileError | None = None

    def choose(self, header: Header) -> dict[str, int]:
        if self._may_be_quiz and (quiz := recognise_quiz(header.names)):
            self._quiz = quiz
            return every_column(header)
        if not self._may_be_wide or recognise(header.names) or advice_on(header.names):
            return self._choose_long(header)
        fields = header.columns(self._source, RESPONSE_COLUMNS)
        fields.pop("id", None)  # one id cannot stand for a row of responses
        is_of_one_subject = "score" in fields and "subject" in self._overrides
        if is_of_one_subject or not _has_item_columns(header, fields):
            return self._choose_long(header)
        self._score = fields.pop("score", None)
        self._fields = fields
        if self._score is None:
            return every_column(header)
        try:
            return self._choose_long(header) | every_column(header)
        except FileError as fault:
            self._fault_as_long = fault
            return every_column(header)

    def lengthen(self, batches: Iterator[Batch], if_long: Callable[[Batch], Batch]) -> Iterator[Batch]:
        first = next(batches, None)
        if first is None:
            return
        batches = chain([first], batches)
        if self._quiz:
            yield quiz_responses(self._source, Grid.of(self._source, list(batches)), self._quiz)
        elif self._fields is None:
            yield from map(if_long, batches)
        elif self._score is None or self._is_total(self._score, first):
            if len(grid := Grid.of(self._source, list(batches))):
                yield self._matrix(grid).responses()
        elif self._fault_as_long:
            raise self._fault_as_long
        else:
            for batch in batches:
                yield if_long(replace(batch, cells=batch.cells.select(pl.exclude(f"^{BY_POSITION}.*$"))))

    def _is_total(self, position: int, batch: Batch) -> bool:
        sample = Grid(batch.header, batch.cells)
        return len(sample) > 0 and self._matrix(sample).sums_up_to(position)

    def _matrix(self, grid: Grid) -> ScoreMatrix:
        fields = self._fields or {}
        return ScoreMatrix(
            self._source, grid, fields, "max_score" in fields or "max_score" in self._overrides
        )


def _has_item_columns(header: Header, fields: dict[str, int]) -> bool:
    names = header.names
    count = sum(role_of(name) == "item" for at, name in enumerate(names) if at not in fields.values())
    if count < 2 or fields.keys() & {"item", "error", "opponent"}:
        return False
    return count >= _MANY_ITEMS or not any(
        misspelling(name, names, RESPONSE_COLUMNS) for name in ("item", "score")
    )
