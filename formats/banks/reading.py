"""Reads item banks. A CSV bank is read without Polars, whose import would take longer than the reading."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from ogive.formats.text.cells import ABSENT, FURTHER, TOTALS, TOTALS_ROW, clean, split_names, to_number
from ogive.formats.text.delimited import Header, read_header, split_records
from ogive.formats.text.source import Source, StrPath, open_bytes, open_source
from ogive.models.bank import DOUBTS, MAX_THRESHOLDS, Bank, ScoreType
from ogive.schema.column_names import RESPONSE_COLUMNS, Vocabulary, explain_missing, find_columns

from .q_matrix import take_skills
from .rules import first_fault

MAX_FEATURES = 1000

_LEVELS = range(1, MAX_THRESHOLDS + 2)  # one more than is allowed, so that it is seen and refused
_PARAMETERS: Vocabulary = {
    "a": ("a1", "discrimination", "slope"),
    "b": ("difficulty",),
    "d": ("intercept",),
    "guess": ("guessing", "c", "g"),
    "slip": (),
    "upper": ("u", "feasibility"),
    **{f"{letter}{level}": () for letter in "bd" for level in _LEVELS},
}
_NUMBERS = ("a", "b", "guess", "slip", *DOUBTS)  # as a Bank has them
_COLUMNS: Vocabulary = {
    **{name: RESPONSE_COLUMNS[name] for name in ("item", "skill", "score_type")},
    **_PARAMETERS,
    "a_se": ("se_a", "a_std"),
    "b_se": ("se_b", "b_std"),
    "a_sd": (),
    "b_sd": (),
    "text": ("item_text", "question_text", "question", "prompt", "stem"),
}
# These are not known of a new item.
_RESULTS = re.compile(r"responses|flags|.*_se|(slope|intercept):.*|", re.IGNORECASE)


class _Item(NamedTuple):
    name: str
    numbers: dict[str, float]
    thresholds: list[float]
    skills: tuple[str, ...]
    score_type: ScoreType | None


def read_bank(path: StrPath) -> Bank:
    with open_source(path) as source:
        return _read(source)


def parse_bank(data: bytes) -> Bank:
    """Reads a bank from the bytes of a file.

    >>> parse_bank(b"item,a,d\\nq1,2,1\\nq2,,").b
    array([-0.5,  nan])
    """
    with open_bytes("bank", data) as source:
        if source.gzipped:  # the size of the bytes would no longer bound the work
            raise source.error(None, "is gzipped; send it uncompressed")
        return _read(source)


def _read(source: Source) -> Bank:
    items: list[_Item] = []
    lines: list[int] = []
    further: list[dict[str, str]] = []
    for header, line, cells in _rows(source):
        try:
            item = _item(cells, header.decimal_comma)
        except ValueError as error:
            raise source.error(line, str(error)) from None
        if item.name.lower() in TOTALS and len(items) > 1 and _sums(items, item):
            raise source.error(line, TOTALS_ROW)
        items.append(item)
        lines.append(line)
        further.append(dict(_features(cells, header.decimal_comma)))
    names = dict.fromkeys(name for row in further for name in row)
    features = {name: [row.get(name) for row in further] for name in names}
    skills = [item.skills for item in items]
    if not any(skills):
        skills = take_skills(features, source, lines) or skills
    thresholds = np.full((len(items), max((len(item.thresholds) for item in items), default=0)), np.nan)
    for row, item in zip(thresholds, items, strict=True):
        row[: len(item.thresholds)] = item.thresholds
    bank = Bank.of(
        [item.name for item in items],
        thresholds=thresholds,
        skills=skills,
        score_types=[item.score_type for item in items],
        features=features,
        **{name: [item.numbers.get(name, math.nan) for item in items] for name in _NUMBERS},
    )
    if fault := first_fault(bank):
        raise source.error(lines[fault[0]], fault[1])
    return bank


def _features(cells: dict[str, str], decimal_comma: bool) -> Iterator[tuple[str, str]]:
    """The row's further cells, with their numbers spelled as they are in a file with decimal points."""
    for name, text in cells.items():
        if name == "text":
            yield name, text
        elif name.startswith(FURTHER):
            number = to_number(text, decimal_comma) if decimal_comma and "," in text else None
            yield name.removeprefix(FURTHER), text if number is None else repr(number)


def _sums(items: list[_Item], last: _Item) -> bool:
    pairs = [(item.numbers["a"], item.numbers["b"]) for item in (*items, last)]
    return bool(np.isclose(np.nansum(pairs[:-1], axis=0), pairs[-1]).any())


def _rows(source: Source) -> Iterator[tuple[Header, int, dict[str, str]]]:
    """Each row's cells that are not empty."""

    def choose(header: Header) -> dict[str, int]:
        columns = header.columns(source, _COLUMNS)
        if "item" not in columns and header.names[:1] not in ([""], ["id"]):  # R leaves row names unnamed
            raise source.error(header.line, explain_missing("item", header.names, _COLUMNS))
        if "score" in header.columns(source, RESPONSE_COLUMNS) and not columns.keys() & _PARAMETERS.keys():
            raise source.error(header.line, "holds responses, where a bank of items was expected")
        columns = {"item": 0} | columns
        if columns.get("text") == columns["item"]:  # a lone `question` names the item
            del columns["text"]
        # A second name for a parameter, such as `difficulty` beside `b`, would give the answer away.
        others = {
            FURTHER + name: at
            for at, name in enumerate(header.names[: MAX_FEATURES + len(_COLUMNS)])
            if at not in columns.values()
            and not _RESULTS.fullmatch(name)
            and not find_columns([name], _PARAMETERS)
        }
        if max(len(others), len(header.names) - len(_COLUMNS)) > MAX_FEATURES:
            raise source.error(header.line, f"a bank may have {MAX_FEATURES:,} further columns")
        return columns | others

    if source.kind == "delimited":
        header, blocks = read_header(source, _COLUMNS)
        columns = choose(header)
        for first, block in blocks:
            for line, record in split_records(source, header, first, block):
                if any(map(clean, record)):
                    if problem := header.ragged(record):
                        raise source.error(line, problem)
                    cells = {name: text for name, at in columns.items() if (text := clean(record[at]))}
                    yield header, line, cells
        return

    from ogive.formats.tables.batches import ROW, read_batches

    for batch in read_batches(source, _COLUMNS, choose):
        for line, (_, problem) in batch.unreadable.items():
            raise source.error(line, problem or "is not a JSON object")
        for row in batch.cells.iter_rows(named=True):
            yield batch.header, row.pop(ROW), {name: text for name, text in row.items() if text}


def _item(cells: dict[str, str], decimal_comma: bool) -> _Item:
    if "item" not in cells:
        raise ValueError("`item` is empty")
    numbers = {"a": 1.0} | {
        name: _number(name, text, decimal_comma)
        for name, text in cells.items()
        if (name in _PARAMETERS or name in DOUBTS) and text.lower() not in ABSENT
    }
    if "upper" in numbers:
        numbers.setdefault("slip", 1 - numbers["upper"])
    numbers["b"], thresholds = _difficulties(numbers)
    skills = tuple(dict.fromkeys(split_names(cells["skill"]))) if "skill" in cells else ()
    score_type = cast(ScoreType | None, cells.get("score_type", "").lower() or None)
    return _Item(cells["item"], numbers, thresholds, skills, score_type)


def _number(name: str, text: str, decimal_comma: bool) -> float:
    if name.endswith("_se") and text.lower() in ("nan", "inf"):  # the item serves as well without
        return float(text)
    if (number := to_number(text, decimal_comma)) is None:
        raise ValueError(f"`{name}` is {text[:40]!r}, and not a finite number written like 1.234")
    return number


def _difficulties(numbers: dict[str, float]) -> tuple[float, list[float]]:
    """`b` and the thresholds, from themselves or else from intercepts: a theta + d = a (theta - b)."""
    given = {name[1:]: value for name, value in numbers.items() if name[0] == "b" and name not in DOUBTS}
    intercepts = {name[1:]: value for name, value in numbers.items() if name[0] == "d"}
    if intercepts and numbers["a"] == 0:
        raise ValueError("an intercept needs an `a` other than 0")
    implied = {level: -value / numbers["a"] for level, value in intercepts.items()}
    implied_b = implied.pop("", math.nan)
    b = given.pop("", implied_b)
    if abs(b - implied_b) > 0.05 * (1 + abs(b)):  # more than rounding explains
        raise ValueError("`d` is not the intercept -a * b; if it is the upper asymptote, name it `upper`")
    levels = given or implied
    return b, [levels.get(str(level), math.nan) for level in _LEVELS[: max(map(int, levels), default=0)]]
