"""What the text of one cell means."""

import json
import math
import re
from unicodedata import normalize

import msgspec
from xxhash import xxh3_64_hexdigest

from ogive.schema.events import MAX_NAME_LENGTH

# A spreadsheet runs a cell that starts with = + - or @, and readers trim spaces. Such text is written behind
# an apostrophe, unless it is a number. Python and Polars read these two patterns alike.
SPACES = " \t\r\n\xa0"
FRAGILE = f"^'*[=+@{SPACES}-]|[{SPACES}]$"
PLAIN_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"

FURTHER = "feature:"  # before the name of a column that is no field
ABSENT = ("na", "n/a", "#n/a", "null", "none")
TOTALS = ("total", "totals", "grand total")
TOTALS_ROW = "the row holds totals; delete it"
_TRUTH = dict.fromkeys(("true", "yes", "correct", "right", "pass", "passed"), True)
_TRUTH |= dict.fromkeys(("false", "no", "incorrect", "wrong", "fail", "failed"), False)
_FULL_WIDTH = re.compile("^[\uff01-\uff5e0-9.]+$")
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<mark>[,. \xa0\u202f])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?"
)


def clean(cell: str) -> str:
    """Trims a CSV cell, and takes off the apostrophe that keeps a spreadsheet from running it.

    >>> clean(" 007 "), clean("'=1+1"), clean("'tis")
    ('007', '=1+1', "'tis")
    """
    cell = cell.lstrip(SPACES)
    if cell.startswith("'") and re.search(FRAGILE, cell[1:]) and not re.fullmatch(PLAIN_NUMBER, cell[1:]):
        return cell[1:]
    return cell.rstrip(SPACES)


def on_one_line(text: str) -> str:
    """
    >>> on_one_line("Solve: \\r\\n  2x = 6")
    'Solve: 2x = 6'
    """
    if "\n" not in text and "\r" not in text:
        return text
    return " ".join(filter(None, (line.strip(SPACES) for line in re.split("[\r\n]", text))))


def to_number(text: str, decimal_comma: bool) -> float | None:
    """A finite number, or None. `1,234` could be two, unless the file is known to use decimal commas.

    >>> [to_number(text, False) for text in ("0,5", "1.234,5", "1,234.5", "1,234", "inf")]
    [0.5, 1234.5, 1234.5, None, None]
    """
    text = normalize("NFKC", text) if _FULL_WIDTH.search(text) else text
    text = text.strip().replace("\u2212", "-")
    if grouped := _GROUPED.fullmatch(text):
        mark = grouped["mark"]
        if mark not in ",." or len(re.findall("[.,]", text)) > 1:
            text = text.replace(mark, "")
        elif mark == "," and not decimal_comma:
            return None
    text = text.replace(",", ".")
    return float(text) if re.fullmatch(PLAIN_NUMBER, text) and math.isfinite(float(text)) else None


def to_score(text: str, decimal_comma: bool) -> float | None:
    truth = _TRUTH.get(text.strip().lower())
    return to_number(text, decimal_comma) if truth is None else float(truth)


def split_names(text: str) -> list[str]:
    """Names separated by `;` or `|`, or a JSON array, which can also hold names with those marks.

    >>> split_names("add; carry|"), split_names('["a;b", 7]')
    (['add', 'carry'], ['a;b', '7'])
    """
    try:
        names = [str(name) for name in msgspec.json.decode(text, type=list[str | int])]
    except msgspec.DecodeError:
        names = [name.strip() for name in re.split("[;|]", text)]
    return [name for name in names if name]


def join_names(names: list[str]) -> str:
    """The inverse of `split_names`."""
    joined = ";".join(names)
    return joined if split_names(joined) == names else msgspec.json.encode(names).decode()


def as_choice(answer: object) -> str | None:
    """An answer as the option that was chosen. One that is longer than a name is an essay, and none."""
    if not isinstance(answer, str) or len(answer) > MAX_NAME_LENGTH:
        return None
    return fitted(on_one_line(answer).strip()) or None


def digest(*values: object) -> str:
    return xxh3_64_hexdigest(json.dumps(values, sort_keys=True).encode())


def fitted(name: str) -> str:
    """A name that a response can hold. One that is too long ends in a hash of the whole."""
    if not name.isascii():
        name = name.encode(errors="replace").decode()  # tools cut text in the middle of an emoji
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[: MAX_NAME_LENGTH - 17]}~{digest(name)}"


def is_heading_of_row_names(heading: str) -> bool:
    """R and pandas save row names under no heading, and pandas makes one up when it reads them."""
    return not heading or heading.lower().startswith("unnamed: ")
