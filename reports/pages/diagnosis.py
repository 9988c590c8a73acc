"""report.html of `ogive diagnose`: what to fix, and then the evidence."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ogive.analysis.diagnose.diagnosis import Diagnosis, variance_of
from ogive.analysis.diagnose.scale import ScaleDiagnosis
from ogive.models.diagnostics.generalizability import GeneralizabilityStudy
from ogive.reports.plotting.plots import SUBJECT_COLOURS

from . import diagnosis_plots as plots
from .diagnosis_advice import advice_on, labels_of
from .page import write_page

_SCALES_IN_FULL = 10
_USUAL_AIMS = 0.8, 0.95
_ROWS = 10
_MOST_ITEMS = 25
_DRAWN = 6
_AT_EACH_POLE = 5


def write_diagnosis(path: Path, found: Diagnosis, source: str, reliability: float) -> None:
    """Scales with the most flagged items come first, and the first few come with their evidence."""
    ordered = sorted(found.scales.items(), key=lambda entry: -len(entry[1].flagged))
    scales = [
        {
            "name": name,
            "found": scale,
            "advice": advice_on(scale, reliability),
            "evidence": _evidence(scale, reliability) if at < _SCALES_IN_FULL else None,
        }
        for at, (name, scale) in enumerate(ordered)
    ]
    title = f"Diagnosis of {source}"
    write_page(path, "diagnosis.html", title=title, scales=scales, notes=found.notes)


def _evidence(found: ScaleDiagnosis, reliability: float) -> dict[str, Any]:
    flagged = len(found.flagged)
    precision = found.precision
    subjects = found.subjects.with_columns(label=labels_of(found.subjects))
    misfits = subjects.filter("misfit").sort("lz") if "misfit" in subjects else subjects.clear()
    biased = pl.DataFrame() if found.dif is None else found.dif.filter("biased")
    variance = variance_of(found)
    return {
        "suspects": found.items.head(int(np.clip(flagged, _ROWS // 2, _MOST_ITEMS))).to_dicts(),
        "items_plot": plots.items_plot(found.items) if found.items["item_total"].count() else None,
        "curves": _curves(found),
        "leaders": subjects.head(_ROWS).to_dicts(),
        "ranks_plot": plots.ranks_plot(subjects) if flagged and subjects["rank"].count() else None,
        "pairs": _top(found.pairs),
        "biased": _top(biased),
        "misfits": _top(misfits),
        "information_plot": precision
        and plots.information_plot(precision, subjects["theta"].drop_nulls().to_numpy()),
        "error_plot": precision and plots.error_plot(precision),
        "scree_plot": found.dimensions and plots.scree_plot(found.dimensions),
        "poles": _poles(found),
        "variance": [] if variance is None else variance.sort("share", descending=True).to_dicts(),
        "decision": found.study and _decision(found.study, reliability),
    }


def _top(rows: pl.DataFrame | None) -> tuple[list[dict[str, Any]], int]:
    """The first rows, and how many more there are."""
    return ([], 0) if rows is None else (rows.head(_ROWS).to_dicts(), max(len(rows) - _ROWS, 0))


def _curves(found: ScaleDiagnosis) -> list[dict[str, Any]]:
    """The most suspect items of each kind of fault."""
    if found.curves is None or found.sound_slope is None:
        return []
    drawn = found.flagged.sort(pl.int_range(pl.len()).over("flags"), maintain_order=True).head(_DRAWN)
    rows = drawn.to_dicts()
    scores = found.scores
    for row in rows:
        item = found.names.index_of(row["item"]) or 0
        own = slice(*scores.start[item : item + 2])
        theta = found.curves.theta[scores.subject[own]]
        row["plot"] = plots.item_plot(theta, scores.score[own], found.sound_slope[item])
    return rows


def _poles(found: ScaleDiagnosis) -> list[list[str]]:
    """The items at the two ends of the second dimension."""
    if found.dimensions is None or found.dimensions.found == 1:
        return []
    items = found.dimensions.items
    contrast = found.dimensions.contrast
    return [
        [found.names[int(items[at])] for at in np.argsort(-side)[:_AT_EACH_POLE] if side[at] > 0]
        for side in (contrast, -contrast)
    ]


def _decision(study: GeneralizabilityStudy, wanted: float) -> dict[str, Any] | None:
    """The items needed with a few numbers of judges, or else of the next facet."""
    if "item" not in study.sizes or not study.components[0].variance:
        return None
    facet = next((name for name, size in study.sizes.items() if name != "item" and size > 1.05), None)
    facet = "judge" if "judge" in study.sizes else facet
    present = round(study.sizes[facet]) if facet else 1
    counts = sorted({1, 2, 3, present, 2 * present}) if facet else [1]
    designs: list[dict[str, float]] = [{facet: count} if facet else {} for count in counts]
    aims = sorted({*_USUAL_AIMS, wanted})
    rows = [
        (count, colour, [study.needed("item", aim, design) for aim in aims], study.reliability_with(design))
        for count, design, colour in zip(counts, designs, SUBJECT_COLOURS, strict=False)
    ]
    return {"facet": facet, "aims": aims, "rows": rows, "plot": plots.decision_plot(study, wanted, designs)}
