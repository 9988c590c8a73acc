"""The additive filter: a response's logit is a sum of Gaussian terms, all updated by one rule.

    logit = a (level + transient + skill terms + intercept + skill easiness) + item easiness + item terms

    skill terms = the mean, over the item's skills, of offset + transient + practice
    item terms  = offset + practice, for this subject on this very item
    practice    = gain log(1 + attempts) - forgetting × lapse since the last attempt

A transient effect is a good or bad spell, which fades with time and with responses. Offsets and transient
effects enter through loadings that the scale learns, so they vanish where they predict nothing. A transient
effect also carries its derivatives in its two rates of fading, through which the scale learns those.
"""

import math
from typing import NamedTuple

from .compiled import F32, F64, I32, I64, U8, U16, U32, Array, Record, kernel, subkernel, wide
from .items import Item
from .likelihood import Gaussian, Tilt

# Practice stops adding beyond this many attempts, so a long run of one skill does not pass for growth.
PRACTICE_LIMIT = 50
# A calibrated item already says how it depends on ability, so the subject's local terms start smaller.
SUPPLIED_LOADING = 0.4
_MINUTE = 60.0
_YEAR = 365 * 86_400.0
_LOG_YEAR = math.log1p(_YEAR / _MINUTE)


class Belief(Record):
    mean: F32
    variance: F32


class TransientEffect(Record):
    mean: F32
    variance: F32
    by_responses: F32  # the mean's derivative in the logarithm of the rate at which responses fade it
    by_time: F32


class SharedBelief(Record):
    """Wider than `Belief`, since a shared term takes billions of small updates."""

    mean: F64
    variance: F64


class ScaleTerms(Record):
    intercept: SharedBelief
    skill_gain: SharedBelief
    item_gain: SharedBelief
    transient_loading: SharedBelief
    skill_offset_loading: SharedBelief
    skill_transient_loading: SharedBelief
    item_memory: SharedBelief  # what an item's offset counts for on a later attempt, beyond one
    skill_forgetting: SharedBelief
    item_forgetting: SharedBelief
    fading_by_responses: SharedBelief
    fading_by_time: SharedBelief
    responses: F64


class SkillTerms(Record):
    easiness: SharedBelief
    gain: SharedBelief  # beyond the scale's
    responses: F64


class ItemTerms(Record):
    easiness: SharedBelief
    slope: SharedBelief
    responses: F64


def normal(mean: float, variance: float) -> SharedBelief:
    return SharedBelief.of(mean=mean, variance=variance)


SCALE_PRIOR = ScaleTerms.of(
    intercept=normal(0.0, 1.0),  # a scale's items may all be a logit easier or harder than its subjects
    # No gain is assumed. Each is per unit of log(1 + attempts), so a small one already adds up.
    skill_gain=normal(0.0, 0.02),
    item_gain=normal(0.0, 0.05),
    # Transient effects start at half strength, and can be learned away. Skill offsets start in full.
    transient_loading=normal(0.5, 0.25),
    skill_offset_loading=normal(1.0, 0.1),
    skill_transient_loading=normal(0.5, 0.15),
    item_memory=normal(0.0, 0.1),  # an item's offset is taken to carry over unchanged
    # Logits lost in a year. None is assumed, and one item is more easily forgotten than a skill.
    skill_forgetting=normal(0.0, 0.1),
    item_forgetting=normal(0.0, 0.3),
    # Logarithms of factors on the rates in `Dynamics`. Scales differ far more in their pace by the clock.
    fading_by_responses=normal(0.0, 0.5),
    fading_by_time=normal(0.0, 2.0),
    responses=0.0,
)
SKILL_PRIOR = SkillTerms.of(
    easiness=normal(0.0, 0.3),  # skills differ less than single items do
    gain=normal(0.0, 0.01),  # and are learned at about the scale's rate
    responses=0.0,
)
ITEM_PRIOR = ItemTerms.of(
    easiness=normal(0.0, 1.0),  # items spread as widely as subjects
    slope=normal(1.0, 0.06),  # near the Rasch model's, since a slope takes hundreds of answers to learn
    responses=0.0,
)
# Of a response that names no item. Nothing can be learned of it.
ONE_OFF_TERMS = ItemTerms.of(easiness=normal(0.0, 0.0), slope=normal(1.0, 0.0), responses=0.0)


class SubjectTerms(Record):
    level: Belief
    transient: TransientEffect
    usual_practice: F32  # of its recent items: log(1 + attempts), and the lapse since the last
    usual_lapse: F32
    advantage: Belief  # on exposed items; zero unless it was found to be contaminated


class OwnSkill(Record):
    """One subject's terms for one skill."""

    key: I64
    offset: Belief
    transient: TransientEffect
    baseline: Belief  # its offset from the subject's baseline
    transient_clock: F32  # when `transient` last faded
    age: F32  # the subject's, at that moment
    responses: I32
    attempts: U8  # responses that could teach, up to the practice limit
    session: U16  # the low bits of the last session that touched it
    in_session: U16


class OwnItem(Record):
    """One subject's terms for one item."""

    key: I64
    offset: Belief
    last_sequence: U32  # its low bits
    age: F32  # the subject's, at its last response to the item
    responses: U16
    attempts: U8
    first_share: U8  # the first score, from 0 to 255


class Terms(NamedTuple):
    """Every term of one response. Skill k is `skills[skill_rows[k]]` and `own_skills[own_skill_rows[k]]`."""

    subject: SubjectTerms
    scale: ScaleTerms
    item: Item
    item_terms: ItemTerms
    own_item: OwnItem
    age: float  # of the subject, in seconds
    is_exposed: bool
    has_item_offset: bool
    has_transient: bool
    is_joint: bool  # then the joint solve sets the zero and the unit of the scale
    moves_intercept: bool
    skills: Array
    skill_rows: Array
    own_skills: Array
    own_skill_rows: Array


@subkernel
def add_term(
    total: Gaussian, term: Belief | TransientEffect | SharedBelief, weight: float, by: Tilt
) -> Gaussian:
    """Adds weight × term to a sum, then moves the term by its share of the sum's tilt."""
    mean = term.mean
    spread = weight * term.variance
    term.mean += spread * by.gradient
    term.variance -= spread * spread * by.curvature
    return Gaussian(total.mean + weight * mean, total.variance + weight * spread)


@subkernel
def add_uncertainty(total: Gaussian, factor: SharedBelief, other: float, by: Tilt) -> Gaussian:
    """For a product whose mean the sum already holds, adds the variance that comes of one factor."""
    return Gaussian(total.mean, add_term(total, factor, other, by).variance)


@subkernel
def _add_loaded(
    total: Gaussian, loading: SharedBelief, term: Belief | TransientEffect, weight: float, by: Tilt
) -> Gaussian:
    mean = term.mean
    return add_uncertainty(add_term(total, term, weight * loading.mean, by), loading, weight * mean, by)


@subkernel
def _add_transient(
    total: Gaussian,
    scale: ScaleTerms,
    loading: SharedBelief,
    transient: TransientEffect,
    weight: float,
    by: Tilt,
) -> Gaussian:
    loaded = weight * loading.mean
    total = add_uncertainty(total, scale.fading_by_responses, loaded * transient.by_responses, by)
    total = add_uncertainty(total, scale.fading_by_time, loaded * transient.by_time, by)
    kept = 1.0 - loaded * loaded * transient.variance * by.curvature
    transient.by_responses = kept * transient.by_responses
    transient.by_time = kept * transient.by_time
    return _add_loaded(total, loading, transient, weight, by)


@subkernel
def lapse_of(seconds: float) -> float:
    """From 0 for no time to 1 for a year. Memory fades with the logarithm of time."""
    return math.log1p(min(seconds, _YEAR) / _MINUTE) / _LOG_YEAR if seconds > 0.0 else 0.0


@subkernel
def _add_own_skill(total: Gaussian, scale: ScaleTerms, own: OwnSkill, weight: float, by: Tilt) -> Gaussian:
    total = _add_loaded(total, scale.skill_offset_loading, own.offset, weight, by)
    return _add_transient(total, scale, scale.skill_transient_loading, own.transient, weight, by)


@subkernel
def _add_practice(
    total: Gaussian, scale: ScaleTerms, skill: SkillTerms, own: OwnSkill, age: float, share: float, by: Tilt
) -> Gaussian:
    if own.attempts == 0:
        return total
    practice = share * math.log1p(own.attempts)
    total = add_term(total, scale.skill_forgetting, -share * lapse_of(age - own.age), by)
    return add_term(add_term(total, scale.skill_gain, practice, by), skill.gain, practice, by)


@subkernel
def item_practice(terms: Terms) -> tuple[float, float]:
    own = terms.own_item
    if own.attempts == 0:
        return 0.0, 0.0
    return math.log1p(own.attempts), lapse_of(terms.age - own.age)


@subkernel
def _add_item_practice(total: Gaussian, terms: Terms, by: Tilt) -> Gaussian:
    """Its rates are learned from how an item differs from the subject's other recent ones.

    Attempts pile up with time, so they would otherwise take the credit for all growth.
    """
    scale = terms.scale
    subject = terms.subject
    practice, lapse = item_practice(terms)
    mean = total.mean + scale.item_gain.mean * practice - scale.item_forgetting.mean * lapse
    total = add_uncertainty(
        Gaussian(mean, total.variance), scale.item_gain, practice - subject.usual_practice, by
    )
    total = add_uncertainty(total, scale.item_forgetting, subject.usual_lapse - lapse, by)
    return add_term(total, scale.item_memory, wide(terms.own_item.offset.mean) * (practice > 0.0), by)


@subkernel
def local_loading(item: Item) -> float:
    return SUPPLIED_LOADING if item.supplied else 1.0


@subkernel
def is_pooled(item: Item) -> bool:
    """Whether an item's easiness builds on the scale's intercept and on its skills' easiness."""
    return item.key != 0 and not item.supplied


@subkernel
def sum_terms(terms: Terms, by: Tilt) -> tuple[Gaussian, Gaussian, float]:
    """The logit, the subject's own part of the bracket, and its practice.

    The own part is the level, transient effects and skill offsets.
    Each term is then moved by `by`, so a zero tilt only predicts.
    """
    slope = terms.item_terms.slope.mean
    scale = terms.scale
    inner = Tilt(0.0, slope * by.gradient, slope * slope * by.curvature)
    skill_count = len(terms.skill_rows)
    local = local_loading(terms.item)
    pooled = is_pooled(terms.item)

    own_part = add_term(Gaussian(0.0, 0.0), terms.subject.level, 1.0, inner)
    if terms.has_transient:
        own_part = _add_transient(
            own_part, scale, scale.transient_loading, terms.subject.transient, local, inner
        )
    rest = Gaussian(scale.intercept.mean if pooled else 0.0, 0.0)
    rest = add_uncertainty(rest, scale.intercept, 1.0 if pooled and terms.moves_intercept else 0.0, inner)
    if terms.is_exposed:
        rest = add_term(rest, terms.subject.advantage, 1.0, inner)
    practice = 0.0
    for k in range(skill_count):
        skill = terms.skills[terms.skill_rows[k]]
        own = terms.own_skills[terms.own_skill_rows[k]]
        own_part = _add_own_skill(own_part, scale, own, local / skill_count, inner)
        practised = _add_practice(rest, scale, skill, own, terms.age, 1.0 / skill_count, inner)
        practice += practised.mean - rest.mean
        rest = add_term(practised, skill.easiness, pooled / skill_count, inner)

    bracket = own_part.mean + rest.mean
    logit = Gaussian(slope * bracket, slope * slope * (own_part.variance + rest.variance))
    logit = add_uncertainty(logit, terms.item_terms.slope, 0.0 if terms.is_joint else bracket, by)
    logit = add_term(logit, terms.item_terms.easiness, 1.0, by)
    logit = Gaussian(logit.mean + terms.item.shift, logit.variance)
    own_item = terms.own_item
    if own_item.attempts > 0 or terms.subject.usual_practice > 0.0:
        logit = _add_item_practice(logit, terms, by)
    with_offset = add_term(logit, own_item.offset, 1.0, by)
    return (with_offset if terms.has_item_offset else logit), own_part, practice


@kernel
def skill_ability(
    level: Gaussian, scale: ScaleTerms, skill: SkillTerms, own: OwnSkill, age: float, local: float
) -> Gaussian:
    still = Tilt(0.0, 0.0, 0.0)
    return _add_practice(_add_own_skill(level, scale, own, local, still), scale, skill, own, age, 1.0, still)
