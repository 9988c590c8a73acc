"""A response's judge, tutor or opponent in the filter, and the reading that it leaves for the joint solve."""

import math
from typing import NamedTuple

from ogive.models.compiled import Array, subkernel, wide
from ogive.models.coupled.cells import COHORT_MASK, POOLED, Cell
from ogive.models.coupled.terms import (
    LESSONS,
    JudgeTerms,
    Others,
    RaterTransform,
    TutorTerms,
    average_in,
    carry_of,
    learn_slope,
    novelty_of,
    precision_of,
    sum_judge,
    sum_others,
)
from ogive.models.dynamics.prior import DAY
from ogive.models.filter import Terms, local_loading
from ogive.models.hash_index import find
from ogive.models.likelihood import COUNT, Gaussian, Tilt, tilt
from ogive.models.measurement import Measurement, update_terms
from ogive.state.ragged_table import RaggedTable, append, index_of, touch, touch_from
from ogive.state.scale.joint_model import NOBODY
from ogive.state.subject.head import Head, Output
from ogive.state.subjects import SubjectArrays

from .facets import Facets, ResponseFacets
from .records import Observation
from .workspace import KernelWorkspace, ScaleArrays

_MOST_CARRY = 0.95


class FacetObservation(NamedTuple):
    context: ResponseFacets
    others: Others
    output: Output  # with no grades so far, unless this one is linked
    is_regrade: bool  # more than a day after the first grade
    agreement: float


@subkernel
def adopt_shared_level(head: Head, facets: Facets, row: int) -> bool:
    """A contender's level is the shared one, which the joint solve and its opponents also move."""
    if len(facets.contexts) == 0 or facets.contexts[row].subject == NOBODY:
        return False
    contender = facets.contenders[facets.contexts[row].subject]
    if contender.responses > 0 or head.sequence == 0:
        head.terms.level.mean, head.terms.level.variance = contender.level.mean, contender.level.variance
    return True


@subkernel
def _is_stale(output: Output, context: ResponseFacets, is_timed: bool) -> bool:
    return is_timed and abs(context.position - output.position) > DAY


@subkernel
def _output_of(
    outputs: RaggedTable, slot: int, context: ResponseFacets, is_timed: bool, spare: Output
) -> Output:
    """An output with no id is known by its item, but not across days, nor to its first judge."""
    spare.grades = 0
    if context.output == 0:
        return spare
    row = find(index_of(outputs, slot), context.output)
    if row < 0:
        row = append(outputs, slot, context.output)
    touch(outputs, slot, row)
    output: Output = index_of(outputs, slot).rows[row]
    if not context.names_output and (
        output.judge == context.judge_key or _is_stale(output, context, is_timed)
    ):
        output.grades = 0
    return output


@subkernel
def _revise_sites(head: Head, sites: RaggedTable, slot: int, taught: float, moved: float) -> None:
    """Spreads `taught` over the responses so far, as practice, and moves the level beneath them all."""
    answered = 0.0
    for site in index_of(sites, slot).rows[: sites.spans[slot].size]:
        practice = taught * (answered + site.responses / 2) / head.sequence
        site.practice, site.lift = site.practice + practice, site.lift + site.precision * practice
        site.shift += site.precision * moved
        answered += site.responses
    touch_from(sites, slot, 0)


@subkernel
def _add_lesson(
    head: Head, context: ResponseFacets, tutor: TutorTerms, sites: RaggedTable, slot: int
) -> None:
    """Adds what a lesson teaches, and mends what earlier ones left under the pace and help believed then."""
    if context.tutor != NOBODY:
        if head.cohort != context.tutor_key & COHORT_MASK:
            head.cohort, head.pace_leverage, head.lessons = context.tutor_key & COHORT_MASK, 0.0, 0.0
            head.correction = tutor.correction.mean
        lesson, faster = tutor.pace.mean / LESSONS, tutor.pace.mean - head.pace
        from_answers = max(1.0 - head.terms.level.variance, 0.0)  # the rest of the level is the prior's
        mended = head.pace_leverage * faster + from_answers * (tutor.correction.mean - head.correction)
        _revise_sites(head, sites, slot, head.lessons * faster, mended - head.lessons * faster)
        head.terms.level.mean += lesson + mended
        head.window.centre += lesson + mended
        head.taught += lesson + head.lessons * faster
        head.correction, head.lessons = tutor.correction.mean, head.lessons + 1.0 / LESSONS
        head.pace, head.pace_leverage = tutor.pace.mean, head.pace_leverage + 1.0 / LESSONS
        average_in(tutor.usual_leverage, wide(head.pace_leverage))
    head.aided_streak = min(head.aided_streak + 1, 0xFF) if context.is_aided else 0


@subkernel
def _unusual_length(context: ResponseFacets, judge: JudgeTerms) -> float:
    if context.judge == NOBODY or context.log_length != context.log_length:
        return 0.0
    average_in(judge.usual_log_length, 0.0 if context.is_pair else context.log_length)
    return context.log_length - judge.usual_log_length.mean


@subkernel
def _transform_of(observed: FacetObservation, is_share: bool) -> RaterTransform:
    """A further grade of one output adds only what its error does not share with the earlier grades'."""
    others, novelty = observed.others, novelty_of(observed.agreement, int(observed.output.grades))
    precision = precision_of(others.judge) if others.judged and is_share else 1.0
    offset = sum_others(others, Tilt(0.0, 0.0, 0.0))
    # An opponent past the limit of contenders is a stranger each time.
    offset = Gaussian(offset.mean, offset.variance + (observed.context.is_pair and not others.opposed))
    return RaterTransform(others.judge.slope.mean if others.judged else 1.0, offset, precision * novelty)


@subkernel
def _link(reading: Cell, observed: FacetObservation, value: float, information: float, error: float) -> float:
    """Takes out of a reading what it shares with earlier grades of its output. Returns the value left.

    One earlier grade stands for them all, so that the solve knows which judge's biases came with it.
    """
    output, context, agreement = observed.output, observed.context, observed.agreement
    earlier, left = int(output.grades), value
    reading.start = reading.link_start = context.position
    reading.weight, reading.carry = information, 0.0
    if earlier == 0:
        output.judge, output.position = context.judge_key, context.position
    else:
        shared = carry_of(agreement, earlier)
        reading.carry = min(shared * math.sqrt(output.information / information), _MOST_CARRY)
        reading.link, reading.agreement = output.link, error * output.error
        reading.link_start = output.position if context.names_output else context.position
        reading.weight = information / (1.0 - shared * agreement)
        left = value - reading.carry * output.value
    if earlier == 0 or not observed.is_regrade:
        output.link, output.information, output.value, output.error = (
            context.judge_key,
            information,
            value,
            error,
        )
    output.grades = min(earlier + 1, 0xFF)
    return left


@subkernel
def _leave_reading(
    reading: Cell, observed: FacetObservation, measured: Measurement, share: float, unknown_share: float
) -> None:
    """One Newton step from where the filter stood gives the value that `models.coupled.cells` describes.

    A pooled subject has no level in the joint solve, so its reading is taken net of the filter's.
    """
    others, context, level = observed.others, observed.context, measured.prior.mean
    found, slope = tilt(measured.on_level, Gaussian(level, 0.0)), others.judge.slope.mean
    novelty = novelty_of(observed.agreement, int(observed.output.grades))
    information = max(found.curvature / (novelty * slope * slope), 1e-3)
    miss = found.gradient / (novelty * slope * information)
    beside = others.aided * others.tutor.help.mean - others.opposed * others.opponent.level.mean
    stretched = beside + (0.0 if context.subject == NOBODY else level - others.judge.pivot.mean)
    value = level + beside + miss + (slope - 1.0) * stretched - others.judged * others.judge.severity.mean
    left = _link(reading, observed, value, information, miss * math.sqrt(information))
    if context.subject == NOBODY:
        reading.subject, left = POOLED, left - (1.0 - reading.carry) * level
    # A reading is never taken again, so it counts for less while the item is unknown.
    reading.weight *= 1.0 - unknown_share
    reading.judge, reading.moment, reading.carry = (
        context.judge_key,
        reading.weight * left,
        reading.weight * reading.carry,
    )
    reading.responses, reading.points, reading.positions = 1.0, share, context.position


@subkernel
def _part_of_skill_means(head: Head, terms: Terms) -> tuple[float, float]:
    """What this response's skills add to the subject's mean offset and mean transient effect."""
    offset, transient = 0.0, 0.0
    for row in terms.own_skill_rows:
        own = terms.own_skills[row]
        share = (own.responses + 1) / ((head.sequence - head.errors) * len(terms.own_skill_rows))
        offset, transient = offset + share * own.offset.mean, transient + share * own.transient.mean
    return offset, transient


@subkernel
def _centre_skills(
    head: Head, terms: Terms, before: tuple[float, float], skills: RaggedTable, slot: int
) -> None:
    """Hands to the level what a response moved in those means. The joint solve sees only the level."""
    after = _part_of_skill_means(head, terms)
    offset, transient, scale = after[0] - before[0], after[1] - before[1], terms.scale
    for own in terms.own_skills[: skills.spans[slot].size]:
        own.offset.mean -= offset
        own.transient.mean -= transient
    touch_from(skills, slot, 0)
    moved = scale.skill_offset_loading.mean * offset + scale.skill_transient_loading.mean * transient
    head.terms.level.mean += local_loading(terms.item) * moved
    head.window.centre += local_loading(terms.item) * moved


@subkernel
def _update_parties(
    head: Head,
    observed: FacetObservation,
    terms: Terms,
    measured: Measurement,
    share: float,
    unknown_share: float,
    reading: Cell,
    contenders: Array,
) -> None:
    """Leaves the reading, then moves the other parties as the filter has moved the subject."""
    others, context = observed.others, observed.context
    _leave_reading(reading, observed, measured, share, unknown_share)
    reading.cohort = head.cohort if context.subject == NOBODY else 0
    judges_part = sum_judge(others, Tilt(0.0, 0.0, 0.0)).mean
    sum_others(others, measured.tilt)
    head.pace_leverage *= 1.0 - measured.prior.variance * measured.tilt.curvature
    if others.judged:
        judge = others.judge
        ability = measured.logit / max(terms.item_terms.slope.mean, 0.1) - judges_part
        learn_slope(judge, ability, measured.tilt, context.is_pair)
        average_in(judge.squared_miss, (share - measured.expected) ** 2)
        average_in(judge.coin_variance, measured.expected * (1.0 - measured.expected))
        average_in(
            judge.item_variance, 1.0 if terms.item.key == 0 and not context.is_pair else 2.0 * unknown_share
        )
        judge.responses += 1
    others.tutor.responses += others.aided
    others.opponent.responses += others.opposed
    if context.subject != NOBODY:
        contender = contenders[context.subject]
        contender.level.mean, contender.level.variance = head.terms.level.mean, head.terms.level.variance
        contender.responses += 1


@subkernel
def measure_with_facets(
    head: Head,
    terms: Terms,
    observation: Observation,
    score_type: int,
    records: SubjectArrays,
    arrays: ScaleArrays,
) -> Measurement:
    workspace: KernelWorkspace = arrays.workspace[0]
    facets = arrays.facets
    context: ResponseFacets = facets.contexts[workspace.row]
    judge, tutor = facets.judges[context.judge], facets.tutors[context.tutor]
    _add_lesson(head, context, tutor, records.sites, int(observation.slot))
    judged, aided = wide(context.judge != NOBODY), wide(context.tutor != NOBODY)
    others = Others(
        judge,
        judged,
        _unusual_length(context, judge),
        judged * context.is_kin,
        tutor,
        aided,
        aided * head.pace_leverage,
        facets.contenders[context.opponent],
        wide(context.opponent != NOBODY),
    )
    output = _output_of(
        records.outputs, int(observation.slot), context, workspace.joint_model_is_timed, workspace.output
    )
    observed = FacetObservation(
        context,
        others,
        output,
        _is_stale(output, context, workspace.joint_model_is_timed),
        workspace.agreement,
    )
    transform = _transform_of(observed, score_type != COUNT and terms.item.cut_count == 0)
    unknown_share = terms.item_terms.easiness.variance / 2.0
    before = _part_of_skill_means(head, terms)
    noise = arrays.fitted[0].noise
    measured = update_terms(terms, observation.points, observation.out_of, score_type, noise, transform)
    if context.subject != NOBODY and len(terms.skill_rows) > 0:
        _centre_skills(head, terms, before, records.skills, int(observation.slot))
    share = observation.points / observation.out_of
    _update_parties(
        head,
        observed,
        terms,
        measured,
        share,
        unknown_share,
        facets.readings[workspace.row],
        facets.contenders,
    )
    return measured
