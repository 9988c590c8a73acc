"""How far a subject's terms may move between two responses."""

import math
from typing import Literal

from ..compiled import F64, Record, subkernel
from ..filter import Belief

ORDER, TIME, STEP = 0, 1, 2
AXES: tuple[Literal["order", "time", "step"], ...] = ("order", "time", "step")

DAY = 86_400.0


class Dynamics(Record):
    """Variances are in squared logits."""

    level_variance: F64
    wander_per_log_response: F64
    wander_per_day: F64
    wander_per_training: F64  # when all of a checkpoint's steps are new
    wander_per_version: F64
    form_variance: F64
    skill_offset_variance: F64
    skill_form_variance: F64
    item_offset_variance: F64
    form_responses: F64  # a form fades by a factor e over this many responses
    form_seconds: F64  # and over this much time


DEFAULT_DYNAMICS = (1.0, 0.01, 0.002, 1.0, 0.25, 0.06, 0.15, 0.5, 0.5, 25.0, 7 * DAY)

# The level wanders with the logarithm of experience, so the error of a long test keeps shrinking.
_EARLY_RESPONSES = 20.0


@subkernel
def wander_with_practice(dynamics: Dynamics, before: float, after: float) -> float:
    return dynamics.wander_per_log_response * math.log(
        (after + _EARLY_RESPONSES) / (before + _EARLY_RESPONSES)
    )


@subkernel
def wander_along(dynamics: Dynamics, axis: int, start: float, end: float) -> float:
    """The variance that the level gains between two positions on a subject's axis."""
    if axis == ORDER or start == end:
        return 0.0
    if axis == STEP:
        return dynamics.wander_per_training * abs(end - start) / max(start, end)
    return min(dynamics.wander_per_day * abs(end - start) / DAY, dynamics.level_variance)


@subkernel
def fade(form: Belief, variance: float, elapsed: float) -> None:
    """An Ornstein-Uhlenbeck step towards N(0, variance), over `elapsed` time scales."""
    kept = math.exp(-max(elapsed, 0.0))
    form.mean *= kept
    form.variance = variance + kept * kept * (form.variance - variance)
