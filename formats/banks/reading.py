"""Reads item banks. A CSV bank is read without Polars, whose import would take longer than the reading."""

import logging
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING, cast

import numpy as np

from ogive.formats.text.cells import ABSENT, FURTHER, TOTALS, TOTALS_ROW, clean, split_names, to_number
from ogive.formats.text.delimited import Header, read_header, split_records
from ogive.formats.text.source import Source, StrPath, open_bytes, open_source
from ogive.models.bank import UNCERTAINTY_COLUMNS, Bank, ScoreType
from ogive.schema.column_names import RESPONSE_COLUMNS, Vocabulary, explain_missing, plain_name

from . import py_irt
from .parameters import (
    NUMBERED_SLOPE,
    PARAMETERS,
    PARTIAL_CREDIT_STEP,
    Numbers,
    Parameters,
    converted,
    greek_columns,
    is_difficulty,
    is_parameter_name,
    meanings_of_letters,
)
from .q_matrix import take_skills
from .rules import first_fault

if TYPE_CHECKING:
    from ogive.formats.tables.frames import Table

MAX_FEATURES = 1000

Features = dict[str, list[str | None]]

_COLUMNS: Vocabulary = {
    **{name: RESPONSE_COLUMNS[name] for name in ("skill", "score_type")},
    "item": (*RESPONSE_COLUMNS["item"], "xsi.label"),
    **PARAMETERS,
    "a_se": ("se_a", "a_std", "discrimination_se"),
    "b_se": ("se_b", "b_std", "difficulty_se", "se.xsi"),
    "a_sd": (),
    "b_sd": (),
    "text": ("item_text", "question_text", "question", "prompt", "stem"),
}
# R and pandas leave the heading of row names empty, and make one up when they read it.
_ROW_NAMES = ("", "id", "name", "unnamed:0", "x", "1", "rowname")
# These are not known of a new item, so they are no features.
_RESULTS = re.compile(r"responses|flags|.*_se|(slope|intercept):.*|xsi\.item|", re.IGNORECASE)
_USE_GRADED = "fit a graded response model"
_STEPS_LOOK_ALIKE = (
    "`b1`, `b2`, ... are taken as the thresholds of a graded model. mirt gives those names to the steps of a"
    " partial credit model too; saved without `IRTpars = TRUE`, the two can be told apart"
)
_NO_PARAMETERS = ("id", "text", "minscore", "maxscore")  # whatever numbers they hold


@dataclass
class _Table:
    """A bank's cells that are not empty, row by row. A further column's name starts with `FURTHER`."""

    header: Header = field(default_factory=lambda: Header([]))
    columns: set[str] = field(default_factory=set)
    lines: list[int] = field(default_factory=list)
    rows: list[dict[str, str]] = field(default_factory=list)


def read_bank(path: "StrPath | Table", *, item_table: bool = False) -> Bank:
    """Reads a bank of items, in Ogive's columns or in those of mirt, ltm, TAM, catR, py-irt and others.

    Args:
        path: CSV, TSV, a workbook, JSON or Parquet, or a pandas, Polars or Arrow table, with a row for
            each item.
        item_table: The file describes items that may have no parameters yet, as `predict_items` and
            `calibrate` take it. Numbers in unknown columns are then features, also with no difficulty.

    Returns:
        The bank. A parameter that the file does not give is NaN, and is learned from responses.

    Raises:
        ValueError: The file has a bad row, several dimensions or partial credit steps, or it has numbers in
            unknown columns and no difficulty. The message names the line or the columns.

    >>> from pathlib import Path
    >>> _ = Path("ltm.csv").write_text('"","Dffclt","Dscrmn"\\n"q1",-0.5,1.2')
    >>> bank = read_bank("ltm.csv")
    >>> bank.items, bank.a, bank.b
    (['q1'], array([1.2]), array([-0.5]))
    """
    if isinstance(path, str | os.PathLike):
        opened = open_source(path)
    else:
        from ogive.formats.tables.frames import NAME, as_parquet

        opened = open_bytes(NAME, as_parquet(path))
    with opened as source:
        return _read(source, item_table)


def parse_bank(data: bytes) -> Bank:
    """Reads a bank from the bytes of a file, by the rules of `read_bank`.

    Args:
        data: The file's content, not compressed.

    Returns:
        The bank.

    Raises:
        ValueError: The bytes are compressed, or `read_bank` would refuse them.

    >>> parse_bank(b"item,a,d\\nq1,2,1\\nq2,,").b
    array([-0.5,  nan])
    """
    with open_bytes("bank", data) as source:
        return _read(source, item_table=False)


def _read(source: Source, item_table: bool) -> Bank:
    table = _table_in(source)
    features = _features(table)
    skills = [tuple(dict.fromkeys(split_names(row["skill"]))) if "skill" in row else () for row in table.rows]
    if not any(skills):
        skills = take_skills(features, source, table.lines) or skills
    has_difficulty = any(map(is_difficulty, table.columns))
    needs_parameters = has_difficulty or not item_table
    if needs_parameters and (problem := _unusable_numbers(features, has_difficulty, "a" in table.columns)):
        raise source.error(table.header.line, problem)
    for line, row in zip(table.lines, table.rows, strict=True):
        if "xsi" in table.header.names and re.search(r"_(Cat|step)\d+$", row.get("item", "")):
            raise source.error(
                line, f"{row['item'][:40]!r} is a step of a partial credit item; {_USE_GRADED}"
            )

    items = _parameters(source, table)
    if table.header.names[:1] == [""] and {"b1", "b2"} <= set(table.header.names):
        logging.getLogger("Ogive").warning("%s: %s", source.name, _STEPS_LOOK_ALIKE)
    thresholds = np.full((len(items), max((len(item.thresholds) for item in items), default=0)), np.nan)
    for padded, item in zip(thresholds, items, strict=True):
        padded[: len(item.thresholds)] = item.thresholds
    numbers = {
        name: [item.numbers.get(name, math.nan) for item in items]
        for name in ("a", "b", "guess", "slip", *UNCERTAINTY_COLUMNS)
    }
    bank = Bank.of(
        [row["item"] for row in table.rows],
        thresholds=thresholds,
        skills=skills,
        score_types=[cast(ScoreType | None, row.get("score_type", "").lower() or None) for row in table.rows],
        features=features,
        **numbers,
    )
    for at, name in enumerate(bank.items):
        if at > 1 and name.lower() in TOTALS and _sums_the_rows_above(bank, at):
            raise source.error(table.lines[at], TOTALS_ROW)
    if fault := first_fault(bank):
        raise source.error(table.lines[fault[0]], fault[1])
    return bank


def _sums_the_rows_above(bank: Bank, at: int) -> bool:
    return any(np.isclose(np.nansum(column[:at]), column[at]) for column in (bank.a, bank.b))


def _features(table: _Table) -> Features:
    """The further columns, with their numbers spelled as they are in a file with decimal points."""

    def respelled(text: str | None) -> str | None:
        number = to_number(text, True) if text and table.header.decimal_comma and "," in text else None
        return text if number is None else repr(number)

    features: Features = {}
    for name in dict.fromkeys(name for row in table.rows for name in row):
        if name == "text":
            features[name] = [row.get(name) for row in table.rows]
        elif name.startswith(FURTHER):
            features[name.removeprefix(FURTHER)] = [respelled(row.get(name)) for row in table.rows]
    return features


def _unusable_numbers(features: Features, has_difficulty: bool, has_slope: bool) -> str | None:
    """Why the bank would not mean what its tool meant, if the further columns were passed over."""
    numeric = {name: numbers for name, cells in features.items() if (numbers := _numbers_in(cells))}
    if steps := [name for name in numeric if PARTIAL_CREDIT_STEP.fullmatch(plain_name(name))]:
        return f"{_listed(steps)} are of a partial credit or nominal model; {_USE_GRADED}"
    slopes = [name for name in numeric if NUMBERED_SLOPE.fullmatch(plain_name(name)) and any(numeric[name])]
    if slopes and has_slope:
        return f"has {len(slopes) + 1} dimensions ({_listed(slopes)} beside the first); a bank may have one"
    if slopes:
        return f"has slopes under {_listed(slopes)}; a bank may have one dimension, whose slope is named `a`"
    unknown = [name for name in numeric if plain_name(name) not in _NO_PARAMETERS]
    if unknown and not has_difficulty:
        return (
            f"has no difficulty, and numbers in columns that Ogive does not know: {_listed(unknown)};"
            " name the difficulty `b` and the slope `a`, or add an empty column `b` to have them learned"
        )
    return None


def _numbers_in(cells: list[str | None]) -> list[float]:
    """Empty for a column that holds text."""
    numbers = []
    for text in cells:
        if text and text.lower() not in (*ABSENT, "nan", "inf", "-inf"):
            if (number := to_number(text, True)) is None:
                return []
            numbers.append(number)
    return numbers


def _listed(names: list[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:12]) + (", ..." if len(names) > 12 else "")


def _parameters(source: Source, table: _Table) -> list[Parameters]:
    given = []
    for line, row in zip(table.lines, table.rows, strict=True):
        try:
            given.append(_numbers_of_item(row, table.header.decimal_comma))
        except ValueError as error:
            raise source.error(line, str(error)) from None
    # mirt's rating scale models and its `gpcmIRT` shift an item's steps by `c`.
    for line, numbers in zip(table.lines, given, strict=True):
        if {"c", "b1", "b2"} <= numbers.keys() and "b" not in numbers:
            problem = "`c` beside `b1`, `b2`, ... is of a rating scale or partial credit model"
            raise source.error(line, f"{problem}; {_USE_GRADED}")
    meanings = meanings_of_letters(given)
    items = []
    for line, numbers in zip(table.lines, given, strict=True):
        try:
            items.append(converted(numbers, meanings))
        except ValueError as error:
            raise source.error(line, str(error)) from None
    return items


def _numbers_of_item(row: dict[str, str], decimal_comma: bool) -> Numbers:
    if "item" not in row:
        raise ValueError("`item` is empty")
    numbers = {}
    for name, text in row.items():
        if (name not in PARAMETERS and name not in UNCERTAINTY_COLUMNS) or text.lower() in ABSENT:
            continue
        if name.endswith("_se") and text.lower() in ("nan", "inf"):  # the item serves as well without
            numbers[name] = float(text)
        elif (number := to_number(text, decimal_comma)) is not None:
            numbers[name] = number
        else:
            raise ValueError(f"`{name}` is {text[:40]!r}, and not a finite number written like 1.234")
    return numbers


def _table_in(source: Source) -> _Table:
    if source.kind == "delimited":
        return _delimited_table(source)
    if py_irt.is_export(source):
        rows = py_irt.read_items(source)
        return _Table(columns={"b"}, lines=list(range(1, len(rows) + 1)), rows=rows)

    from ogive.formats.tables.batches import ROW, read_batches

    table = _Table()
    for batch in read_batches(source, _COLUMNS, lambda header: _choose_columns(source, header)):
        for line, (_, problem) in batch.unreadable.items():
            raise source.error(line, problem or "is not a JSON object")
        table.header = batch.header
        table.columns.update(batch.cells.columns)
        for row in batch.cells.iter_rows(named=True):
            table.lines.append(row.pop(ROW))
            table.rows.append({name: text for name, text in row.items() if text})
    return table


def _delimited_table(source: Source) -> _Table:
    header, blocks = read_header(source, _COLUMNS)
    records: Iterator[tuple[int, list[str]]] = (
        (line, record)
        for first, block in blocks
        for line, record in split_records(source, header, first, block)
        if any(map(clean, record))
    )
    if top := next(records, None):
        records = chain([top], records)
        if _lacks_heading_of_row_names(source, header, top[1]):
            header = replace(header, names=["", *header.names])
    columns = _choose_columns(source, header)
    table = _Table(header, set(columns))
    for line, record in records:
        if problem := header.ragged(record):
            raise source.error(line, problem)
        table.lines.append(line)
        table.rows.append({name: text for name, at in columns.items() if (text := clean(record[at]))})
    return table


def _lacks_heading_of_row_names(source: Source, header: Header, record: list[str]) -> bool:
    """As R's `write.table` saves a matrix."""
    is_longer = len(record) == len(header.names) + 1 and clean(record[-1]) != ""
    return is_longer and 0 in header.columns(source, PARAMETERS).values()


def _choose_columns(source: Source, header: Header) -> dict[str, int]:
    columns = header.columns(source, _COLUMNS)
    if "a" not in columns:
        columns = greek_columns(header.names) | columns
    if "item" not in columns and not (header.names and plain_name(header.names[0]) in _ROW_NAMES):
        raise source.error(header.line, explain_missing("item", header.names, _COLUMNS))
    if "score" in header.columns(source, RESPONSE_COLUMNS) and columns.keys().isdisjoint(PARAMETERS):
        raise source.error(header.line, "holds responses, where a bank of items was expected")
    columns = {"item": 0} | columns
    if columns.get("text") == columns["item"]:  # a lone `question` names the item
        del columns["text"]
    # A second name for a parameter, such as `difficulty` beside `b`, would give the answer away.
    further = {
        FURTHER + name: at
        for at, name in enumerate(header.names[: MAX_FEATURES + len(_COLUMNS)])
        if at not in columns.values() and not _RESULTS.fullmatch(name) and not is_parameter_name(name)
    }
    if max(len(further), len(header.names) - len(_COLUMNS)) > MAX_FEATURES:
        raise source.error(header.line, f"a bank may have {MAX_FEATURES:,} further columns")
    return columns | further
