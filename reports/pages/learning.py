"""The report of `ogive learning`: the findings, the curves and the tables."""

from pathlib import Path

import polars as pl
from markupsafe import Markup

from ogive.analysis.learning.gains import Learning
from ogive.reports.plotting.charts import axes, inline
from ogive.reports.plotting.plots import BLUE, with_bars

from .page import write_page

_ROWS_SHOWN = 30
_CURVES = {"practice": "Lasting gain from practice", "position": "Change that ends with the session"}
_SECTIONS = {
    "feedback": "Gain by kind of feedback",
    "groups": "Pre-post change by group",
    "skills": "Gain by skill",
}


def write_learning(path: Path, result: Learning, source: str) -> None:
    tables = {name: table.fill_nan(None) for name, table in result.tables.items()}
    curves = tables["curves"].filter(pl.col("value").is_not_null().all().over("curve"))
    write_page(
        path,
        "learning.html",
        title=f"Learning in {source}",
        result=result,
        plots=[
            (_CURVES[name], _plot(rows)) for (name,), rows in curves.group_by("curve", maintain_order=True)
        ],
        sections=[
            (heading, name, with_bars(tables[name].head(_ROWS_SHOWN).rename({"value": "mean"})).to_dicts())
            for name, heading in _SECTIONS.items()
            if name in tables
        ],
    )


def _plot(curve: pl.DataFrame) -> Markup:
    responses, value, low, high = curve.drop("curve").to_numpy().T
    with axes(3.5, 2.1) as plot:
        plot.fill_between(responses, low, high, color=BLUE, alpha=0.16, linewidth=0)
        plot.plot(responses, value, color=BLUE, linewidth=1.6)
        plot.set_xlabel("responses")
        return inline(plot)
