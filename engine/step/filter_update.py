"""Takes one score into a subject's filter, RAT window and sites."""

import math
from typing import NamedTuple

from ogive.models.adaptive.rat import WINDOW_RESPONSES, add_trial, covers, open_window
from ogive.models.adaptive.rules import Rules
from ogive.models.compiled import subkernel, wide
from ogive.models.coupled.terms import RaterTransform
from ogive.models.dynamics.mix import blur, follow
from ogive.models.dynamics.prior import Dynamics, fade, rate_of
from ogive.models.dynamics.sites import Site, add_site
from ogive.models.filter import (
    ITEM_PRIOR,
    PRACTICE_LIMIT,
    OwnItem,
    OwnSkill,
    ScaleTerms,
    Terms,
    item_practice,
    local_loading,
    sum_terms,
)
from ogive.models.hash_index import find
from ogive.models.items import Noise, expected_share, trial_of
from ogive.models.likelihood import Gaussian, Tilt, Trial, integrate_out, tilt
from ogive.state.ragged_table import RaggedTable, append, index_of, touch, touch_from
from ogive.state.subject.head import Head

from .records import Observation
from .run_counts import is_release
from .time_update import level_of

_EASINESS_VARIANCE = ITEM_PRIOR[0][1]
_RECENT_ITEMS = 20


class Measurement(NamedTuple):
    expected: float
    prior: Gaussian  # the level before the response
    tilt: Tilt  # on the level
    logit: float  # before the judge's slope
    on_level: Trial  # the response as a function of the level alone
    on_ability: Trial  # and of the level, forms and skill offsets together
    beyond_level: float  # what forms, skill offsets and practice added to the level


@subkernel
def own_item_of(items: RaggedTable, slot: int, key: int, spare: OwnItem, dynamics: Dynamics) -> OwnItem:
    """The subject's terms for an item, made on first sight. A one-off prompt gets `spare`, which is empty."""
    if key == 0:
        spare.offset.mean, spare.offset.variance, spare.responses, spare.attempts = 0.0, 0.0, 0, 0
        return spare
    row = find(index_of(items, slot), key)
    if row < 0:
        row = append(items, slot, key)
        index_of(items, slot).rows[row].offset.variance = dynamics.item_offset_variance
    touch(items, slot, row)
    own: OwnItem = index_of(items, slot).rows[row]
    return own


@subkernel
def _tally(head: Head, own: OwnSkill, sign: float) -> None:
    """A skill leaves the sums before a response changes it, and enters them again afterwards."""
    sums, weight = head.skill_sums, sign * own.responses
    sums.offsets += weight * own.offset.mean
    sums.transients += weight * own.transient.mean
    sums.responses += weight


@subkernel
def _skill_mean_of(head: Head, terms: Terms, observation: Observation) -> float:
    """The filter pins each skill's sum well, but splits it from the level by the order of the responses.

    Reporting the level with the skills' mean undoes that. Their forms count as far as they last: a release's
    wholly, and others where the scale has learned that they hardly fade.
    """
    sums, scale = head.skill_sums, terms.scale
    lasting = 1.0 if is_release(observation) else -math.expm1(min(scale.fading_by_responses.mean, 0.0))
    total = (
        scale.skill_offset_loading.mean * sums.offsets
        + lasting * scale.skill_transient_loading.mean * sums.transients
    )
    responses = max(sums.responses, head.sequence - head.errors)
    return 0.0 if observation.is_joint else local_loading(terms.item) * total / responses


@subkernel
def own_skill_row(
    skills: RaggedTable, slot: int, key: int, head: Head, dynamics: Dynamics, scale: ScaleTerms
) -> tuple[int, float]:
    """The row of the subject's terms for a skill, brought up to now, and how far its form had to fade."""
    row = find(index_of(skills, slot), key)
    is_new = row < 0
    if is_new:
        row = append(skills, slot, key)
    own: OwnSkill = index_of(skills, slot).rows[row]
    if is_new:
        own.offset.variance, own.transient.variance = (
            dynamics.skill_offset_variance,
            dynamics.skill_transient_variance,
        )
        own.baseline.variance = dynamics.skill_offset_variance + dynamics.skill_transient_variance
    _tally(head, own, -1.0)
    elapsed = head.transient_clock - own.transient_clock
    in_time = min((head.age - own.age) * rate_of(scale.fading_by_time, dynamics.transient_seconds), elapsed)
    fade(own.transient, dynamics.skill_transient_variance, elapsed, max(in_time, 0.0))
    own.transient_clock = head.transient_clock
    touch(skills, slot, row)
    return row, elapsed


@subkernel
def _without(trial: Trial, logit: Gaussian, slope: float, part: Gaussian) -> Trial:
    rest = Gaussian(logit.mean - slope * part.mean, max(logit.variance - slope * slope * part.variance, 0.0))
    return integrate_out(trial, slope, rest)


@subkernel
def _through(transform: RaterTransform, trial: Trial, offset: Gaussian) -> Trial:
    weighted = Trial(
        trial.slope,
        trial.intercept,
        trial.gap,
        trial.guess,
        trial.slip,
        transform.weight * trial.passes,
        transform.weight * trial.fails,
    )
    return integrate_out(
        weighted,
        transform.slope,
        Gaussian(transform.slope * offset.mean, transform.slope**2 * offset.variance),
    )


@subkernel
def update_terms(
    head: Head,
    terms: Terms,
    observation: Observation,
    score_type: int,
    noise: Noise,
    transform: RaterTransform,
) -> Measurement:
    level, slope = level_of(head), terms.item_terms.slope.mean
    logit, own_part, practice = sum_terms(terms, Tilt(0.0, 0.0, 0.0))
    trial = trial_of(terms.item, noise, observation.points, observation.out_of, score_type)
    offset = Gaussian(slope * transform.offset.mean, slope * slope * transform.offset.variance)
    seen = Gaussian(
        transform.slope * (logit.mean + offset.mean), transform.slope**2 * (logit.variance + offset.variance)
    )
    trial = _through(
        RaterTransform(transform.slope, transform.offset, 0.0 if terms.item.withheld else transform.weight),
        trial,
        offset,
    )
    found = tilt(trial, logit)
    sum_terms(terms, found)
    return Measurement(
        expected_share(terms.item, noise, seen),
        level,
        Tilt(found.log_evidence, slope * found.gradient, slope * slope * found.curvature),
        logit.mean + offset.mean,
        _without(trial, logit, slope, level),
        _without(trial, logit, slope, own_part),
        own_part.mean + practice - level.mean,
    )


@subkernel
def follow_mix(
    head: Head, terms: Terms, share: float, easiness: Gaussian, measured: Measurement, noise: Noise
) -> None:
    """Notes what the item was like before this answer, and whether the answer repeated an earlier one."""
    unknown_share = 1.0 if terms.item.key == 0 else easiness.variance / _EASINESS_VARIANCE
    follow(
        head.mix, measured.on_ability, share, easiness.mean, unknown_share, wide(head.sequence - head.errors)
    )
    repeats, own = head.repeats, terms.own_item
    if own.responses == 0:
        repeats.information += measured.tilt.curvature / (
            1.0 - measured.prior.variance * measured.tilt.curvature
        )
        return
    spread = wide(head.mix.score.variance)
    if terms.item.supplied and share * (1.0 - share) == 0.0:
        logit = terms.item_terms.slope.mean * measured.prior.mean + easiness.mean
        chance = expected_share(terms.item, noise, Gaussian(logit, 0.0))
        spread = chance * (1.0 - chance)
    repeats.squares += (share - own.first_share / 255) ** 2
    repeats.chance_squares += 2.0 * spread + 1e-6


@subkernel
def count_response(head: Head, terms: Terms, observation: Observation) -> None:
    teaches = observation.feedback and not is_release(observation)
    head.session_length += 1
    terms.scale.responses += 1
    terms.item_terms.responses += 1
    own_item, subject, (practice, lapse) = terms.own_item, terms.subject, item_practice(terms)
    subject.usual_practice += (practice - subject.usual_practice) / _RECENT_ITEMS
    subject.usual_lapse += (lapse - subject.usual_lapse) / _RECENT_ITEMS
    if own_item.responses == 0:
        own_item.first_share = round(255 * observation.points / observation.out_of)
    own_item.responses = min(own_item.responses + 1, 0xFFFF)
    own_item.age = head.age
    own_item.attempts = min(own_item.attempts + teaches, PRACTICE_LIMIT)

    practice = 0.0
    for k in range(len(terms.skill_rows)):
        own = terms.own_skills[terms.own_skill_rows[k]]
        terms.skills[terms.skill_rows[k]].responses += 1
        before = own.responses * math.log1p(own.attempts)
        own.responses, own.age = own.responses + 1, head.age
        own.attempts = min(own.attempts + teaches, PRACTICE_LIMIT)
        own.in_session = min(own.in_session + 1, 0xFFFF) if own.session == head.sessions & 0xFFFF else 1
        own.session = head.sessions & 0xFFFF
        practice += (own.responses * math.log1p(own.attempts) - before) / len(terms.skill_rows)
        _tally(head, own, 1.0)
    head.skill_mean = _skill_mean_of(head, terms, observation)
    head.practice += (practice - head.practice) / (head.sequence - head.errors)


@subkernel
def extend_window(head: Head, measured: Measurement, starts_afresh: bool, rules: Rules) -> None:
    window = head.window
    if starts_afresh or (window.responses >= WINDOW_RESPONSES and not rules.exact_rat):
        open_window(window, measured.prior, rules.exact_rat)
    add_trial(window, measured.on_level)
    if not rules.exact_rat and not covers(window, head.terms.level.mean):
        open_window(window, level_of(head), False)


@subkernel
def leave_site(
    head: Head,
    sites: RaggedTable,
    slot: int,
    new: Site,
    measured: Measurement,
    dynamics: Dynamics,
    unlearned: float,
) -> None:
    """Keeps what the response said about the level: the posterior divided by the prior.

    `unlearned` is the practice that a late response was credited with, and did not have at its own time.
    """
    prior, found = measured.prior, measured.tilt
    kept = 1.0 - prior.variance * found.curvature
    new.precision, new.shift = found.curvature / kept, (found.gradient + prior.mean * found.curvature) / kept
    new.shift += new.precision * unlearned
    new.lift = new.precision * (measured.beyond_level - unlearned)
    new.responses, new.jump, head.jump = 1.0, head.jump, 0.0
    new.blur = blur(head.repeats, head.terms.level.variance)
    span, rows = sites.spans[slot], index_of(sites, slot).rows
    span.size, changed = add_site(rows, int(span.size), new, wide(head.sequence), int(head.axis), dynamics)
    touch_from(sites, slot, changed)
