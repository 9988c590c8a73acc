"""Tables with one row per subject and one column per item."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import polars as pl

from ...models.bank import MAX_THRESHOLDS
from .batches import ROW, Batch, Choice, map_distinct
from .cells import ABSENT, to_score
from .columns import RESPONSE_COLUMNS, explain_missing, misspelling
from .delimited import Header
from .responses import Overrides
from .source import FileError, Source

MAX_POINTS = 100  # above this a column holds ids or times, or needs a stated `max_score`
_LABELS = ("", "id", "name", "person", "respondent", "examinee", "unnamed: 0")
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
            if name.lower() not in _LABELS and at not in fields.values()
        ]
        if (
            self._source.kind == "json"
            or len(items) < 2
            or fields.keys() & {"item", "score", "error"}
            or (
                len(items) < 10
                and any(misspelling(field, names, RESPONSE_COLUMNS) for field in ("item", "score"))
            )
        ):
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
        yield replace(first, cells=self._long_cells(first.header, cells))

    def _with_subjects(self, header: Header, cells: pl.DataFrame) -> pl.DataFrame:
        if "subject" not in cells:
            labels = cells[self._items[0]].drop_nulls()
            if (
                len(labels)
                and _scores(header, labels).is_null().all()
                and not labels.str.to_lowercase().is_in(ABSENT).all()
            ):
                cells = cells.rename({self._items.pop(0): "subject"})
            else:
                cells = cells.with_columns(subject=pl.int_range(1, pl.len() + 1).cast(pl.String))
        occasion = [
            name
            for name in ("subject", "scale", "version", "step", "session", "time", "judge")
            if name in cells
        ]
        repeated = cells.filter(~pl.struct(occasion).is_first_distinct(), pl.col("subject").is_not_null())
        if len(repeated):
            raise self._neither(
                header, repeated[ROW][0], f"the subject {repeated['subject'][0][:40]!r} has a second row"
            )
        return cells

    def _long_cells(self, header: Header, cells: pl.DataFrame) -> pl.DataFrame:
        fields = cells.drop(self._items)
        long = (
            cells.select(self._items)
            .with_row_index("at")
            .unpivot(index="at", variable_name="item", value_name="score")
            .filter(~pl.col("score").str.to_lowercase().is_in([*ABSENT, "nan", "."]))
            .sort("at", maintain_order=True)
        )
        long = fields[long["at"]].with_columns(long["item"].str.strip_prefix(_ITEM), long["score"])
        points = _scores(header, long["score"])
        bounded = "max_score" in long or "max_score" in self._overrides
        most = (
            float("inf")
            if bounded
            else MAX_POINTS
            if "subject" in header.columns(self._source, RESPONSE_COLUMNS)
            else MAX_THRESHOLDS
        )
        if len(odd := long.filter(points.is_null() | (points > most))):
            row, item, text = odd.select(ROW, "item", "score").row(0)
            raise self._neither(
                header, row, f"{text[:40]!r} under {item[:40]!r} is not a score from 0 to {most}"
            )
        if bounded or (points <= 1).all():
            return long
        return long.with_columns(max_score=points).with_columns(
            pl.col("max_score").max().over("item").ceil().clip(1).cast(pl.String)
        )

    def _neither(self, header: Header, line: int, problem: str) -> FileError:
        missing = explain_missing("score", header.names, RESPONSE_COLUMNS)
        return self._source.error(line, f"the file {missing}. Nor is it a wide table: {problem}")


def _scores(header: Header, texts: pl.Series) -> pl.Series:
    return map_distinct(texts, lambda text: to_score(text, header.decimal_comma), pl.Float64)
