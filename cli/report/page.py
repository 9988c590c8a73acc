"""Renders a template that extends page.html. All values are escaped, except the plots."""

import math
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined


def write_page(path: str | Path, template: str, *, title: str, **values: Any) -> None:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": counted, "number": number}
    html = environment.get_template(template).render(title=title, **values)
    # A title may be a file's name, whose bytes need not be UTF-8.
    Path(path).write_text(html, encoding="utf-8", errors="replace")


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "alert"), counted(1200, "alert")
    ('1 alert', '1,200 alerts')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float | None, layout: str = ".2f") -> str:
    """A number with a true minus sign and no negative zero, or a dash where there is none."""
    if value is None or not math.isfinite(value):
        return "\N{EM DASH}"
    sign = "+" if layout.startswith("+") else ""
    return format(value, f"{sign}z{layout.removeprefix('+')}").replace("-", "\N{MINUS SIGN}")
