"""Diagnoses every scale of some responses, and lays the findings out as tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from ogive.analysis.whole_tables import Source, completed, on_one_scale, some_of, turned, usable
from ogive.formats.tables.eval_rows import OnRun
from ogive.formats.tables.frames import is_table
from ogive.formats.tables.whole_files import read_table
from ogive.models.diagnostics.faults import FALSE_DISCOVERY_RATE
from ogive.models.diagnostics.generalizability import Component
from ogive.schema.column_names import Overrides

from .scale import ScaleDiagnosis, diagnose_scale

MAX_SCALES = 1000


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """What `diagnose` found. Each table joins those of the scales, and ends with a `scale` column.

    Attributes:
        scales: The diagnosis of each scale, by name.
        notes: Which scales could not be diagnosed, and why.

    >>> import polars as pl
    >>> from ogive.streams.diagnose import diagnose
    >>> table = pl.DataFrame({"subject": [*"aabbcc"], "item": ["q1", "q2"] * 3, "score": [1, 0, 1, 1, 0, 0]})
    >>> diagnose(table).subjects.select("subject", "rank", "scale").rows()
    [('b', 1, 'default'), ('a', 2, 'default'), ('c', 3, 'default')]
    """

    scales: dict[str, ScaleDiagnosis]
    notes: list[str]

    @property
    def items(self) -> pl.DataFrame:
        """The most suspect first. `flags` is null for an item that is not probably faulty."""
        items = self._joined(lambda scale: scale.items)
        order = pl.col("flags").is_not_null(), "fault_probability"
        return items.sort(order, descending=True, nulls_last=True, maintain_order=True)

    @property
    def subjects(self) -> pl.DataFrame:
        """Each subject's score and rank, with and without the flagged items, and how well its answers fit."""
        return self._joined(lambda scale: scale.subjects)

    @property
    def pairs(self) -> pl.DataFrame:
        """Pairs of items that agree more than ability explains, by Yen's Q3."""
        return self._joined(lambda scale: scale.pairs, "item", "other", "q3")

    @property
    def dif(self) -> pl.DataFrame:
        """Each item's test for differential functioning between groups. `biased` marks the findings."""
        return self._joined(lambda scale: scale.dif, "item", "group", "effect")

    @property
    def variance(self) -> pl.DataFrame:
        """The variance of scores by source: subjects, items, other facets and their interactions."""
        return self._joined(variance_of, "source", "variance", "share")

    def _joined(self, part: Callable[[ScaleDiagnosis], pl.DataFrame | None], *if_none: str) -> pl.DataFrame:
        tables = [
            table.with_columns(scale=pl.lit(name))
            for name, scale in self.scales.items()
            if (table := part(scale)) is not None
        ]
        joined = pl.concat(tables or [pl.DataFrame(schema=[*if_none, "scale"])], how="diagonal")
        return joined.select(pl.exclude("scale"), "scale")


def _source_name(component: Component) -> str:
    name = " × ".join(component.facets)
    return f"{name}, residual" if component.residual else name


def variance_of(scale: ScaleDiagnosis) -> pl.DataFrame | None:
    if scale.study is None:
        return None
    rows = [
        (
            _source_name(each),
            each.variance,
            each.estimate,
            each.variance * each.relative,
        )
        for each in scale.study.components
    ]
    table = pl.DataFrame(rows, ["source", "variance", "estimate", "error"], orient="row")
    error = pl.when(pl.int_range(pl.len()) > 0).then("error")  # the subject's own variance is no error
    share = pl.col("variance") / pl.col("variance").sum()
    return table.select(
        "source", "variance", share=share, share_of_error=error / error.sum(), estimate="estimate"
    )


def diagnose(
    source: Source,
    *,
    facets: Sequence[str] = (),
    scale: str | None = None,
    false_discovery_rate: float = FALSE_DISCOVERY_RATE,
    lower_is_better: bool | Callable[[str], bool] = False,
    overrides: Overrides | None = None,
    on_run: OnRun | None = None,
) -> Diagnosis:
    """Checks a test or a benchmark for faulty, redundant and unfair items, and says how well it measures.

    Args:
        source: Response files, or a long table with the columns of a response.
        facets: Columns that are conditions of measurement, beside judges, sessions and tags.
        scale: The one scale to check; by default all.
        false_discovery_rate: The share of flagged items that may be sound.
        lower_is_better: Whether a low score is the good one, or a function that says so from a scale's name.
        overrides: For files, as in `read_table`.
        on_run: For eval logs, as in `read_table`.

    Returns:
        The findings of each scale, and tables that join them.

    Raises:
        ValueError: An option or the input is invalid, there are over 1,000 scales, or none can be used.

    >>> import numpy as np
    >>> import polars as pl
    >>> from ogive.streams.diagnose import diagnose
    >>> random = np.random.default_rng(0)
    >>> right = random.logistic(size=(300, 20)) < random.normal(0, 1.5, size=(300, 1))
    >>> right[:, 7] = ~right[:, 7]
    >>> subject, item = np.indices(right.shape).reshape(2, -1)
    >>> found = diagnose(pl.DataFrame({"subject": subject, "item": item, "score": right.ravel() * 1}))
    >>> found.items.select("item", "flags").drop_nulls().rows()
    [('7', 'reversed_key')]
    """
    if not 0 < false_discovery_rate < 1:
        raise ValueError(f"the false discovery rate is {false_discovery_rate:g}, and must be between 0 and 1")
    if is_table(source) and not overrides:
        table = completed(source, facets)
    else:
        table = read_table(source, overrides, on_run, further=facets or "few")
    if unknown := [name for name in facets if name not in table or not table[name].count()]:
        raise ValueError(f"the responses have no column to use as the facet {some_of(unknown)}")
    if scale is not None:
        table = on_one_scale(table, scale)
    if (count := table["scale"].n_unique()) > MAX_SCALES:
        raise ValueError(f"there are {count:,} scales, and at most {MAX_SCALES:,}: choose one with --scale")
    found = Diagnosis({}, [])
    for (name,), rows in sorted(table.partition_by("scale", as_dict=True).items()):
        if lower_is_better(name) if callable(lower_is_better) else lower_is_better:
            rows = turned(rows)
        notes: list[str] = []
        try:
            rows = usable(_with_opponents_in_items(rows, notes), notes)
        except ValueError as error:
            found.notes.append(f"the scale {name!r} was left out: {error}" if count > 1 else str(error))
        else:
            found.scales[name] = diagnose_scale(rows, facets, false_discovery_rate, notes)
    if not found.scales:
        raise ValueError(found.notes[0] if found.notes else "there are no responses")
    return found


def _with_opponents_in_items(table: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """A prompt is as hard as the opponent on it."""
    several = pl.col("opponent").n_unique().over("item") > 1
    if "opponent" not in table or not table.select(several.any()).item():
        return table
    notes.append("a prompt that was played against several opponents counts as one item for each")
    against = pl.when(several).then(" against " + pl.col("opponent")).fill_null("")
    return table.with_columns(item=pl.col("item") + against)
