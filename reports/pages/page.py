"""Writes one of this folder's templates as a page."""

from pathlib import Path
from typing import Any

from ogive.reports.layout.templates import templates


def write_page(path: str | Path, template: str, *, title: str, **values: Any) -> None:
    html = templates(Path(__file__).parent).get_template(template).render(title=title, **values)
    # A title may be a file's name, whose bytes need not be UTF-8.
    Path(path).write_text(html, encoding="utf-8", errors="replace")
