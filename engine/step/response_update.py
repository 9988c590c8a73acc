"""Takes one new response into its subject's record."""

import math

from ogive.models.adaptive.catalog import Shared
from ogive.models.adaptive.rat import open_window
from ogive.models.compiled import Array, subkernel, wide
from ogive.models.coupled.terms import RaterTransform
from ogive.models.dynamics.baseline import baseline_of, learn_baseline
from ogive.models.dynamics.contamination import EXPOSED
from ogive.models.dynamics.item_change import Reading, logit_of
from ogive.models.dynamics.mix import (
    repeats_itself,
    seldom_repeats,
    worth_of_count,
    worth_of_share,
    worth_under_transients,
)
from ogive.models.dynamics.prior import Dynamics
from ogive.models.dynamics.sites import look_back
from ogive.models.dynamics.versions import Version
from ogive.models.filter import Terms
from ogive.models.hash_index import find
from ogive.models.likelihood import COUNT, Gaussian, Tilt, tilt
from ogive.models.measurement import update_terms
from ogive.state.ragged_table import RaggedTable, index_of, touch, touch_from
from ogive.state.scale.fitted import Fitted
from ogive.state.subject.head import Head
from ogive.state.subjects import SubjectArrays

from .detectors import (
    CANARY_ENDED,
    RUN_ENDED,
    DetectorContext,
    monitor_ability,
    monitor_canary,
    monitor_errors,
    request_review,
)
from .exposure import kind_of, monitor_exposure, start_release
from .facet_update import adopt_shared_level, measure_with_facets
from .filter_update import (
    count_response,
    extend_window,
    follow_mix,
    leave_site,
    own_item_of,
    own_skill_row,
)
from .records import Observation, StepOutcome
from .run_counts import (
    count_in_run,
    draws_from_pool,
    gives_long_runs,
    is_pair,
    is_release,
    keep_result,
    keeps_results,
    predecessor_beside,
    run_is_complete,
    withdrawn_canary,
)
from .time_update import TimeUpdate, advance, changes_step, level_of, switch_version
from .workspace import KernelWorkspace, ScaleArrays

EVAL_SECONDS = 6 * 3600.0  # a version younger than this may be in an eval run, whose order means nothing
_KNOWN_VARIANCE = 0.15  # of an item's easiness, below which it says enough about a subject's change
_MONITORED_VARIANCE = 0.1  # and below which a change in the item itself is looked for
_UNKNOWN_SHARE = 0.8  # of their prior variance: items with more left are not being learned at all
_SETTLING_VARIANCE = 1.5  # of the scale's stretch while its items are learned
_SETTLING_RESPONSES = 300  # the fewest of a subject's responses over which that is spread
_RECALIBRATION_VARIANCE = 0.5  # added to a baseline when the scale gets a new bank
_ONE_OFF_VARIANCE = 1.5  # of a nameless item's easiness, which all the tries within a count share


@subkernel
def practice_of(head: Head, shared: Shared) -> float:
    """What is reported on top of the level: what practice has taught, and the mean of the skills."""
    return wide(shared.scale_terms[0].skill_gain.mean * head.practice + head.skill_mean)


@subkernel
def _is_monitored(head: Head, terms: Terms, time_update: TimeUpdate, in_eval_run: bool) -> bool:
    """Whether a response can speak of a change at this moment, and is not left to the test of reruns."""
    if time_update.is_late or (terms.own_item.responses > 0 and repeats_itself(head.repeats)):
        return False
    if terms.item.key == 0:
        return True
    if in_eval_run:
        return terms.item.supplied and not is_pair(head, terms.own_item)
    is_like_a_model = head.version != 0 or gives_long_runs(head)
    if is_like_a_model and is_pair(head, terms.own_item) and not head.run.returns:
        return False  # so far this is one pass over old items, and not traffic that draws from a pool
    return not time_update.is_simultaneous or terms.item_terms.easiness.variance < _KNOWN_VARIANCE


@subkernel
def _in_eval_run(head: Head, terms: Terms, version: Version, time: float) -> bool:
    """A young version may be in one, unless its prompts come from a pool, or hardly ever come twice."""
    if draws_from_pool(head):
        return False
    if version.predecessor != 0 and terms.item_terms.responses == 0 and seldom_repeats(head.repeats):
        return False
    return not time - version.first_time > EVAL_SECONDS


@subkernel
def _let_scale_settle(head: Head, subjects: float) -> None:
    """While items are learned from several subjects the scale stretches, and baselines must follow."""
    if head.mix.unknown_share < _UNKNOWN_SHARE:
        stretch = (head.mix.unknown_share * head.baseline.mean) ** 2 * (1.0 - 1.0 / subjects)
        head.baseline.variance += _SETTLING_VARIANCE * stretch / max(head.sequence, _SETTLING_RESPONSES)


@subkernel
def _count_for_version(
    detection: DetectorContext, versions: RaggedTable, row: int, residual: Tilt, worth: float
) -> bool:
    """Returns whether the version is a canary, whose responses the subject's own detectors pass over."""
    table = index_of(versions, detection.slot)
    sequence = detection.head.sequence
    version: Version = table.rows[row]
    version.residuals.gradient += worth * residual.gradient
    version.residuals.curvature += worth * residual.curvature
    beside = predecessor_beside(version, table, sequence)
    if beside >= 0:
        monitor_canary(detection, version, row, table.rows[beside])
    elif version.alerted_change != 0.0:
        request_review(detection.review, CANARY_ENDED, row)
    elif sequence % 64 == 0:
        gone = withdrawn_canary(table, int(versions.spans[detection.slot].size), sequence)
        if gone >= 0:
            request_review(detection.review, CANARY_ENDED, gone)
    return beside >= 0


@subkernel
def _note_version(head: Head, versions: RaggedTable, slot: int, key: int) -> int:
    if key == 0:
        return -1
    row = find(index_of(versions, slot), key)
    version: Version = index_of(versions, slot).rows[row]
    version.responses += 1
    version.stint_responses += 1
    version.last_sequence = head.sequence
    touch(versions, slot, row)
    return row


@subkernel
def _follow_edition(head: Head, detectors: RaggedTable, slot: int, edition: int) -> None:
    """A new bank, or new guess and slip rates, may put the same subject elsewhere on the scale."""
    if edition > head.edition:
        head.edition = edition
        head.baseline.variance += _RECALIBRATION_VARIANCE
        for detector in index_of(detectors, slot).rows[: detectors.spans[slot].size]:
            for shift in range(len(detector.odds)):
                detector.odds[shift] = 0.0
        touch_from(detectors, slot, 0)


@subkernel
def _starts_version(head: Head, observation: Observation, records: SubjectArrays) -> bool:
    """False for a version that is live beside another, and only takes its turn."""
    versions = index_of(records.versions, int(observation.slot))
    row = find(versions, observation.version) if observation.version not in (0, head.version) else -1
    return row >= 0 and versions.rows[row].stint_responses == 0


@subkernel
def _speaks_of_item(head: Head, terms: Terms, time_update: TimeUpdate, score_type: int) -> bool:
    """A first, unaided answer to a known item, which no judge stands between."""
    is_known = terms.item.key != 0 and terms.item_terms.easiness.variance < _MONITORED_VARIANCE
    is_plain = not terms.is_joint and head.aided_streak == 0 and score_type != COUNT
    return is_known and is_plain and terms.own_item.responses == 0 and not time_update.is_late


@subkernel
def _set_level_at(head: Head, sites: RaggedTable, slot: int, time: float, dynamics: Dynamics) -> float:
    """Sets the level to what the sites say of a time. Returns what practice had added by then."""
    then = look_back(index_of(sites, slot).rows[: sites.spans[slot].size], time, dynamics)
    head.terms.level.mean, head.terms.level.variance = then.level
    return then.practice


@subkernel
def apply_response(
    observation: Observation,
    time: float,
    outcome: StepOutcome,
    readings: Array,
    records: SubjectArrays,
    arrays: ScaleArrays,
) -> None:
    workspace: KernelWorkspace = arrays.workspace[0]
    fitted: Fitted = arrays.fitted[0]
    slot = int(observation.slot)
    shared = arrays.shared
    rules = workspace.rules
    dynamics = fitted.dynamics
    head: Head = records.heads[slot]
    detection = DetectorContext(head, records.detectors, slot, rules.false_alarm_rate, workspace.review)
    item = shared.items[observation.item]
    skills = shared.skill_sets[outcome.skill_set]

    # Time passes.
    axis = head.axis
    sessions = head.sessions
    sites = index_of(records.sites, slot).rows
    is_new_release = changes_step(head, observation) or _starts_version(head, observation, records)
    switched = switch_version(head, records.versions, slot, observation.version)
    switched |= adopt_shared_level(head, arrays.facets, int(workspace.row))
    sites = sites[: records.sites.spans[slot].size]
    scale = shared.scale_terms[0]
    if is_new_release:
        start_release(head)
    time_update = advance(head, observation, time, sites, dynamics, scale, rules)
    if head.axis != axis:
        touch_from(records.sites, slot, 0)
    _follow_edition(head, records.detectors, slot, int(fitted.edition))
    arrays.population[0].tests += head.sessions - sessions

    # The response is counted, even if it is an error.
    head.sequence += 1
    version_row = _note_version(head, records.versions, slot, observation.version)
    own_item = own_item_of(records.items, slot, item.key, workspace.one_off, dynamics)
    is_error = math.isnan(observation.points)
    is_kept = keeps_results(head, observation, own_item)
    count_in_run(head, own_item, is_kept, time)
    first_skill = shared.skill_keys[skills.rows[0]] if skills.size else 0
    if is_kept:
        keep_result(records.results, slot, head, observation, item.key, first_skill)
        if run_is_complete(head):
            request_review(workspace.review, RUN_ENDED, 0)
    head.errors += is_error
    if not observation.is_ungraded:
        monitor_errors(detection, is_error)
    if is_error:
        own_item.last_sequence = head.sequence & 0xFFFFFFFF
        return

    # Its terms are gathered and updated.
    skill_elapsed = 0.0
    for k in range(skills.size):
        key = shared.skill_keys[skills.rows[k]]
        workspace.own_skill_rows[k], skill_elapsed = own_skill_row(
            records.skills, slot, key, head, dynamics, scale
        )
    score_type = int(observation.score_type or item.score_type or rules.score_type)
    item_terms = shared.item_terms[observation.item]
    exposure = kind_of(head, own_item, item_terms, is_kept, workspace.review.subjects)
    # A bank's curve is that of a first try, so it already allows for the subject's offset and transients.
    needs_item_offset = own_item.responses > 0 or not item.supplied or score_type == COUNT
    needs_transient = skills.size > 0 or not item.supplied
    # Newcomers set the scale's zero. If later sittings moved it too, it would hide a class's growth.
    sets_zero = head.sessions <= 1 or is_release(observation)
    terms = Terms(
        subject=head.terms,
        scale=scale,
        item=item,
        item_terms=item_terms,
        own_item=own_item,
        age=head.age,
        is_exposed=exposure == EXPOSED,
        has_item_offset=needs_item_offset and not observation.is_joint,
        has_transient=needs_transient and not is_release(observation) and not time_update.looks_back,
        is_joint=observation.is_joint,
        moves_intercept=sets_zero and not observation.is_joint,
        skills=shared.skill_terms,
        skill_rows=skills.rows[: skills.size],
        own_skills=index_of(records.skills, slot).rows,
        own_skill_rows=workspace.own_skill_rows[: skills.size],
    )
    if item.key == 0 and score_type == COUNT:
        own_item.offset.variance = _ONE_OFF_VARIANCE
    in_eval_run = is_release(observation)
    if version_row >= 0 and math.isnan(head.step):
        in_eval_run = _in_eval_run(head, terms, index_of(records.versions, slot).rows[version_row], time)
    is_monitored = _is_monitored(head, terms, time_update, in_eval_run)
    easiness = Gaussian(terms.item_terms.easiness.mean, terms.item_terms.easiness.variance)
    unlearned = 0.0
    if time_update.looks_back:
        unlearned = practice_of(head, shared) - _set_level_at(head, records.sites, slot, time, dynamics)
        head.terms.level.mean -= unlearned
    if len(arrays.facets.contexts) > 0:
        measured = measure_with_facets(head, terms, observation, score_type, records, arrays)
    else:
        no_rater = RaterTransform(slope=1.0, offset=Gaussian(0.0, 0.0), weight=1.0)
        measured = update_terms(
            terms, observation.points, observation.out_of, score_type, fitted.noise, no_rater
        )
    outcome.expected = measured.expected
    if _speaks_of_item(head, terms, time_update, score_type):
        reading: Reading = readings[workspace.readings]
        reading.item = item.key
        reading.skill = first_skill
        reading.time = time
        reading.logit = logit_of(measured.expected) - item.shift
        reading.level_variance = measured.prior.variance
        reading.share = observation.points / observation.out_of
        workspace.readings += 1
    follow_mix(head, terms, observation.points / observation.out_of, easiness, measured, fitted.noise)
    count_response(head, terms, observation)
    own_item.last_sequence = head.sequence & 0xFFFFFFFF
    if not time_update.looks_back:
        unlearned = -wide(head.taught)  # a trajectory has no trend, so sites keep lessons as practice
    workspace.site.position = time_update.position
    workspace.site.practice = practice_of(head, shared) - unlearned
    leave_site(head, records.sites, slot, workspace.site, measured, dynamics, unlearned)
    if not time_update.looks_back:
        extend_window(head, measured, time_update.starts_afresh or switched, rules)
    else:
        _set_level_at(head, records.sites, slot, head.time, dynamics)
        head.terms.level.mean += head.taught
        if not rules.exact_rat:
            open_window(head.window, level_of(head), False)

    # A worker would blame the subject before another party is seen to move. Two versions share that party.
    if head.aided_streak > 0 or (observation.is_joint and version_row < 0):
        return

    # It is held against the subject's baseline.
    if not time_update.is_late and not observation.is_joint:
        monitor_exposure(detection, exposure, measured.on_level, time_update.process_variance)
    _let_scale_settle(head, workspace.review.subjects)
    baseline = baseline_of(head.baseline, terms)
    residual = tilt(measured.on_ability, baseline)
    worth = 1.0
    scored = wide(head.sequence - head.errors)
    if score_type == COUNT or observation.is_joint:
        worth = worth_of_count(head.scatter, residual, scored)
    elif item.cut_count == 0:
        worth = worth_of_share(head.scatter, measured.on_ability, baseline, residual, scored)
    if version_row >= 0 and _count_for_version(detection, records.versions, version_row, residual, worth):
        return
    is_learned = item.key != 0 and item_terms.easiness.variance > _KNOWN_VARIANCE
    weight = worth * worth_under_transients(head.scatter, terms, dynamics, skill_elapsed, scored, is_learned)
    if is_monitored and not observation.is_joint:
        monitor_ability(
            detection, terms, measured.on_ability, baseline, weight, int(records.skills.spans[slot].size)
        )
    if not time_update.is_late:
        learn_baseline(
            head.baseline, terms, Tilt(0.0, weight * residual.gradient, weight * residual.curvature)
        )
