"""The additive filter: a response's logit is a sum of Gaussian terms, all updated by one rule.

    logit = a (level + form + skill terms + intercept + skill easiness) + item easiness + item terms

    skill terms = the mean, over the item's skills, of offset + form + gain log(1 + attempts)
    item terms  = offset + gain log(1 + attempts), for this subject on this very item

Offsets and forms enter through loadings that the scale learns, so they fade where they predict nothing.
"""

import math
from typing import NamedTuple

from .compiled import F32, F64, I32, I64, U8, U16, Array, Record, kernel, subkernel
from .items import Item
from .likelihood import Gaussian, Tilt

# Practice stops adding beyond this many attempts, so a long run of one skill does not pass for growth.
PRACTICE_LIMIT = 50
# A calibrated item already says how it depends on ability, so the subject's local terms start smaller.
SUPPLIED_LOADING = 0.4


class Belief(Record):
    mean: F32
    variance: F32


class SharedBelief(Record):
    """Wider than `Belief`, since a shared term takes billions of small updates."""

    mean: F64
    variance: F64


class ScaleTerms(Record):
    intercept: SharedBelief
    skill_gain: SharedBelief
    item_gain: SharedBelief
    form_loading: SharedBelief
    skill_offset_loading: SharedBelief
    skill_form_loading: SharedBelief
    responses: F64


class SkillTerms(Record):
    easiness: SharedBelief
    gain: SharedBelief  # beyond the scale's
    responses: F64


class ItemTerms(Record):
    easiness: SharedBelief
    slope: SharedBelief
    responses: F64


SCALE_PRIOR = ((0.0, 1.0), (0.0, 0.02), (0.0, 0.05), (1.0, 0.25), (1.0, 0.1), (1.0, 0.1), 0.0)
SKILL_PRIOR = ((0.0, 0.3), (0.0, 0.01), 0.0)
ITEM_PRIOR = ((0.0, 1.0), (1.0, 0.06), 0.0)


class SubjectTerms(Record):
    level: Belief
    form: Belief


class OwnSkill(Record):
    """One subject's terms for one skill."""

    key: I64
    offset: Belief
    form: Belief
    form_clock: F32  # when `form` last faded
    responses: I32
    attempts: U8  # responses that could teach, up to the practice limit
    session: U16  # the low bits of the last session that touched it
    in_session: U16


class OwnItem(Record):
    """One subject's terms for one item."""

    key: I64
    offset: Belief
    last_sequence: U16  # its low bits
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
    has_item_offset: bool
    skills: Array
    skill_rows: Array
    own_skills: Array
    own_skill_rows: Array


@subkernel
def _add(total: Gaussian, term: Belief | SharedBelief, weight: float, by: Tilt) -> Gaussian:
    """Adds weight × term to a sum, then moves the term by its share of the sum's tilt."""
    mean, spread = term.mean, weight * term.variance
    term.mean += spread * by.gradient
    term.variance -= spread * spread * by.curvature
    return Gaussian(total.mean + weight * mean, total.variance + weight * spread)


@subkernel
def _add_doubt(total: Gaussian, factor: SharedBelief, other: float, by: Tilt) -> Gaussian:
    """For a product whose mean the sum already holds, adds the doubt about one factor."""
    return Gaussian(total.mean, _add(total, factor, other, by).variance)


@subkernel
def _add_loaded(total: Gaussian, loading: SharedBelief, term: Belief, weight: float, by: Tilt) -> Gaussian:
    mean = term.mean
    return _add_doubt(_add(total, term, weight * loading.mean, by), loading, weight * mean, by)


@subkernel
def _add_skill(
    total: Gaussian, scale: ScaleTerms, skill: SkillTerms, own: OwnSkill, share: float, local: float, by: Tilt
) -> Gaussian:
    practice = share * math.log1p(own.attempts)
    total = _add_loaded(total, scale.skill_offset_loading, own.offset, share * local, by)
    total = _add_loaded(total, scale.skill_form_loading, own.form, share * local, by)
    return _add(_add(total, scale.skill_gain, practice, by), skill.gain, practice, by)


@subkernel
def local_loading(item: Item) -> float:
    return SUPPLIED_LOADING if item.supplied else 1.0


@subkernel
def is_pooled(item: Item) -> bool:
    """Whether an item's easiness builds on the scale's intercept and on its skills' easiness."""
    return item.key != 0 and not item.supplied


@subkernel
def sum_terms(terms: Terms, by: Tilt) -> Gaussian:
    """The logit's mean and variance. Each term is then moved by `by`, so a zero tilt only predicts."""
    slope = terms.item_terms.slope.mean
    inner = Tilt(0.0, slope * by.gradient, slope * slope * by.curvature)
    skill_count, local, pooled = len(terms.skill_rows), local_loading(terms.item), is_pooled(terms.item)

    total = _add(Gaussian(0.0, 0.0), terms.subject.level, 1.0, inner)
    if skill_count > 0 or not terms.item.supplied:
        total = _add_loaded(total, terms.scale.form_loading, terms.subject.form, local, inner)
    if pooled:
        total = _add(total, terms.scale.intercept, 1.0, inner)
    for k in range(skill_count):
        skill, own = terms.skills[terms.skill_rows[k]], terms.own_skills[terms.own_skill_rows[k]]
        total = _add_skill(total, terms.scale, skill, own, 1.0 / skill_count, local, inner)
        if pooled:
            total = _add(total, skill.easiness, 1.0 / skill_count, inner)

    logit = Gaussian(slope * total.mean, slope * slope * total.variance)
    logit = _add_doubt(logit, terms.item_terms.slope, total.mean, by)
    logit = _add(logit, terms.item_terms.easiness, 1.0, by)
    if terms.own_item.attempts > 0:
        logit = _add(logit, terms.scale.item_gain, math.log1p(terms.own_item.attempts), by)
    with_offset = _add(logit, terms.own_item.offset, 1.0, by)
    return with_offset if terms.has_item_offset else logit


@subkernel
def practice_gain(scale: ScaleTerms, skill: SkillTerms, own: OwnSkill) -> float:
    return (scale.skill_gain.mean + skill.gain.mean) * math.log1p(own.attempts)


@kernel
def skill_ability(
    level: Gaussian, scale: ScaleTerms, skill: SkillTerms, own: OwnSkill, local: float
) -> Gaussian:
    return _add_skill(level, scale, skill, own, 1.0, local, Tilt(0.0, 0.0, 0.0))
