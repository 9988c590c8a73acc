"""What happens to a subject between two responses: time passes, sessions end, versions change."""

import math
from typing import NamedTuple

from ...models.adaptive.rat import open_window
from ...models.adaptive.rules import Rules
from ...models.compiled import Array, subkernel, wide
from ...models.dynamics.detector import restart
from ...models.dynamics.prior import ORDER, STEP, TIME, Dynamics, fade, wander_along, wander_with_practice
from ...models.likelihood import Gaussian
from ...state.head import Head
from .columns import Observation


class Passage(NamedTuple):
    position: float  # of the response, on the subject's axis
    ordinary_wander: float  # variance that even a stable subject gains
    starts_afresh: bool  # earlier responses no longer speak of the same ability
    is_late: bool


@subkernel
def level_of(head: Head) -> Gaussian:
    return Gaussian(wide(head.terms.level.mean), wide(head.terms.level.variance))


@subkernel
def begin(head: Head, dynamics: Dynamics, rules: Rules) -> None:
    head.terms.level.variance = dynamics.level_variance
    head.terms.form.variance = dynamics.form_variance
    head.time = head.step = head.last_step = math.nan
    open_window(head.window, level_of(head), rules.exact_rat)
    restart(head.detector, level_of(head))


@subkernel
def opens_session(head: Head, observation: Observation, time: float, rules: Rules) -> bool:
    if head.sessions == 0:
        return True
    if observation.session != 0:
        return observation.session != head.session_key
    return time - head.time > rules.session_gap


@subkernel
def _take_axis(head: Head, axis: int, position: float, sites: Array) -> None:
    """Moves a subject to a more telling axis. What came before stands at the start of it."""
    head.axis = axis
    for site in sites:
        site.position = position


@subkernel
def advance(
    head: Head, observation: Observation, time: float, sites: Array, dynamics: Dynamics, rules: Rules
) -> Passage:
    """Brings a subject's beliefs up to the moment of a response. Comparisons with NaN are false throughout."""
    step = observation.step
    axis = STEP if step == step else TIME if time == time else ORDER
    if axis > head.axis:
        _take_axis(head, axis, step if axis == STEP else time, sites)

    new_session = opens_session(head, observation, time, rules)
    if new_session:
        head.sessions, head.session_length, head.session_key = head.sessions + 1, 0, observation.session

    waited = time - head.time if time > head.time else 0.0
    is_late = step < head.step or (head.axis == TIME and head.time - time > rules.session_gap)
    by_time = wander_along(dynamics, TIME, 0.0, waited) if head.axis == TIME else 0.0
    by_release = (
        wander_along(dynamics, STEP, head.last_step, step) if abs(step - head.last_step) > 0.0 else 0.0
    )
    if observation.version != 0 and head.version not in (0, observation.version) and head.axis != STEP:
        by_release = dynamics.wander_per_version
        head.jump += by_release
    head.version = observation.version or head.version
    if time == time and not time < head.time:
        head.time = time
    if step == step:
        head.step, head.last_step = (head.step if step < head.step else step), step

    ordinary = by_time + wander_with_practice(dynamics, max(head.sequence - 1, 0), head.sequence)
    head.terms.level.variance += ordinary + by_release
    elapsed = 1.0 / dynamics.form_responses + waited / dynamics.form_seconds
    head.form_clock += elapsed
    fade(head.terms.form, dynamics.form_variance, elapsed)

    position = wide(head.sequence + 1)
    if head.axis != ORDER:
        position = head.last_step if head.axis == STEP else time if time == time else head.time
    return Passage(position, ordinary, new_session or by_release > 0.0, is_late)
