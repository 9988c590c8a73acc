"""The history of a subject that is evaluated in runs, taken from its results rather than from the filter.

A run is often sorted by task, or even by answer, and the filter would take that order for time. It also
measures each subject against the items as they were known just then. Here each run gives one site, against
the items as they are known now, so all runs of all subjects stand on one footing.
"""

from typing import Any, NamedTuple

import numpy as np

from ogive.models.compiled import Array
from ogive.models.dynamics.contamination import CLEAN
from ogive.models.dynamics.prior import STEP, TIME
from ogive.models.dynamics.reruns import run_levels
from ogive.models.dynamics.sites import MAX_SITES, Site
from ogive.models.likelihood import attenuation
from ogive.state.format import key_of
from ogive.state.scale.scale import Scale
from ogive.state.subject.packing import ITEMS, RESULTS, SITES
from ogive.state.subjects import Subjects

_FEWEST_ITEMS = 30  # in the average run
_WHOLE_SHARE = 0.8


class RunHistory(NamedTuple):
    sites: Array  # in order of position
    versions: Array  # each site's key


def _curves(scale: Scale, keys: Array) -> tuple[Array, Array, Array, Array] | None:
    """Each item's a, b, guess and slip. What is unknown of an item flattens its curve."""
    rows = scale.items.rows_of(keys)
    fixed, terms, fitted = scale.fixed[rows], scale.items.terms[rows], scale.fitted[0]
    if fixed["cut_count"].any():
        return None
    # Slopes that were learned from runs in one order are not to be trusted, and would reorder equal totals.
    slope = np.where(fixed["supplied"] & (np.abs(terms["slope"]["mean"]) > 0.01), terms["slope"]["mean"], 1.0)
    noise = terms["easiness"]["variance"] + fitted["dynamics"]["item_offset_variance"] * ~fixed["supplied"]
    guess, slip = (
        np.where(np.isnan(fixed[name]), fitted["noise"][name], fixed[name]) for name in ("guess", "slip")
    )
    b = -(terms["easiness"]["mean"] + fixed["shift"]) / slope - scale.pooled_easiness(rows)
    return slope * attenuation(noise), b, guess, slip


def may_be_one_pass(head: Any, scale: Scale) -> bool:
    """Whether a subject with no version could be one sitting of a whole benchmark whose items are learned."""
    is_whole = head["sequence"] >= max(_WHOLE_SHARE * len(scale.items), _FEWEST_ITEMS)
    return bool(
        is_whole and head["sessions"] == 1 and not scale.bank_version and not scale.joint_model.is_used
    )


def run_history(subjects: Subjects, slot: int, scale: Scale) -> RunHistory | None:
    """None unless the subject's responses are runs of right or wrong answers, and little else."""
    head = subjects.records.heads[slot]
    if head["contrast"]["state"] != CLEAN:
        return None  # only the filter allows for its advantage on exposed items
    if scale.joint_model.is_joint:
        return None  # only the joint solve allows for its judges
    if len(subjects.rows(slot, RESULTS)) >= _FEWEST_ITEMS:
        return _of_releases(subjects.rows(slot, RESULTS), subjects.rows(slot, SITES), head, scale)
    if may_be_one_pass(head, scale):
        return _of_one_pass(subjects.rows(slot, ITEMS), subjects.rows(slot, SITES), head, scale)
    return None


def latest_skills(
    subjects: Subjects, slot: int, scale: Scale, runs: RunHistory
) -> dict[int, tuple[float, float]]:
    """By key, the ability and its error in each skill of the last run. An item counts for its first."""
    results = subjects.rows(slot, RESULTS)
    if len(results) >= _FEWEST_ITEMS:
        is_last = (results["version"] == runs.versions[-1]) & (results["samples"] > 0)
        if subjects.records.heads["axis"][slot] == STEP:
            is_last &= results["step"] == runs.sites["position"][-1]
        items, scores, skills = (results[name][is_last] for name in ("item", "score", "skill"))
    else:
        own = subjects.rows(slot, ITEMS)
        own = own[own["responses"] > 0][-int(runs.sites["responses"][-1]) :]
        items, scores = own["key"], own["first_share"] / 255
        firsts = np.array([key_of(names[0]) if names else 0 for names in scale.skill_sets])
        skills = firsts[scale.fixed["skill_set"][scale.items.rows_of(items)]]
    keys, skill_of = np.unique(skills, return_inverse=True)
    if not len(keys) or (curves := _curves(scale, items)) is None:
        return {}
    levels, information = run_levels(skill_of, scores.astype(np.float64), *curves)
    return dict(
        zip(keys.tolist(), zip(levels.tolist(), (information**-0.5).tolist(), strict=True), strict=True)
    )


def _sites(run: Array, scores: Array, samples: Array, items: Array, scale: Scale) -> Array | None:
    if (curves := _curves(scale, items)) is None:
        return None
    levels, information = run_levels(run, scores.astype(np.float64), *curves)
    sites = Site.zeros(len(levels))
    sites["responses"], sites["precision"], sites["shift"] = (
        np.bincount(run, samples),
        information,
        information * levels,
    )
    return sites


def _of_one_pass(own: Array, sites: Array, head: Any, scale: Scale) -> RunHistory | None:
    """A detected change divides the pass. Several in a file without times are just its topics."""
    own = own[own["responses"] > 0]
    if len(own) != head["sequence"] - head["errors"] or not len(own) or (own["first_share"] % 255).any():
        return None
    is_first = (sites["jump"] > 0) & (np.diff(sites["position"], prepend=sites["position"][0]) > 0)
    is_first &= head["axis"] == TIME or is_first.sum() == 1
    parts = np.cumsum(is_first)
    run = np.repeat(parts, sites["responses"].astype(np.int64))
    if len(run) != len(own):
        return None
    if (new := _sites(run, own["first_share"] / 255, own["responses"], own["key"], scale)) is None:
        return None
    new["position"] = sites["position"][np.append(is_first[1:], True)]
    new["jump"][1:] = sites["jump"][is_first]
    return RunHistory(new, np.zeros(len(new), np.int64))


def _of_releases(results: Array, sites: Array, head: Any, scale: Scale) -> RunHistory | None:
    if results["samples"].sum() < max(0.9 * (head["sequence"] - head["errors"]), 1):
        return None
    results = results[results["samples"] > 0]
    _, first, run = np.unique(results[["run", "version"]], return_index=True, return_inverse=True)
    are_reruns = len(results) > 1.5 * len(np.unique(results["item"]))
    are_instants = len(np.unique(sites["position"])) <= len(first)
    are_counted = np.allclose(np.round(points := results["score"] * results["samples"]), points, atol=0.01)
    if not (are_reruns or are_instants) or not are_counted or len(results) < _FEWEST_ITEMS * len(first):
        return None
    new = _sites(run, results["score"], results["samples"], results["item"], scale)
    if new is None or len(new) > MAX_SITES:
        return None

    versions = results["version"][first]
    last_rows = len(run) - 1 - np.unique(run[::-1], return_index=True)[1]
    new["position"] = ends = np.cumsum(results["samples"], dtype=np.float64)[last_rows]
    if head["axis"] == STEP:
        new["position"] = np.nan_to_num(results["step"][first], nan=sites["position"][0])
    elif head["axis"] == TIME:
        counts = np.cumsum(sites["responses"], dtype=np.float64)
        new["position"] = sites["position"][np.minimum(np.searchsorted(counts, ends - 0.5), len(sites) - 1)]
    order = np.lexsort((ends, new["position"]))
    new, versions = new[order], versions[order]
    new["jump"][1:] = (versions[1:] != versions[:-1]) * scale.fitted["dynamics"][
        "process_variance_per_version"
    ]
    return RunHistory(new, versions)
