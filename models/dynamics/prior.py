"""How far a subject's terms may move between two responses."""

import math
from typing import Annotated, Literal

from ogive.models.compiled import F64, Array, Record, subkernel
from ogive.models.filter import SharedBelief, TransientEffect
from ogive.models.likelihood import Gaussian

ORDER = 0
TIME = 1
STEP = 2
AXES: tuple[Literal["order", "time", "step"], ...] = ("order", "time", "step")

DAY = 86_400.0
PARAM_COUNT = 10


class Dynamics(Record):
    """Variances are in squared logits."""

    level_variance: F64
    process_variance_per_log_response: F64
    process_variance_per_day: F64
    process_variance_per_training: F64  # when all of a checkpoint's steps are new
    process_variance_per_version: F64
    transient_variance: F64
    skill_offset_variance: F64
    skill_transient_variance: F64
    item_offset_variance: F64
    transient_responses: F64  # a transient effect fades by a factor e over this many responses
    transient_seconds: F64  # and over this much time
    drift_per_day: F64  # in logits: the trend that a scale's subjects share
    drift_seconds: F64  # the most that one gap counts for
    drift_per_response: F64  # where histories have no times, or last only hours
    drift_responses: F64  # after which that ends


class TrendPosterior(Record):
    """A Gaussian posterior over a `trend.TrendParams`, for one axis. Its unit is zero until it is fitted."""

    unit: F64
    warm_up: F64  # steps, past which a training run's clock is logarithmic
    centre: Annotated[Array, F64, PARAM_COUNT]
    root: Annotated[Array, F64, PARAM_COUNT, PARAM_COUNT]  # of the covariance


DEFAULT_DYNAMICS = Dynamics.of(
    level_variance=1.0,  # sets the unit of the scale
    process_variance_per_log_response=0.01,  # slight, so that one test measures one ability
    process_variance_per_day=0.002,  # a quarter of a logit in a month
    process_variance_per_training=1.0,  # a model trained from scratch is a new subject
    process_variance_per_version=0.25,  # a release may move by half a logit
    transient_variance=0.06,  # a good or bad spell is worth a quarter of a logit
    # The narrower a term, the more it varies: a skill more than the level, and a spell on a skill more still.
    skill_offset_variance=0.15,
    skill_transient_variance=0.5,
    item_offset_variance=0.5,
    transient_responses=25.0,  # about one sitting
    transient_seconds=7 * DAY,
    # No growth is assumed until the scale's subjects show it.
    drift_per_day=0.0,
    drift_seconds=0.0,
    drift_per_response=0.0,
    drift_responses=0.0,
)

# The level's variance grows with the logarithm of experience, so the error of a long test keeps shrinking.
EARLY_RESPONSES = 20.0
_MOST_FADING = 4.0  # the bound on the logarithm of a learned factor on a rate of fading


@subkernel
def process_variance_along(dynamics: Dynamics, axis: int, start: float, end: float) -> float:
    """The variance that the level gains between two positions on a subject's axis."""
    if axis == ORDER or start == end:
        return 0.0
    if axis == STEP:
        return dynamics.process_variance_per_training * abs(end - start) / max(start, end)
    return min(dynamics.process_variance_per_day * abs(end - start) / DAY, dynamics.level_variance)


@subkernel
def move_between(
    dynamics: Dynamics, axis: int, start: float, end: float, before: float, after: float
) -> Gaussian:
    """The change in the level from one position to a later one, with the counts of responses at both."""
    experience = math.log((after + EARLY_RESPONSES) / (before + EARLY_RESPONSES))
    process_variance = dynamics.process_variance_per_log_response * experience
    process_variance += process_variance_along(dynamics, axis, start, end)
    days = min(end - start, dynamics.drift_seconds) / DAY if axis == TIME else 0.0
    responses = max(min(after, dynamics.drift_responses) - before, 0.0) if axis != STEP else 0.0
    return Gaussian(dynamics.drift_per_day * days + dynamics.drift_per_response * responses, process_variance)


@subkernel
def rate_of(fading: SharedBelief, usual: float) -> float:
    """One over a time scale, which the scale learns as the logarithm of a factor on the usual one."""
    return math.exp(min(max(fading.mean, -_MOST_FADING), _MOST_FADING)) / usual


@subkernel
def fade(transient: TransientEffect, variance: float, elapsed: float, in_time: float) -> None:
    """An Ornstein-Uhlenbeck step towards N(0, variance), over `elapsed` time scales.

    Of those, `in_time` were spent waiting, and the rest answering.
    """
    kept = math.exp(-max(elapsed, 0.0))
    transient.mean *= kept
    transient.by_responses = kept * transient.by_responses - max(elapsed - in_time, 0.0) * transient.mean
    transient.by_time = kept * transient.by_time - in_time * transient.mean
    transient.variance = variance + kept * kept * (transient.variance - variance)
