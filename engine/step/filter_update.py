"""Takes one score into a subject's filter, RAT window and sites."""

import math

from ogive.models.adaptive.rat import WINDOW_RESPONSES, add_trial, covers, open_window
from ogive.models.adaptive.rules import Rules
from ogive.models.compiled import subkernel, wide
from ogive.models.dynamics.mix import blur, count_first_answer, count_repeat, follow
from ogive.models.dynamics.prior import Dynamics, fade, rate_of
from ogive.models.dynamics.sites import Site, add_site, site_of
from ogive.models.filter import (
    ITEM_PRIOR,
    PRACTICE_LIMIT,
    OwnItem,
    OwnSkill,
    ScaleTerms,
    Terms,
    item_practice,
    local_loading,
)
from ogive.models.hash_index import find
from ogive.models.items import Noise, expected_share
from ogive.models.likelihood import Gaussian
from ogive.models.measurement import Measurement
from ogive.state.ragged_table import RaggedTable, append, index_of, touch, touch_from
from ogive.state.subject.head import Head

from .records import Observation
from .run_counts import is_release
from .time_update import level_of

_EASINESS_VARIANCE = float(ITEM_PRIOR.easiness.variance)
_RECENT_ITEMS = 20  # the memory of a subject's usual practice and lapse


@subkernel
def own_item_of(items: RaggedTable, slot: int, key: int, spare: OwnItem, dynamics: Dynamics) -> OwnItem:
    """The subject's terms for an item, made on first sight. A one-off prompt gets `spare`, which is empty."""
    if key == 0:
        spare.offset.mean = 0.0
        spare.offset.variance = 0.0
        spare.responses = 0
        spare.attempts = 0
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
    sums = head.skill_sums
    weight = sign * own.responses
    sums.offsets += weight * own.offset.mean
    sums.transients += weight * own.transient.mean
    sums.responses += weight


@subkernel
def _skill_mean_of(head: Head, terms: Terms, observation: Observation) -> float:
    """The filter pins each skill's sum well, but splits it from the level by the order of the responses.

    Reporting the level with the skills' mean undoes that. Their transient effects count as far as they last:
    a release's wholly, and others where the scale has learned that they hardly fade.
    """
    sums = head.skill_sums
    scale = terms.scale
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
    """The row of the subject's terms for a skill, brought up to now, and how far its transient faded."""
    row = find(index_of(skills, slot), key)
    is_new = row < 0
    if is_new:
        row = append(skills, slot, key)
    own: OwnSkill = index_of(skills, slot).rows[row]
    if is_new:
        own.offset.variance = dynamics.skill_offset_variance
        own.transient.variance = dynamics.skill_transient_variance
        own.baseline.variance = dynamics.skill_offset_variance + dynamics.skill_transient_variance
    _tally(head, own, -1.0)
    elapsed = head.transient_clock - own.transient_clock
    in_time = min((head.age - own.age) * rate_of(scale.fading_by_time, dynamics.transient_seconds), elapsed)
    fade(own.transient, dynamics.skill_transient_variance, elapsed, max(in_time, 0.0))
    own.transient_clock = head.transient_clock
    touch(skills, slot, row)
    return row, elapsed


@subkernel
def follow_mix(
    head: Head, terms: Terms, share: float, easiness: Gaussian, measured: Measurement, noise: Noise
) -> None:
    """Notes what the item was like before this answer, and whether the answer repeated an earlier one."""
    unknown_share = 1.0 if terms.item.key == 0 else easiness.variance / _EASINESS_VARIANCE
    follow(
        head.mix, measured.on_ability, share, easiness.mean, unknown_share, wide(head.sequence - head.errors)
    )
    repeats = head.repeats
    own = terms.own_item
    if own.responses == 0:
        count_first_answer(repeats, site_of(measured.prior, measured.tilt).precision)
        return
    spread = wide(head.mix.score.variance)
    if terms.item.supplied and share * (1.0 - share) == 0.0:
        logit = terms.item_terms.slope.mean * measured.prior.mean + easiness.mean
        chance = expected_share(terms.item, noise, Gaussian(logit, 0.0))
        spread = chance * (1.0 - chance)
    count_repeat(repeats, share - own.first_share / 255, spread)


@subkernel
def count_response(head: Head, terms: Terms, observation: Observation) -> None:
    teaches = observation.feedback and not is_release(observation)
    head.session_length += 1
    terms.scale.responses += 1
    terms.item_terms.responses += 1
    own_item = terms.own_item
    subject = terms.subject
    practice, lapse = item_practice(terms)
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
        own.responses += 1
        own.age = head.age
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
    """Keeps what the response said about the level.

    `unlearned` is the practice that a late response was credited with, and did not have at its own time.
    """
    new.precision, new.shift = site_of(measured.prior, measured.tilt)
    new.shift += new.precision * unlearned
    new.lift = new.precision * (measured.beyond_level - unlearned)
    new.responses = 1.0
    new.jump = head.jump
    head.jump = 0.0
    new.blur = blur(head.repeats, head.terms.level.variance)
    span = sites.spans[slot]
    rows = index_of(sites, slot).rows
    span.size, changed = add_site(rows, int(span.size), new, wide(head.sequence), int(head.axis), dynamics)
    touch_from(sites, slot, changed)
