"""What happens to a subject between two responses: time passes, sessions end, versions take turns."""

import math
from typing import NamedTuple

from ogive.models.adaptive.rat import open_window
from ogive.models.adaptive.rules import Rules
from ogive.models.compiled import Array, subkernel, wide
from ogive.models.dynamics.contamination import start_contrast
from ogive.models.dynamics.prior import (
    ORDER,
    STEP,
    TIME,
    Dynamics,
    fade,
    move_between,
    process_variance_along,
    rate_of,
)
from ogive.models.filter import ScaleTerms
from ogive.models.hash_index import find
from ogive.models.likelihood import Gaussian
from ogive.state.ragged_table import RaggedTable, index_of, touch
from ogive.state.subject.head import Head

from .records import Observation
from .run_counts import is_release

FADING_PER_RELEASE = 2.0  # a model's transient effects last as long as its version or step does
_SECONDS_PER_RESPONSE = 15.0  # added to a subject's age, so that a log with no times forgets too


class TimeUpdate(NamedTuple):
    position: float  # of the response, on the subject's axis
    starts_afresh: bool  # earlier responses no longer speak of the same ability
    is_late: bool
    looks_back: bool  # it is measured against the level at its own time, and moves no clock
    process_variance: float
    is_simultaneous: bool  # it states the same time as the one before


@subkernel
def level_of(head: Head) -> Gaussian:
    return Gaussian(wide(head.terms.level.mean), wide(head.terms.level.variance))


@subkernel
def begin(head: Head, dynamics: Dynamics, rules: Rules, edition: int) -> None:
    head.terms.level.variance = head.baseline.variance = dynamics.level_variance
    head.terms.transient.variance = dynamics.transient_variance
    head.time = head.step = head.last_step = math.nan
    head.edition = edition
    start_contrast(head.contrast, level_of(head))
    open_window(head.window, level_of(head), rules.exact_rat)


@subkernel
def opens_session(head: Head, observation: Observation, time: float, rules: Rules) -> bool:
    if head.sessions == 0:
        return True
    if observation.session != 0:
        return observation.session != head.session_key
    return time - head.time > rules.session_gap


@subkernel
def changes_step(head: Head, observation: Observation) -> bool:
    return abs(observation.step - head.last_step) > 0.0


@subkernel
def switch_version(head: Head, versions: RaggedTable, slot: int, key: int) -> bool:
    """Each version has a level of its own. Puts away the last one's, and takes out this one's."""
    if key == 0 or key == head.version:
        return False
    table = index_of(versions, slot)
    last = find(table, head.version) if head.version != 0 else -1
    if last >= 0:
        table.rows[last].level = head.terms.level
        table.rows[last].skill_mean = head.skill_mean
        touch(versions, slot, last)
    head.terms.level = table.rows[find(table, key)].level
    head.version = key
    return True


@subkernel
def _axis_of(step: float, time: float) -> int:
    if not math.isnan(step):
        return STEP
    return ORDER if math.isnan(time) else TIME


@subkernel
def _position_of(head: Head, time: float) -> float:
    """Of the response that is being taken, on the subject's axis."""
    if head.axis == ORDER:
        return wide(head.sequence + 1)
    if head.axis == STEP:
        return head.last_step
    return head.time if math.isnan(time) else time


@subkernel
def _switch_axis(head: Head, axis: int, position: float, sites: Array) -> None:
    """Moves a subject to a more telling axis. What came before stands at the start of it."""
    head.axis = axis
    for site in sites:
        site.position = position


@subkernel
def _fade_transients(head: Head, waited: float, dynamics: Dynamics, scale: ScaleTerms) -> None:
    """The general transient effect never lasts longer than usual, or it would hide a real change."""
    by_time = rate_of(scale.fading_by_time, dynamics.transient_seconds)
    by_responses = rate_of(scale.fading_by_responses, dynamics.transient_responses)
    head.transient_clock += waited * by_time + by_responses
    in_time = waited * max(by_time, 1.0 / dynamics.transient_seconds)
    elapsed = in_time + max(by_responses, 1.0 / dynamics.transient_responses)
    fade(head.terms.transient, dynamics.transient_variance, elapsed, in_time)


@subkernel
def advance(
    head: Head,
    observation: Observation,
    time: float,
    sites: Array,
    dynamics: Dynamics,
    scale: ScaleTerms,
    rules: Rules,
) -> TimeUpdate:
    """Brings a subject's beliefs up to the moment of a response. A comparison with NaN is false."""
    step = observation.step
    axis = _axis_of(step, time)
    if axis > head.axis:
        _switch_axis(head, axis, step if axis == STEP else time, sites)

    if head.axis == TIME and head.time - time > rules.session_gap and not is_release(observation):
        return TimeUpdate(
            position=time,
            starts_afresh=False,
            is_late=True,
            looks_back=True,
            process_variance=0.0,
            is_simultaneous=False,
        )

    new_session = opens_session(head, observation, time, rules)
    if new_session:
        head.sessions += 1
        head.session_length = 0
        head.session_key = observation.session

    waited = time - head.time if time > head.time else 0.0
    new_step = changes_step(head, observation)
    is_late = step < head.step or (head.axis == TIME and head.time - time > rules.session_gap)
    is_simultaneous = observation.time == head.time
    axis = TIME if head.axis == TIME else ORDER
    responses = wide(head.sequence)
    trend, process_variance = move_between(dynamics, axis, 0.0, waited, max(responses - 1.0, 0.0), responses)
    if is_release(observation):
        if new_step:
            process_variance += process_variance_along(dynamics, STEP, head.last_step, step)
        head.transient_clock += FADING_PER_RELEASE * new_step
        fade(head.terms.transient, dynamics.transient_variance, FADING_PER_RELEASE * new_step, 0.0)
    else:
        head.terms.level.mean += trend
        if not rules.exact_rat:
            head.window.centre += trend
        head.age += waited + _SECONDS_PER_RESPONSE
        _fade_transients(head, waited, dynamics, scale)
    head.terms.level.variance += process_variance

    if not math.isnan(time) and not time < head.time:
        head.time = time
    if not math.isnan(step):
        head.last_step = step
        if not step < head.step:
            head.step = step
    return TimeUpdate(
        position=_position_of(head, time),
        starts_afresh=new_session or new_step,
        is_late=is_late,
        looks_back=False,
        process_variance=process_variance,
        is_simultaneous=is_simultaneous,
    )
