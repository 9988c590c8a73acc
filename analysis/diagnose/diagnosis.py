"""Diagnoses every scale of some responses, and lays the findings out as tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from ogive.analysis.whole_tables import Source, completed, on_one_scale, some_of, turned, usable
from ogive.formats.tables.eval_rows import OnRun
from ogive.formats.tables.whole_files import read_table
from ogive.models.diagnostics.faults import FALSE_DISCOVERY_RATE
from ogive.schema.column_names import Overrides

from .scale import ScaleDiagnosis, diagnose_scale

MAX_SCALES = 1000


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """Each table joins those of the scales, and ends with a `scale` column."""

    scales: dict[str, ScaleDiagnosis]
    notes: list[str]  # on scales that could not be diagnosed

    @property
    def items(self) -> pl.DataFrame:
        """The most suspect first. `flags` is null for an item that is not probably faulty."""
        items = self._joined(lambda scale: scale.items)
        order = pl.col("flags").is_not_null(), "fault_probability"
        return items.sort(order, descending=True, nulls_last=True, maintain_order=True)

    @property
    def subjects(self) -> pl.DataFrame:
        return self._joined(lambda scale: scale.subjects)

    @property
    def pairs(self) -> pl.DataFrame:
        return self._joined(lambda scale: scale.pairs, "item", "other", "q3")

    @property
    def dif(self) -> pl.DataFrame:
        return self._joined(lambda scale: scale.dif, "item", "group", "effect")

    @property
    def variance(self) -> pl.DataFrame:
        return self._joined(variance_of, "source", "variance", "share")

    def _joined(self, part: Callable[[ScaleDiagnosis], pl.DataFrame | None], *if_none: str) -> pl.DataFrame:
        tables = [
            table.with_columns(scale=pl.lit(name))
            for name, scale in self.scales.items()
            if (table := part(scale)) is not None
        ]
        joined = pl.concat(tables or [pl.DataFrame(schema=[*if_none, "scale"])], how="diagonal")
        return joined.select(pl.exclude("scale"), "scale")


def variance_of(scale: ScaleDiagnosis) -> pl.DataFrame | None:
    if scale.study is None:
        return None
    rows = [
        (
            " × ".join(each.facets) + ", residual" * each.residual,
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
    """Checks the test behind response files, or behind a long table with the columns of a response.

    `facets` names columns that are conditions of measurement, beside judges, sessions and tags.
    `lower_is_better` may be a function of the scale's name. `overrides` and `on_run` are as in `read_table`.

    >>> import numpy as np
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
    if isinstance(source, pl.DataFrame):
        table = completed(source)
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
