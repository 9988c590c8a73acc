"""Tables with one row per subject and one column per item."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import polars as pl

from ogive.formats.text.cells import ABSENT, TOTALS, TOTALS_ROW, to_score
from ogive.formats.text.delimited import Header
from ogive.formats.text.source import FileError, Source
from ogive.models.bank import MAX_THRESHOLDS
from ogive.schema.column_names import RESPONSE_COLUMNS, Overrides, explain_missing, misspelling

from .batches import ROW, Batch, Choice, map_distinct

MAX_POINTS = 100  # above this a column holds ids or times, or needs a stated `max_score`
_LABELS = ("", "id", "name", "person", "respondent", "examinee", "unnamed: 0")
_NOT_ITEMS = (*_LABELS, *TOTALS)
_UNANSWERED = (*ABSENT, "nan", ".")
_OCCASION = ("subject", "scale", "version", "step", "session", "time", "judge")
_ITEM = "item:"  # keeps an item's column apart from the fields


class WideTable:
    """Recognises a wide table by its header, and lengthens it. A long one passes through untouched."""

    def __init__(self, source: Source, choose_long: Choice, overrides: Overrides) -> None:
        self._source, self._choose_long, self._overrides = source, choose_long, overrides
        self._items: list[str] = []

    def choose(self, header: Header) -> dict[str, int]:
        names = header.names
        fields = header.columns(self._source, RESPONSE_COLUMNS)
        if "subject" not in fields and names and names[0].lower() in _LABELS:
            fields["subject"] = 0
        fields.pop("id", None)  # one id cannot stand for a row of responses
        items = [
            (name, at)
            for at, name in enumerate(names)
            if name.lower() not in _NOT_ITEMS and at not in fields.values()
        ]
        # Among many items, a name that resembles a field's is chance.
        misspelt = len(items) < 10 and any(
            misspelling(name, names, RESPONSE_COLUMNS) for name in ("item", "score")
        )
        if len(items) < 2 or fields.keys() & {"item", "score", "error"} or misspelt:
            return self._choose_long(header)
        name, count = Counter(name for name, _ in items).most_common(1)[0]
        if count > 1:
            raise self._source.error(header.line, f"the item {name[:40]!r} has {count} columns")
        self._items = [_ITEM + name for name, _ in items]
        return fields | {_ITEM + name: at for name, at in items}

    def lengthen(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        first = next(batches, None)
        if first is None:
            return
        if not self._items:
            yield from chain([first], batches)
            return
        whole = [first, *batches]
        for batch in whole:
            for row, (_, problem) in batch.unreadable.items():
                raise self._source.error(row, str(problem))
        cells = self._with_subjects(first.header, pl.concat(batch.cells for batch in whole))
        answers = self._answers(first.header, cells.select(self._items))
        long = cells.drop(self._items)[answers["at"]].hstack(answers.drop("at"))
        yield replace(first, cells=self._with_max_scores(first.header, long, named="subject" in first.cells))

    def _with_subjects(self, header: Header, cells: pl.DataFrame) -> pl.DataFrame:
        if "subject" not in cells:
            leading = self._answers(header, cells.select(self._items[0]), keep_text=True)["points"]
            if len(leading) and not leading.count():
                cells = cells.rename({self._items.pop(0): "subject"})
            else:
                cells = cells.with_columns(subject=pl.int_range(1, pl.len() + 1).cast(pl.String))
        for row in cells.filter(pl.col("subject").str.to_lowercase().is_in(TOTALS))[ROW]:
            raise self._source.error(row, TOTALS_ROW)
        occasion = pl.struct(name for name in _OCCASION if name in cells)
        for row, subject in (
            cells.filter(~occasion.is_first_distinct()).select(ROW, "subject").drop_nulls().iter_rows()
        ):
            raise self._neither(header, row, f"the subject {subject[:40]!r} has a second row")
        return cells

    def _answers(self, header: Header, items: pl.DataFrame, keep_text: bool = False) -> pl.DataFrame:
        """The cells that are filled, row by row. A column with no score in it holds remarks."""
        answers = (
            items.with_row_index("at")
            .unpivot(index="at", variable_name="item", value_name="score")
            .filter(~pl.col("score").str.to_lowercase().is_in(_UNANSWERED))
            .sort("at", maintain_order=True)
        )
        points = map_distinct(answers["score"], lambda text: to_score(text, header.decimal_comma), pl.Float64)
        answers = answers.with_columns(pl.col("item").str.strip_prefix(_ITEM), points=points)
        if keep_text or not points.has_nulls():
            return answers
        answers = answers.filter(pl.col("points").count().over("item") > 0)
        if answers["item"].n_unique() < 2:
            raise self._neither(header, header.line, "it does not have two columns of scores")
        return answers

    def _with_max_scores(self, header: Header, long: pl.DataFrame, named: bool) -> pl.DataFrame:
        """Where no `max_score` is stated, an item's is the highest score on it."""
        points = pl.col("points")
        stated = "max_score" in long or "max_score" in self._overrides
        # With no subject column, a large number is more likely an id.
        most = math.inf if stated else MAX_POINTS if named else MAX_THRESHOLDS
        odd = long.filter(points.is_null() | (points > most))
        for row, item, text, number in odd.select(ROW, "item", "score", "points").iter_rows():
            problem = "is not a score" if number is None else f"is above {most}, with no `max_score` column"
            raise self._neither(header, row, f"{text[:40]!r} under {item[:40]!r} {problem}")
        if not stated and (long["points"] > 1).any():
            long = long.with_columns(max_score=points.max().over("item").ceil().clip(1).cast(pl.String))
        return long.drop("points")

    def _neither(self, header: Header, line: int | None, problem: str) -> FileError:
        missing = explain_missing("score", header.names, RESPONSE_COLUMNS)
        return self._source.error(line, f"as a wide table, {problem}; as a long one, it {missing}")
