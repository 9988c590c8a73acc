"""Templates that extend page.html. All values are escaped, except the plots."""

import math
import os
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from ogive.formats.text.wording import counted


class Overlay(NamedTuple):
    """A plot of several parties, with what stands beside it."""

    title: str
    unit: str
    legend: list[tuple[str, str]]  # names and colours
    plot: Markup


def templates(folder: Path) -> Environment:
    cache = folder / "__pycache__"  # a report's template takes a tenth of a second to compile
    environment = Environment(
        loader=FileSystemLoader([folder, Path(__file__).parent]),
        bytecode_cache=FileSystemBytecodeCache(str(cache)) if os.access(cache, os.W_OK) else None,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": counted, "number": number}
    return environment


def number(value: float | None, layout: str = ".2f") -> str:
    """A number with a true minus sign and no negative zero, or a dash where there is none."""
    if value is None or not math.isfinite(value):
        return "\N{EM DASH}"
    sign = "+" if layout.startswith("+") else ""
    return format(value, f"{sign}z{layout.removeprefix('+')}").replace("-", "\N{MINUS SIGN}")
