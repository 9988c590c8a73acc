"""Refits a scale's guess and slip rates on a sample of its subjects, as its responses grow."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ogive.models.adaptive.noise import CompletedTests, NoiseFit, ScoredAnswer, fit_noise
from ogive.models.compiled import Array
from ogive.models.filter import OwnItem
from ogive.state.scale.scale import Scale

SAMPLE_SUBJECTS = 6000
SAMPLE_ITEMS = 32  # a subject's first ones, over which its ability moves least
_SAMPLE_ANSWERS = 120_000
_FIRST_REFIT = 2000
_KNOWN_VARIANCE = 0.1
_NOTICEABLE_RATE = 0.02
_LOADING_VARIANCE = 0.05
_STILL_VARIANCE = 0.15


class Sample(NamedTuple):
    tests: CompletedTests
    guess: float
    slip: float
    items_are_fixed: bool

    def fit(self) -> NoiseFit:
        return fit_noise(self.tests, self.guess, self.slip, items_are_fixed=self.items_are_fixed)


def is_due(scale: Scale) -> bool:
    """Refits come close together while each can still enlarge the sample, and then at each doubling."""
    last = int(scale.fitted["refitted_at"][0])
    return scale.responses >= max((1.25 if last < _SAMPLE_ANSWERS else 2) * last, _FIRST_REFIT)


def is_worthwhile(scale: Scale) -> bool:
    """The fit takes ability as constant over a test: a bad spell or a weak skill would pass for slips."""
    terms, dynamics = scale.own.terms[0], scale.fitted["dynamics"][0]
    swing = terms["transient_loading"]["mean"] ** 2 * dynamics["transient_variance"]
    if len(scale.skills):
        swing += terms["skill_transient_loading"]["mean"] ** 2 * dynamics["skill_transient_variance"]
        swing += terms["skill_offset_loading"]["mean"] ** 2 * dynamics["skill_offset_variance"]
    return not scale.joint_model.is_used and bool(
        _takes_scale_rates(scale.fixed).any() and swing * scale.local_loading**2 < _STILL_VARIANCE
    )


def _takes_scale_rates(fixed: Array) -> Array:
    states_none = np.isnan(fixed["guess"]) & np.isnan(fixed["slip"])
    return np.asarray(states_none & (fixed["cut_count"] == 0) & (fixed["key"] != 0))


def sample_of(scale: Scale, own_items: Iterable[Array]) -> Sample:
    """Subjects' first right or wrong answers to well-known items that take the scale's rates."""
    histories = [rows[:SAMPLE_ITEMS] for rows in own_items] if is_worthwhile(scale) else []
    subjects = np.repeat(np.arange(len(histories)), np.array([len(rows) for rows in histories], int))
    seen = np.frombuffer(b"".join([rows.tobytes() for rows in histories]), OwnItem.dtype)
    rows, fixed, terms = scale.items.rows_of(seen["key"]), scale.fixed, scale.items.terms

    items_are_fixed = bool(fixed["supplied"].any())
    is_known = terms["easiness"]["variance"][rows] < _KNOWN_VARIANCE
    usable = (_takes_scale_rates(fixed) & (fixed["supplied"] == items_are_fixed))[rows] & is_known
    usable &= fixed["shift"][rows] == 0  # or an item that has leaked would pass for guessing on all
    kept = np.flatnonzero(usable & (seen["responses"] > 0) & (seen["first_share"] % 255 == 0))
    kept = kept[:_SAMPLE_ANSWERS]
    answers, rows = ScoredAnswer.zeros(len(kept)), rows[kept]
    answers["a"], answers["share"] = terms["slope"]["mean"][rows], seen["first_share"][kept] // 255
    answers["easiness"] = terms["easiness"]["mean"][rows] + answers["a"] * scale.pooled_easiness(rows)
    _, starts, sizes = np.unique(subjects[kept], return_index=True, return_counts=True)
    guess, slip = scale.fitted["noise"][0].item()
    return Sample(CompletedTests(answers, starts, starts + sizes), guess, slip, items_are_fixed)


def adopt(scale: Scale, fit: NoiseFit) -> None:
    """Takes the new rates. Learned items bend back, so that abilities stay where they were."""
    moved = np.abs(np.subtract(scale.fitted["noise"][0].item(), (fit.guess, fit.slip))).max()
    scale.fitted["edition"] += moved > _NOTICEABLE_RATE
    scale.fitted["refitted_at"], scale.fitted["noise"] = scale.responses, (fit.guess, fit.slip)
    # Transient effects also stand in for items that are not known yet, so their early estimate must not bind.
    for name in ("transient_loading", "skill_transient_loading", "skill_offset_loading"):
        variance = scale.own.terms[name]["variance"]
        variance[:] = np.maximum(variance, _LOADING_VARIANCE)
    bends = np.flatnonzero(_takes_scale_rates(scale.fixed) & ~scale.fixed["supplied"])
    for term, shift in (("slope", 0.0), ("easiness", fit.shift)):
        means = scale.items.terms[term]["mean"]
        means[bends] = fit.stretch * means[bends] + shift
    _pool_gains(scale)


def _pool_gains(scale: Scale) -> None:
    """Moves the gain that all skills share to the scale, where ability counts it. No prediction changes."""
    skills = scale.skills.terms[: len(scale.skills)]
    if skills["responses"].any():
        shared = np.average(skills["gain"]["mean"], weights=skills["responses"])
        skills["gain"]["mean"] -= shared
        scale.own.terms["skill_gain"]["mean"] += shared
