"""The history of a subject that is evaluated in runs, taken from its results rather than from the filter.

A run is often sorted by task, or even by answer, and the filter would take that order for time. Here each run
gives one site, against the items as they are known now, so all runs of all subjects stand on one footing.
"""

from typing import NamedTuple

import numpy as np

from ..models.compiled import Array
from ..models.dynamics.prior import STEP, TIME
from ..models.dynamics.reruns import run_levels
from ..models.dynamics.sites import MAX_SITES, Site
from ..state.packing import RESULTS, SITES
from ..state.scale import Scale
from ..state.subjects import Subjects

_FEWEST_ITEMS = 30  # in the average run


class RunHistory(NamedTuple):
    sites: Array  # in order of position
    versions: Array  # each site's key


def _curves(scale: Scale, keys: Array) -> tuple[Array, Array, Array, Array] | None:
    """Each item's a, b, guess and slip. What is unknown of an item flattens its curve."""
    rows = scale.items.rows_of(keys)
    fixed, terms, fitted = scale.fixed[rows], scale.items.terms[rows], scale.fitted[0]
    if fixed["cut_count"].any():
        return None
    slope = np.where(np.abs(terms["slope"]["mean"]) > 0.01, terms["slope"]["mean"], 0.01)
    noise = terms["easiness"]["variance"] + fitted["dynamics"]["item_offset_variance"] * ~fixed["supplied"]
    guess, slip = (
        np.where(np.isnan(fixed[name]), fitted["noise"][name], fixed[name]) for name in ("guess", "slip")
    )
    b = -terms["easiness"]["mean"] / slope - scale.pooled_easiness(rows)
    return slope / np.sqrt(1 + np.pi / 8 * noise), b, guess, slip


def run_history(subjects: Subjects, slot: int, scale: Scale) -> RunHistory | None:
    """None unless the subject's responses are runs of right or wrong answers, and little else."""
    results, sites, head = (
        subjects.rows(slot, RESULTS),
        subjects.rows(slot, SITES),
        subjects.records.heads[slot],
    )
    if len(results) < _FEWEST_ITEMS or results["samples"].sum() < 0.9 * (head["sequence"] - head["errors"]):
        return None
    results = results[results["samples"] > 0]
    _, first, run = np.unique(results[["run", "version"]], return_index=True, return_inverse=True)
    are_reruns = len(results) > 1.5 * len(np.unique(results["item"]))
    are_instants = len(np.unique(sites["position"])) <= len(first)
    are_counted = np.allclose(np.round(points := results["score"] * results["samples"]), points, atol=0.01)
    if not (are_reruns or are_instants) or not are_counted or len(results) < _FEWEST_ITEMS * len(first):
        return None
    if len(first) > MAX_SITES or (curves := _curves(scale, results["item"])) is None:
        return None

    levels, information = run_levels(run, results["score"].astype(np.float64), *curves)
    new, versions = Site.zeros(len(first)), results["version"][first]
    new["responses"], new["precision"], new["shift"] = (
        np.bincount(run, results["samples"]),
        information,
        information * levels,
    )
    last_rows = len(run) - 1 - np.unique(run[::-1], return_index=True)[1]
    new["position"] = ends = np.cumsum(results["samples"], dtype=np.float64)[last_rows]
    if head["axis"] == STEP:
        new["position"] = np.nan_to_num(results["step"][first], nan=sites["position"][0])
    elif head["axis"] == TIME:
        counts = np.cumsum(sites["responses"], dtype=np.float64)
        new["position"] = sites["position"][np.minimum(np.searchsorted(counts, ends - 0.5), len(sites) - 1)]
    order = np.lexsort((ends, new["position"]))
    new, versions = new[order], versions[order]
    new["jump"][1:] = (versions[1:] != versions[:-1]) * scale.fitted["dynamics"]["wander_per_version"]
    return RunHistory(new, versions)
