"""Makes fields of other people's columns, by a mapping of the user's over that of a known export."""

import re
from collections import Counter
from dataclasses import replace

import polars as pl

from ogive.formats.platforms.exports import MARKS, recognise
from ogive.formats.platforms.outcomes import Reason
from ogive.formats.text.cells import FURTHER, fitted, join_names, split_names
from ogive.formats.text.delimited import Header
from ogive.schema.column_names import (
    LIST_FIELDS,
    RESPONSE_COLUMNS,
    Vocabulary,
    explain_missing,
    find_columns,
    plain_name,
)
from ogive.schema.events import MAX_NAME_LENGTH, InvalidResponseError
from ogive.schema.mapping import Condition, Mapping, Rule, as_text, comparable

from .batches import ORDER, Batch, map_distinct, part_of

MOST_FURTHER = 8  # with more, a file is a dump of everything, and none is kept unasked
_ESSENTIAL = ("subject", "item", "score", "time")
_PER_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}
_MOST_SECONDS = 1e9
_SEPARATOR = "\x1f"  # between the cells of one list


class Layout:
    """Chooses the columns of one file or topic, and then combines them."""

    def __init__(self, mapping: Mapping, keeps_further: bool = False) -> None:
        self.mapping, self._keeps_further = mapping, keeps_further
        self.rules = mapping.rules
        self.is_export = False
        self._conditions: list[tuple[Reason, Condition]] = []

    @property
    def vocabulary(self) -> Vocabulary:
        """Every name by which a header may be known."""
        return {**dict.fromkeys((*MARKS, *self.mapping.paths), ()), **RESPONSE_COLUMNS}

    def usual_columns(self, header: Header) -> dict[str, int]:
        """Of the fields that have no rule. A column `step` that is part of the item is no training step."""
        used = {plain_name(path) for rule in self.rules.values() for path in rule.paths}
        found = header.fields(
            {name: each for name, each in RESPONSE_COLUMNS.items() if name not in self.rules}
        )
        return self._further_columns(header, used) | {
            name: at
            for name, at in found.items()
            if name in _ESSENTIAL or plain_name(header.names[at]) not in used
        }

    def _further_columns(self, header: Header, used: set[str]) -> dict[str, int]:
        if not self._keeps_further or self.is_export:
            return {}
        known = {
            at for positions in find_columns(header.names, RESPONSE_COLUMNS).values() for at in positions
        }
        further = {
            FURTHER + name: at
            for at, name in enumerate(header.names)
            if name and at not in known and plain_name(name) not in used
        }
        return further if len(further) <= MOST_FURTHER else {}

    def mapped_columns(self, header: Header) -> dict[str, int]:
        """Those that a table's rules and filters name. JSON is searched record by record instead."""
        self._conditions, columns = [("filtered", each) for each in self.mapping.conditions], {}
        if export := recognise(header.names):
            self.is_export, self.rules = True, export.rules | self.mapping.rules
            if "score" not in self.mapping.rules:
                self._conditions += export.conditions.items()
            if export.order:
                columns[ORDER] = _positions(header, export.order)[0]
        for name, rule in self.rules.items():
            positions = [at for path in rule.paths for at in _positions(header, path, name)]
            columns |= {part_of(name, number): at for number, at in enumerate(positions)}
        for number, (_, condition) in enumerate(self._conditions):
            columns[part_of("filter", number)] = _positions(header, condition.path)[0]
        return columns

    def apply(self, batch: Batch) -> Batch:
        if not (self.rules or self._conditions):
            return batch
        cells, skipped = batch.cells, Counter(batch.skipped)
        for number, (reason, condition) in enumerate(self._conditions):
            accepted = map_distinct(
                cells[part_of("filter", number)].fill_null(""), condition.accepts, pl.Boolean
            )
            cells = cells.filter(accepted)
            skipped[reason] += len(accepted) - len(cells)
        fields = [_field(name, rule, cells) for name, rule in self.rules.items() if rule != Rule()]
        cells = cells.select(pl.exclude("^.*@.*$", *self.rules)).with_columns(fields)
        if self.is_export and "seconds" in cells:  # exports write "." and negative numbers for unknown ones
            is_known = pl.col("seconds").cast(pl.Float64, strict=False).is_between(0, _MOST_SECONDS)
            cells = cells.with_columns(pl.when(is_known).then("seconds"))
        return replace(batch, cells=cells, skipped=skipped, is_unordered=batch.is_unordered or self.is_export)


def _positions(header: Header, name: str, field: str = "") -> list[int]:
    vocabulary: Vocabulary = {name: ()}
    exact = [at for at, each in enumerate(header.names) if each == name]
    positions = exact or find_columns(header.names, vocabulary).get(name, [])
    if not positions:
        problem = explain_missing(name, header.names, vocabulary)
        problem += "" if field.startswith(FURTHER) else " (`mapping` names it)"
        raise InvalidResponseError("missing_field", None, problem)
    if len(positions) > 1 and field not in LIST_FIELDS:
        raise InvalidResponseError("invalid_field", None, f"has {len(positions)} columns named {name!r}")
    return positions


def _field(name: str, rule: Rule, cells: pl.DataFrame) -> pl.Series:
    translations = {comparable(key): as_text(value) for key, value in rule.values.items()}

    def translated(text: str) -> str | None:
        return translations.get(comparable(text), text) or None

    def listed(text: str) -> str | None:
        parts = text.split(_SEPARATOR)
        names = [
            each for part in parts for each in (part.split(rule.split) if rule.split else split_names(part))
        ]
        return join_names(list(dict.fromkeys(filter(None, map(translated, map(str.strip, names)))))) or None

    parts = pl.col(f"^{re.escape(name)}@.*$")
    if not rule.paths:
        texts = pl.repeat(None, len(cells), dtype=pl.String, eager=True)
    elif name in LIST_FIELDS:
        joined = cells.select(pl.concat_str(parts, separator=_SEPARATOR, ignore_nulls=True)).to_series()
        texts = map_distinct(joined, listed, pl.String)
    else:
        texts = cells.select(pl.concat_str(parts, separator="/")).to_series()
        if translations:
            texts = map_distinct(texts, translated, pl.String)
        may_be_long = len(rule.paths) > 1 or name == "item"  # which may be the text of a question
        if may_be_long and len(long := (texts.str.len_chars() > MAX_NAME_LENGTH).arg_true()):
            texts.scatter(long, map_distinct(texts.gather(long), fitted, pl.String))
    if rule.unit != "s":
        seconds = texts.cast(pl.Float64, strict=False) / _PER_SECOND[rule.unit]
        texts = pl.select(pl.coalesce(seconds.round(6).cast(pl.String), texts)).to_series()
    return (texts if rule.value is None else texts.fill_null(as_text(rule.value))).alias(name)
