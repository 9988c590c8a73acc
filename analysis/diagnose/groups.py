"""Compares the groups of subjects on each item."""

import numpy as np
import polars as pl

from ogive.analysis.whole_tables import groups_of_subjects, some_of
from ogive.models.compiled import Array
from ogive.models.diagnostics.discoveries import q_values
from ogive.models.diagnostics.fairness import FEWEST_IN_GROUP, LEAST_EFFECT, differences
from ogive.models.diagnostics.scores import Scores

MOST_GROUPS = 20
_FALSE_DISCOVERY_RATE = 0.05


class TooLittleDataError(ValueError):
    """Says why one part of a diagnosis cannot be made."""


def groups_of(table: pl.DataFrame) -> pl.Series:
    """Each subject's group, in the order of their numbers, which is that of their appearance."""
    if "group" not in table:
        raise TooLittleDataError("the responses name no group")
    if (groups := groups_of_subjects(table)) is None:
        raise TooLittleDataError(
            "the group varies within a subject, so it counts as a source of variance instead"
        )
    return groups


def compare_groups(
    scores: Scores, theta: Array, groups: pl.Series, names: pl.Series, notes: list[str]
) -> pl.DataFrame:
    """Each group against all others; of just two groups, the smaller against the larger."""
    sizes = groups.drop_nulls().value_counts().sort("count", "group", descending=[True, False])
    large = sizes.filter(pl.col("count") >= FEWEST_IN_GROUP)["group"].head(MOST_GROUPS).to_list()
    if len(large) < 2:
        raise TooLittleDataError(f"it takes two groups of at least {FEWEST_IN_GROUP} subjects")
    if others := sizes["group"][len(large) :].to_list():
        notes.append(f"groups too small, or too many, to be compared by themselves: {some_of(others)}")
    rows = []
    for group in large[1:] if len(sizes) == 2 else large:
        side = (groups == group).cast(pl.Int8).fill_null(-1).to_numpy()
        against = large[0] if len(sizes) == 2 else None
        effect, p_value = differences(scores, theta, side)
        labels = pl.select(item=names, group=pl.lit(group), against=pl.lit(against, pl.String))
        rows.append(labels.with_columns(effect=effect, p_value=p_value).filter(~np.isnan(p_value)))
    tests = pl.concat(rows)
    q_value = pl.Series(q_values(tests["p_value"].to_numpy()))
    biased = (q_value <= _FALSE_DISCOVERY_RATE) & (tests["effect"].abs() >= LEAST_EFFECT)
    tests = tests.with_columns(q_value=q_value, biased=biased)
    return tests.sort("biased", "p_value", descending=[True, False], maintain_order=True)
