"""Tells a gain on exposed items alone from a gain in ability, by following the level on each kind apart."""

import math

from ogive.models.compiled import F32, I32, U8, Record, kernel, subkernel, wide
from ogive.models.filter import Belief
from ogive.models.likelihood import Gaussian, Trial, tilt, updated

UNCLEAR, EXPOSED, FRESH = range(3)
CLEAN, FLAGGED = range(2)

# The gap between the two levels, in logits: as misfit leaves it, and as contamination does.
_INNOCENT = Gaussian(mean=0.0, variance=0.15**2)
_GUILTY = Gaussian(mean=1.2, variance=0.7**2)
_FORGETTING = 2e-4  # variance a response, so that a long clean history does not hide a new gap
_INTERLEAVED = 8
_VAGUEST = 0.4  # with more variance, one of the two kinds has hardly been seen


class Contrast(Record):
    exposed: Belief
    fresh: Belief
    before: F32  # the level when this release began; NaN if that was not known
    switches: U8  # between the two kinds, lately
    last_kind: U8
    state: U8
    responses: I32  # since this release began


@kernel
def start_contrast(contrast: Contrast, level: Gaussian) -> None:
    """A release may stand anywhere, so each kind of item must show that for itself."""
    contrast.exposed.mean = contrast.fresh.mean = level.mean
    contrast.exposed.variance = contrast.fresh.variance = 1.0
    contrast.before = level.mean if level.variance < 0.9 else math.nan
    contrast.switches = 0
    contrast.last_kind = UNCLEAR
    contrast.responses = 0


@subkernel
def add_contrast_trial(contrast: Contrast, kind: int, trial: Trial, process_variance: float) -> None:
    contrast.exposed.variance += process_variance
    contrast.fresh.variance += process_variance
    contrast.responses = min(contrast.responses + 1, 1 << 30)
    if kind == UNCLEAR:
        return
    own = contrast.exposed if kind == EXPOSED else contrast.fresh
    belief = Gaussian(wide(own.mean), own.variance + _FORGETTING)
    own.mean, own.variance = updated(belief, tilt(trial, belief))
    if kind != contrast.last_kind:
        contrast.switches = min(contrast.switches + 1, 2 * _INTERLEAVED)
        contrast.last_kind = kind
    elif contrast.responses % 16 == 0 and contrast.switches > 0:
        contrast.switches -= 1


@kernel
def gap_of(contrast: Contrast) -> Gaussian:
    exposed = contrast.exposed
    fresh = contrast.fresh
    return Gaussian(wide(exposed.mean - fresh.mean), wide(exposed.variance + fresh.variance))


@subkernel
def _log_density(gap: Gaussian, under: Gaussian) -> float:
    variance = gap.variance + under.variance
    return -0.5 * ((gap.mean - under.mean) ** 2 / variance + math.log(variance))


@kernel
def log_odds_of_contamination(contrast: Contrast) -> float:
    """Where the two kinds came in blocks, a fall in between leaves the same gap, so a gain must be seen."""
    gap = gap_of(contrast)
    has_gained = contrast.exposed.mean - contrast.before > gap.mean / 2.0
    if gap.mean < 0.3 or gap.variance > _VAGUEST or not (has_gained or contrast.switches >= _INTERLEAVED):
        return -math.inf
    return _log_density(gap, _GUILTY) - _log_density(gap, _INNOCENT)
