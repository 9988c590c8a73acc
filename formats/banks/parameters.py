"""The names that IRT tools give to item parameters, and what each means.

Ogive's own form is P(right) = guess + (1 - guess - slip) logistic(a (theta - b)).
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ogive.models.bank import MAX_THRESHOLDS, UNCERTAINTY_COLUMNS
from ogive.schema.column_names import Vocabulary, find_columns, plain_name

Numbers = dict[str, float]

_LEVELS = range(1, MAX_THRESHOLDS + 2)  # one more than is allowed, so that it is seen and refused
_NAMES: Vocabulary = {
    "a": (
        "a1",
        "discrimination",
        "discrimination1",
        "slope",
        "disc",
        "discrim",
        "dscrmn",
        "z1",
        "a.F1",
        "a.Dim1",
        "alpha1",
        "B.Cat1.Dim1",
    ),
    "b": ("difficulty", "diff", "dffclt", "xsi"),
    "c": (),  # the lower asymptote, or an intercept
    "d": (),  # an intercept, the upper asymptote, or the scaling constant
    "intercept": ("(Intercept)",),
    "minus_intercept": ("AXsi_.Cat1",),
    "guess": ("guessing", "g", "gussng", "pseudo_guessing", "lower_asymptote"),
    "slip": ("slipping",),
    "upper": ("u", "feasibility", "upper_asymptote"),
    **{f"b{k}": (f"Extrmt{k}", f"threshold{k}", f"thresholds{k}", f"difficulty{k}") for k in _LEVELS},
    **{f"d{k}": () for k in _LEVELS},
}
# R's mirt writes `items.a` when a whole `coef` list is saved.
_DECORATIONS = ("{}", "items.{}", "irt_{}", "{}_param", "{}_est")
PARAMETERS: Vocabulary = {
    parameter: [form.format(name) for form in _DECORATIONS for name in (parameter, *others)]
    for parameter, others in _NAMES.items()
}
# Alone, `beta` is a difficulty in some tools, and an easiness or a slope in others.
_BESIDE_ALPHA: Vocabulary = {"b": ("beta",), **{f"b{k}": (f"beta{k}", f"betaj{k}") for k in _LEVELS}}
_ALL_NAMES = {plain_name(name) for names in PARAMETERS.values() for name in names}

_DIFFICULTY = re.compile(r"[bd]\d*|(minus_)?intercept")
# These two match a name without its spaces, dots and underscores.
NUMBERED_SLOPE = re.compile(
    r"(items)?(a|z|alpha|disc|discrim|discrimination|dscrmn|slopes?|bcat1)(f|dim|factor|theta)?1?\d"
)
PARTIAL_CREDIT_STEP = re.compile(r"(items)?(d0|(ak|catgr|tau|taucat|deltaj|steps)\d+|axsicat[2-9])")

_SCALING_CONSTANTS = (1.7, 1.702)  # they make a logistic curve match a normal one


class Parameters(NamedTuple):
    """One item in Ogive's form. A number that is absent is left to be learned."""

    numbers: Numbers
    thresholds: list[float]


def greek_columns(names: Sequence[str]) -> dict[str, int]:
    """The slope `alpha`, and the difficulty `beta` if it stands beside one."""
    if not (slope := find_columns(names, {"a": ("alpha", "alphaj")})):
        return {}
    found = slope | find_columns(names, _BESIDE_ALPHA)
    return {parameter: positions[0] for parameter, positions in found.items()}


def is_parameter_name(name: str) -> bool:
    return plain_name(name) in _ALL_NAMES


def is_difficulty(parameter: str) -> bool:
    """Whether the parameter places an item on the scale."""
    return bool(_DIFFICULTY.fullmatch(parameter))


def meanings_of_letters(rows: Sequence[Numbers]) -> dict[str, str]:
    """What the columns `c` and `d` hold. Tools differ, so the other columns settle it for the whole bank.

    >>> meanings_of_letters([{"a": 2, "b": 1, "c": 0.2, "d": 0.95}])
    {'c': 'guess', 'd': 'upper'}
    >>> meanings_of_letters([{"a": 2, "b": 1, "c": -2}])["c"]
    'intercept'
    """
    meanings = {"c": "guess", "d": "intercept"}
    with_c = [row for row in rows if "c" in row and "b" in row]
    is_no_chance = any(not 0 <= row["c"] < 1 for row in with_c)
    if is_no_chance and all(_is_intercept(row["c"], row) for row in with_c):
        meanings["c"] = "intercept"
    with_d = [row for row in rows if "d" in row and "b" in row]
    if with_d and all(row["d"] in _SCALING_CONSTANTS for row in with_d):
        meanings["d"] = "scaling"
    elif with_d and all("c" in row and 0.5 < row["d"] <= 1 for row in with_d):
        meanings["d"] = "upper"
    return meanings


def _is_intercept(value: float, row: Numbers) -> bool:
    """Whether it is -a b, up to rounding."""
    slope = row.get("a", 1.0)
    return abs(value + slope * row["b"]) <= 0.05 * abs(slope) * (1 + abs(row["b"]))


def converted(row: Numbers, meanings: Mapping[str, str]) -> Parameters:
    """Turns intercepts into difficulties, by a theta + d = a (theta - b).

    >>> converted({"a": 2, "d1": 3, "d2": -1}, {}).thresholds
    [-1.5, 0.5]
    """
    numbers = {meanings[name]: value for name, value in row.items() if name in meanings}
    numbers |= {name: value for name, value in row.items() if name not in meanings}
    slope = numbers.setdefault("a", 1.0)
    if "upper" in numbers:
        numbers.setdefault("slip", 1 - numbers["upper"])
    if "minus_intercept" in numbers:
        numbers["intercept"] = -numbers["minus_intercept"]
    intercepts = _by_level(numbers, "d")
    if slope == 0 and (intercepts or "intercept" in numbers):
        raise ValueError("an intercept needs an `a` other than 0")
    if "intercept" in numbers:
        numbers.setdefault("b", -numbers["intercept"] / slope)
        if not _is_intercept(numbers["intercept"], numbers):
            raise ValueError("`d` is not the intercept -a * b; if it is the upper asymptote, name it `upper`")
    levels = _by_level(numbers, "b") or {level: -value / slope for level, value in intercepts.items()}
    thresholds = [levels.get(level, math.nan) for level in range(1, max(levels, default=0) + 1)]
    numbers["a"] *= numbers.get("scaling", 1.0)
    kept = ("a", "b", "guess", "slip", *UNCERTAINTY_COLUMNS)
    return Parameters({name: numbers[name] for name in kept if name in numbers}, thresholds)


def _by_level(numbers: Numbers, letter: str) -> dict[int, float]:
    return {
        int(name[1:]): value for name, value in numbers.items() if name[0] == letter and name[1:].isdigit()
    }
