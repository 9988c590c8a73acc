"""What a diagnosis means, in plain words: first what to fix, then what is in order."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import polars as pl

from ogive.analysis.diagnose.scale import ScaleDiagnosis
from ogive.analysis.whole_tables import some_of
from ogive.formats.text.wording import counted
from ogive.models.diagnostics.dimensions import MOST_COUNTED
from ogive.models.diagnostics.generalizability import GeneralizabilityStudy

_TONES = ("fix", "check", "unknown", "fine")
_NAMED = 3
_NO_SIGNAL = 0.25  # a reliability
_NEARLY_SATURATED = 0.85
_TOO_HARD = 0.2
_FEW_ANSWERS = 30  # on an item; with fewer, most random grading and most dimensions go unseen


class Recommendation(NamedTuple):
    tone: Literal["fix", "check", "unknown", "fine"]
    section: str
    headline: str
    detail: str


def advice_on(found: ScaleDiagnosis, reliability: float) -> list[Recommendation]:
    advice = [
        each
        for part in (_faults, _ranking, _bias, _pairs, _saturation, _dimensions, _misfit)
        for each in part(found)
    ]
    advice += _reliability(found.study, reliability) if found.study else ()
    return sorted(advice, key=lambda each: _TONES.index(each.tone))


def labels_of(subjects: pl.DataFrame) -> pl.Series:
    """Each subject's name, with its version and step."""
    parts = [pl.col("subject"), *(pl.col(name) for name in ("version",) if name in subjects)]
    if "step" in subjects:
        parts.append("step " + pl.col("step").cast(pl.String).str.strip_suffix(".0"))
    return subjects.select(pl.concat_str(parts, separator=", ", ignore_nulls=True)).to_series()


def _some(names: pl.Series) -> str:
    return some_of(names.to_list(), _NAMED)


def _faults(found: ScaleDiagnosis) -> Iterator[Recommendation]:
    if reason := found.skipped.get("faults"):
        yield Recommendation("unknown", "items", "There is too little data to judge the items:", f"{reason}.")
        return
    flagged = found.flagged
    if len(wrong := flagged.filter(flags="reversed_key")["item"]):
        detail = f"Abler subjects score lower on {_some(wrong)}."
        yield Recommendation("fix", "items", f"Check the key of {counted(len(wrong), 'item')}.", detail)
    if len(noisy := flagged.filter(flags="no_signal")["item"]):
        detail = (
            f"Abler subjects do hardly better on {_some(noisy)}. Look for a wrong key, an unclear question,"
            " a faulty grader, or a task on which everybody guesses."
        )
        yield Recommendation(
            "fix", "items", f"Review {counted(len(noisy), 'item')} for grades that look random.", detail
        )
    first = f"The most suspect: {some_of(found.items['item'].head(_NAMED).to_list())}."
    if (answers := found.items.select(pl.col("subjects").median()).item()) < _FEW_ANSWERS:
        detail = (
            f"A typical item has {counted(round(answers), 'subject')}, so only glaring faults can be seen."
        )
        yield Recommendation(
            "unknown",
            "items",
            "Faults may have been missed.",
            detail if len(flagged) else f"{detail} {first}",
        )
    elif flagged.is_empty():
        yield Recommendation("fine", "items", "No item is clearly faulty.", first)


def _ranking(found: ScaleDiagnosis) -> Iterator[Recommendation]:
    rise = pl.col("rank_with_flagged") - pl.col("rank")
    moved = found.subjects.with_columns(rise=rise).filter(rise != 0)
    if len(moved):
        most = moved.sort(rise.abs(), descending=True, maintain_order=True).head(1)
        detail = (
            f"Without them {labels_of(most)[0]!r} moves furthest,"
            f" from place {most['rank_with_flagged'][0]:,} to {most['rank'][0]:,}."
        )
        headline = f"The flagged items change the place of {counted(len(moved), 'subject')}."
        yield Recommendation("check", "ranking", headline, detail)
    elif len(found.flagged) and found.subjects["rank"].count():
        yield Recommendation(
            "fine", "ranking", "The ranking holds.", "It is the same without the flagged items."
        )


def _bias(found: ScaleDiagnosis) -> Iterator[Recommendation]:
    if found.dif is None:
        return
    if len(biased := found.dif.filter("biased")["item"].unique(maintain_order=True)):
        detail = f"Equally able subjects of different groups score differently on {_some(biased)}."
        yield Recommendation("fix", "groups", f"Review {counted(len(biased), 'item')} for bias.", detail)
    else:
        yield Recommendation(
            "fine", "groups", "No item clearly favours a group.", "Groups were compared at equal ability."
        )


def _pairs(found: ScaleDiagnosis) -> Iterator[Recommendation]:
    if found.pairs is None:
        return
    if found.pairs.is_empty():
        yield Recommendation(
            "fine", "pairs", "No two items repeat each other.", "Ability explains what they share."
        )
        return
    one, other, q3 = found.pairs.select("item", "other", "q3").row(0)
    detail = (
        "They agree more than ability explains, so they count one thing twice."
        f" The closest are {one!r} and {other!r} (Q3 {q3:.2f})."
    )
    yield Recommendation(
        "check", "pairs", f"Look for overlap in {counted(len(found.pairs), 'pair')} of items.", detail
    )


def _saturation(found: ScaleDiagnosis) -> Iterator[Recommendation]:
    if (precision := found.precision) is None:
        return
    detail = (
        f"The {precision.leaders:,} ablest subjects are expected to score {precision.leaders_score:.0%},"
        f" and at their level the test has {precision.leaders_information:.0%} of its peak information."
    )
    if precision.saturated:
        yield Recommendation("fix", "information", "The test is saturated: add harder items.", detail)
    elif precision.leaders_score >= _NEARLY_SATURATED:
        yield Recommendation("check", "information", "The test is close to saturated.", detail)
    elif precision.leaders_score < _TOO_HARD:
        yield Recommendation(
            "check", "information", "The test is too hard for these subjects: add easier items.", detail
        )
    else:
        yield Recommendation("fine", "information", "The test is not saturated.", detail)


def _dimensions(found: ScaleDiagnosis) -> Iterator[Recommendation]:
    if found.dimensions is None:
        return
    if (count := found.dimensions.found) == 1:
        if found.scores.subjects < _FEW_ANSWERS:
            detail = "With so few subjects, only a strong one would."
            yield Recommendation("unknown", "dimensions", "No second dimension shows.", detail)
        else:
            yield Recommendation(
                "fine", "dimensions", "One dimension is enough.", "No second one stands out from chance."
            )
        return
    headline = f"The test has {'at least' if count == MOST_COUNTED else 'about'} {count} dimensions."
    detail = "One score hides differences between subjects. Report a score for each part too."
    yield Recommendation("check", "dimensions", headline, detail)


def _misfit(found: ScaleDiagnosis) -> Iterator[Recommendation]:
    if "misfit" not in found.subjects:
        return
    if len(odd := found.subjects.filter("misfit").sort("lz")):
        detail = (
            f"Easy items are missed and hard ones solved by {_some(labels_of(odd))},"
            " as with guessing, leaked answers or a narrow skill."
        )
        yield Recommendation(
            "check", "misfit", f"Distrust the score of {counted(len(odd), 'subject')}.", detail
        )
    else:
        yield Recommendation(
            "fine", "misfit", "Every subject's answers fit.", "Nobody has too many surprises."
        )


def _ways(study: GeneralizabilityStudy, wanted: float) -> Iterator[str]:
    """For each facet, the size that would give this reliability."""
    for facet, size in study.sizes.items():
        needed = study.needed(facet, wanted)
        if needed and needed != round(size) and (facet != "repeat" or size > 1.5):
            noun = facet if facet in ("item", "judge", "occasion", "repeat") else f"{facet!r} level"
            if abs(size - round(size)) < 1e-6:
                yield f"{counted(needed, noun)} in place of {size:,.0f}"
            else:  # subjects met different numbers
                yield f"{counted(needed, noun)} a subject in place of about {size:,.0f}"


def _reliability(study: GeneralizabilityStudy, wanted: float) -> Iterator[Recommendation]:
    reached = study.reliability()
    if not reached >= _NO_SIGNAL:
        detail = "Their scores differ little more than by chance, so findings on single items mean little."
        yield Recommendation("fix", "variance", "The test does not tell these subjects apart.", detail)
        return
    shown = f"{reached:.{3 if abs(reached - wanted) < 0.005 else 2}f}"
    ways = list(_ways(study, wanted))
    if reached >= wanted:
        detail = f"For {wanted:g}, {ways[0]} would do." if ways else f"The aim is {wanted:g}."
        yield Recommendation("fine", "variance", f"Mean scores have a reliability of {shown}.", detail)
        return
    detail = f"It takes {', or '.join(ways)}." if ways else "No one facet gets there by growing alone."
    if study.reliability_with({}) >= wanted:
        met = "items and judges" if "judge" in study.sizes else "items"
        detail = f"It would reach {wanted:g} if all subjects met the same {met} equally often."
    yield Recommendation(
        "check",
        "variance",
        f"Mean scores have a reliability of {shown}, short of {wanted:g}.",
        detail,
    )
