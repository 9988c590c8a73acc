"""Item banks in files. A CSV bank is read without Polars, whose import would take longer than the reading."""

import io
import math
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, cast, get_args

import numpy as np

from ...models.bank import DOUBTS, MAX_SKILLS, MAX_THRESHOLDS, Bank, ScoreType
from ..events import MAX_NAME_LENGTH
from .cells import ABSENT, TOTALS, TOTALS_ROW, clean, join_names, split_names, to_number, to_score
from .columns import RESPONSE_COLUMNS, Vocabulary, explain_missing, find_columns
from .delimited import Header, read_header, split_records
from .source import Source, StrPath, open_bytes, open_source

MAX_SLOPE = 100.0
MAX_DIFFICULTY = 1000.0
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
_COLUMNS: Vocabulary = {
    **{name: RESPONSE_COLUMNS[name] for name in ("item", "skill", "score_type")},
    **_PARAMETERS,
    "a_se": ("se_a", "a_std"),
    "b_se": ("se_b", "b_std"),
    "a_sd": (),
    "b_sd": (),
    "text": ("item_text", "question_text", "question", "prompt", "stem"),
}
_FEATURE = "feature:"  # sets the further columns apart from those above
_RESULTS = re.compile(
    r"responses|flags|.*_se|(slope|intercept):.*|", re.IGNORECASE
)  # not known of a new item
_SKILL_COLUMN = re.compile(r"(?:skill|kc|attribute|attr)(?:[\s_.-]*\d+|[\s_.:-]+(?P<name>.+))", re.IGNORECASE)
_LONG_NAME = f"the name of an item or a skill may have {MAX_NAME_LENGTH} characters"

Extra = Mapping[str, Any]


class _Item(NamedTuple):
    name: str
    a: float
    b: float
    guess: float
    slip: float
    thresholds: list[float]
    skills: tuple[str, ...]
    score_type: ScoreType | None
    doubts: list[float]  # as in DOUBTS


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


def write_bank(bank: Bank, path: StrPath, extra: Extra | None = None) -> None:
    Path(path).write_bytes(format_bank(bank, extra))


def format_bank(bank: Bank, extra: Extra | None = None) -> bytes:
    """The bank as CSV, followed by the `extra` columns. An optional column that no item uses is left out."""
    import polars as pl

    from .writing import write_csv

    optional = [
        pl.Series("guess", bank.guess, nan_to_null=True),
        pl.Series("slip", bank.slip, nan_to_null=True),
        *(pl.Series(f"b{level}", cuts, nan_to_null=True) for level, cuts in enumerate(bank.thresholds.T, 1)),
        pl.Series(
            "skill", [join_names(list(skills)) if skills else None for skills in bank.skills], pl.String
        ),
        pl.Series("score_type", list(bank.score_types), pl.String),
        *(pl.Series(name, getattr(bank, name), nan_to_null=True) for name in DOUBTS),
        *(
            pl.Series(
                name, [None if cell is None or cell != cell else str(cell) for cell in cells], pl.String
            )
            for name, cells in bank.features.items()
        ),
    ]
    table = pl.DataFrame({"item": pl.Series(list(bank.items), dtype=pl.String), "a": bank.a, "b": bank.b})
    table = table.hstack(
        [column for column in optional if column.count() and column.name not in (extra or ())]
    )
    table = table.hstack([pl.Series(name, values) for name, values in (extra or {}).items()])
    write_csv(table, buffer := io.BytesIO())
    return buffer.getvalue()


def _read(source: Source) -> Bank:
    items: list[_Item] = []
    lines: dict[str, int] = {}
    features: dict[str, list[str | None]] = {}
    for header, line, cells in _rows(source):
        try:
            item = _item(cells, header.decimal_comma)
        except ValueError as error:
            raise source.error(line, str(error)) from None
        if lines.setdefault(item.name, line) != line:
            raise source.error(line, f"the item {item.name!r} is already on line {lines[item.name]}")
        if item.name.lower() in TOTALS and len(items) > 1 and _sums(items, item):
            raise source.error(line, TOTALS_ROW)
        for name, text in _features(cells, header.decimal_comma):
            column = features.setdefault(name, [])
            column += [None] * (len(items) - len(column)) + [text]
        items.append(item)
    for column in features.values():
        column += [None] * (len(items) - len(column))
    skills = [item.skills for item in items]
    if not any(skills):
        skills = _take_skills(features, source, list(lines.values())) or skills
    for own, line in zip(skills, lines.values(), strict=True):
        if len(own) > MAX_SKILLS:
            raise source.error(line, f"an item may have {MAX_SKILLS} skills")
        if max(map(len, own), default=0) > MAX_NAME_LENGTH:
            raise source.error(line, _LONG_NAME)
    thresholds = np.full((len(items), max((len(item.thresholds) for item in items), default=0)), np.nan)
    for row, item in zip(thresholds, items, strict=True):
        row[: len(item.thresholds)] = item.thresholds
    return Bank.of(
        [item.name for item in items],
        a=[item.a for item in items],
        b=[item.b for item in items],
        guess=[item.guess for item in items],
        slip=[item.slip for item in items],
        thresholds=thresholds,
        skills=skills,
        score_types=[item.score_type for item in items],
        features=features,
        **{name: [item.doubts[at] for item in items] for at, name in enumerate(DOUBTS)},
    )


def _features(cells: dict[str, str], decimal_comma: bool) -> Iterator[tuple[str, str]]:
    """The row's further cells, with their numbers spelled as they are in a file with decimal points."""
    for name, text in cells.items():
        if name == "text":
            yield name, text
        elif name.startswith(_FEATURE):
            number = to_number(text, decimal_comma) if decimal_comma and "," in text else None
            yield name.removeprefix(_FEATURE), text if number is None else repr(number)


def _take_skills(
    features: dict[str, list[str | None]], source: Source, lines: list[int]
) -> list[tuple[str, ...]]:
    """Removes the columns of a Q-matrix, and returns each item's skills.

    `skill2` and `skill: carry` say yes or no. Numbered columns may hold the skills' names instead.
    """
    matches = {name: match for name in features if (match := _SKILL_COLUMN.fullmatch(name))}
    numbered = [name for name, match in matches.items() if not match["name"]]

    def marks(name: str) -> list[float | None]:
        return [to_score({"x": "1"}.get(text.lower(), text), False) if text else 0 for text in features[name]]

    others = [(name, row) for name in numbered for row, mark in enumerate(marks(name)) if mark not in (0, 1)]
    if (
        others
        and any("0" in features[name] for name in numbered)
        and 4 * len(others) < len(numbered) * len(lines)
    ):
        name, row = others[0]
        raise source.error(
            lines[row], f"`{name}` is {str(features[name][row])[:40]!r}, where others are 0 or 1"
        )
    columns: list[list[str | None]] = []
    for name in sorted(matches, key=lambda name: (matches[name]["name"] or "", len(name), name)):
        if others and name in numbered:
            columns.append(features.pop(name))
        elif set(needed := marks(name)) <= {0, 1}:
            columns.append([matches[name]["name"] or name.lower() if mark else None for mark in needed])
            del features[name]
    return [tuple(dict.fromkeys(filter(None, row))) for row in zip(*columns, strict=True)]


def _sums(items: list[_Item], last: _Item) -> bool:
    return bool(np.isclose(np.nansum([(item.a, item.b) for item in items], axis=0), (last.a, last.b)).any())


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
            _FEATURE + name: at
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

    from .batches import ROW, read_batches

    for batch in read_batches(source, _COLUMNS, choose):
        for line, (_, problem) in batch.unreadable.items():
            raise source.error(line, problem or "is not a JSON object")
        for row in batch.cells.iter_rows(named=True):
            yield batch.header, row.pop(ROW), {name: text for name, text in row.items() if text}


def _item(cells: dict[str, str], decimal_comma: bool) -> _Item:
    if "item" not in cells:
        raise ValueError("`item` is empty")
    skills = tuple(dict.fromkeys(split_names(cells["skill"]))) if "skill" in cells else ()
    if len(cells["item"]) > MAX_NAME_LENGTH:
        raise ValueError(_LONG_NAME)
    score_type = cells.get("score_type", "").lower() or None
    if score_type and score_type not in get_args(ScoreType):
        raise ValueError(f"`score_type` is {score_type[:40]!r}, and not grade, fraction or count")

    numbers = {
        name: _parameter(name, text, decimal_comma)
        for name, text in cells.items()
        if name in _PARAMETERS and text.lower() not in ABSENT
    }
    a, guess, slip = numbers.pop("a", 1.0), numbers.pop("guess", math.nan), numbers.pop("slip", math.nan)
    if "upper" in numbers:
        upper = numbers.pop("upper")
        slip = 1 - upper if math.isnan(slip) else slip
    if abs(a) > MAX_SLOPE:
        raise ValueError(f"`a` is {a:g}, beyond the limit of ±{MAX_SLOPE:g}")
    if guess < 0 or slip < 0 or sum(rate for rate in (guess, slip) if rate > 0) >= 1:
        raise ValueError("`guess` and `slip` must be at least 0, and their sum below 1")
    b, thresholds = _difficulties(a, numbers)
    doubts = [_doubt(name, cells[name], decimal_comma) if name in cells else math.nan for name in DOUBTS]
    return _Item(
        cells["item"], a, b, guess, slip, thresholds, skills, cast(ScoreType | None, score_type), doubts
    )


def _doubt(name: str, text: str, decimal_comma: bool) -> float:
    """A standard error that could not be computed is no fault, since the item serves as well without."""
    if text.lower() in ABSENT or (name.endswith("_se") and text.lower() in ("nan", "inf")):
        return math.inf if text.lower() == "inf" else math.nan
    if (number := _parameter(name, text, decimal_comma)) < 0:
        raise ValueError(f"`{name}` is {number:g}, and cannot be negative")
    if name.endswith("_sd") and number > MAX_DIFFICULTY:
        raise ValueError(f"`{name}` is {number:g}, beyond the limit of {MAX_DIFFICULTY:g}")
    return number


def _parameter(name: str, text: str, decimal_comma: bool) -> float:
    if (number := to_number(text, decimal_comma)) is None:
        raise ValueError(f"`{name}` is {text[:40]!r}, and not a finite number written like 1.234")
    return number


def _difficulties(a: float, numbers: dict[str, float]) -> tuple[float, list[float]]:
    """`b` and the thresholds, from themselves or else from intercepts: a theta + d = a (theta - b)."""
    if a == 0 and any(name[0] == "d" for name in numbers):
        raise ValueError("an intercept needs an `a` other than 0")
    values = {name: -value / a if name[0] == "d" else value for name, value in numbers.items()}
    for name, value in values.items():
        if abs(value) > MAX_DIFFICULTY:
            raise ValueError(f"`{name}` gives a difficulty of {value:g}, beyond ±{MAX_DIFFICULTY:g}")
    from_intercept = values.pop("d", math.nan)
    b = values.pop("b", from_intercept)
    if abs(b - from_intercept) > 0.05 * (1 + abs(b)):  # more than rounding explains
        raise ValueError("`d` is not the intercept -a * b; if it is the upper asymptote, name it `upper`")
    letter = "b" if any(name[0] == "b" for name in values) else "d"
    values = {name: value for name, value in values.items() if name[0] == letter}
    if len(values) > MAX_THRESHOLDS:
        raise ValueError(f"an item may have {MAX_THRESHOLDS} thresholds")
    names = [f"{letter}{level}" for level in _LEVELS[: len(values)]]
    if gap := next((name for name in names if name not in values), None):
        raise ValueError(f"`{gap}` is empty, but a later threshold is not")
    for lower, upper in pairwise(names):
        # Each grade must be harder to reach than the last, which a negative slope turns around.
        if math.copysign(1, a) * (values[upper] - values[lower]) <= 0:
            side = "above" if letter == "b" and a >= 0 else "below"
            raise ValueError(f"the thresholds are out of order: `{upper}` must be {side} `{lower}`")
    return b, [values[name] for name in names]
