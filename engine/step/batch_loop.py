"""The loop over a batch: for each response, measure, watch for a change, and decide."""

import math

from ogive.models.compiled import kernel, subkernel
from ogive.models.dynamics.prior import DAY
from ogive.models.hash_index import find
from ogive.models.items import ONE_OFF
from ogive.models.likelihood import Gaussian
from ogive.state.ragged_table import (
    RaggedTable,
    append,
    drop_older_half,
    index_of,
    move,
    reserve,
    reserve_within,
    rows_wanted,
)
from ogive.state.subject.head import Head
from ogive.state.subject.packing import DETECTORS, IDS, ITEMS, OUTPUTS, RESULTS, SITES, SKILLS, VERSIONS
from ogive.state.subject.subjects import Records

from .decide import choose, estimate, estimate_skills, keep_standing
from .detectors import FIRST_RESPONSES, NOTHING, RUN_ENDED, VERSION_ARRIVED
from .prefetch import look_ahead
from .records import ANY_ITEM, Batch, Observation, Outcome
from .response_update import apply_response, practice_of
from .run_counts import FEWEST_PAIRS, is_release, start_run, version_arrives
from .time_update import begin, changes_step, opens_session
from .workspace import KernelWorkspace, Results, ScaleArrays

DONE, REVIEW = -1, -2

# A subject's list that reaches its limit forgets its older half.
MAX_IDS, MAX_OWN_ITEMS, MAX_RESULTS, MAX_VERSIONS = 1 << 21, 1 << 18, 1 << 19, 1 << 10
MAX_OUTPUTS = 1 << 17


@subkernel
def _room_for_id(ids: RaggedTable, slot: int, expiry: float) -> bool:
    """A full list whose older half has expired drops it, rather than grow."""
    span = ids.spans[slot]
    if 0 < span.size == span.capacity and index_of(ids, slot).rows[span.size // 2 - 1].arrival < expiry:
        drop_older_half(ids, slot)
    return reserve_within(ids, slot, MAX_IDS)


@subkernel
def _full_list(records: Records, observation: Observation, item: int, skills: int, expiry: float) -> int:
    """Makes room for all that a response may add. Returns the list that must grow first, or DONE."""
    slot = int(observation.slot)
    head: Head = records.heads[slot]
    if item != 0 and not reserve_within(records.items, slot, MAX_OWN_ITEMS):
        return ITEMS
    if not reserve(records.skills, slot, skills):
        return SKILLS
    if observation.id != 0 and not _room_for_id(records.ids, slot, expiry):
        return IDS
    if head.sequence >= FIRST_RESPONSES and not reserve(records.detectors, slot, skills + 2):
        return DETECTORS
    if observation.version not in (0, head.version) and not reserve_within(
        records.versions, slot, MAX_VERSIONS
    ):
        return VERSIONS
    may_repeat = not observation.is_joint and (
        is_release(observation) or find(index_of(records.items, slot), item) >= 0
    )
    if item != 0 and may_repeat and not reserve_within(records.results, slot, MAX_RESULTS):
        return RESULTS
    if observation.is_joint and not reserve_within(records.outputs, slot, MAX_OUTPUTS):
        return OUTPUTS
    wanted = rows_wanted(records.sites, slot, 1)
    return DONE if wanted == 0 or move(records.sites, slot, wanted) else SITES


@subkernel
def _review_first(
    head: Head, observation: Observation, time: float, records: Records, workspace: KernelWorkspace
) -> int:
    """What must be reviewed before this response is taken, if anything."""
    arrives = version_arrives(head, index_of(records.versions, int(observation.slot)), observation.version)
    if arrives or changes_step(head, observation) or opens_session(head, observation, time, workspace.rules):
        if head.run.pairs >= FEWEST_PAIRS:
            return RUN_ENDED
        start_run(head)
    return VERSION_ARRIVED if arrives else NOTHING


@kernel
def run(
    batch: Batch, records: Records, arrays: ScaleArrays, results: Results, now: float, is_query: bool
) -> int:
    """Works through a batch from `workspace.row`. A query only reports each subject's current decision.

    Returns DONE, or stops early to be called again: with REVIEW for the rare events that
    `workspace.call` names, or with the number of a list that must grow.
    """
    workspace: KernelWorkspace = arrays.workspace[0]
    shared, fitted = arrays.shared, arrays.fitted[0]
    workspace.call.reason = NOTHING
    workspace.call.subjects = max(arrays.population[0].subjects.sum(), 1)
    while workspace.row < len(batch.observations) and workspace.call.reason == NOTHING:
        row = int(workspace.row)
        look_ahead(batch.observations[row + 1 :], records, shared)
        observation: Observation = batch.observations[row]
        outcome: Outcome = results.outcomes[row]
        slot = workspace.slot = int(observation.slot)
        head: Head = records.heads[slot]
        time = observation.time if observation.time == observation.time else batch.arrivals[row]
        if head.sequence == 0:
            begin(head, fitted.dynamics, workspace.rules, int(fitted.edition))
        outcome.skill_set = observation.skill_set or shared.items[observation.item].skill_set
        outcome.is_repeat = observation.id != 0 and find(index_of(records.ids, slot), observation.id) >= 0
        outcome.expected = math.nan
        is_new = not (is_query or outcome.is_repeat)

        if is_new:
            skills = int(shared.skill_sets[outcome.skill_set].size)
            full = _full_list(
                records, observation, shared.items[observation.item].key, skills, now - workspace.id_retention
            )
            if full != DONE:
                return full
            workspace.call.reason = _review_first(head, observation, time, records, workspace)
            if workspace.call.reason != NOTHING:
                break
            if observation.id != 0:
                seen = append(records.ids, slot, observation.id)
                index_of(records.ids, slot).rows[seen].arrival = int(now)
            head.arrival = int(now)
            if abs(time - batch.arrivals[row]) < DAY < head.time - batch.arrivals[row] - DAY:
                head.time = time  # a clock that was far ahead must not make all that follows late
            apply_response(observation, time, outcome, results.readings, records, arrays)

        practice = practice_of(head, shared)
        outcome.sequence, outcome.aided_streak = head.sequence, head.aided_streak
        estimate(head, practice, workspace.rules, outcome, results.estimates[row])
        level = Gaussian(outcome.theta - practice, outcome.se**2)
        estimate_skills(observation, level, int(outcome.skill_set), records, shared, results.skills[row])

        candidates = batch.candidates[
            workspace.candidate : workspace.candidate + max(observation.candidate_count, 0)
        ]
        is_new_test = is_query and opens_session(head, observation, time, workspace.rules)
        if workspace.selects and (
            is_query or observation.item != ONE_OFF or observation.candidate_count != ANY_ITEM
        ):
            choose(observation, candidates, is_new_test, outcome, records, arrays)
        if is_new:
            keep_standing(head, outcome, int(fitted.bank_version), arrays.population[0])
        elif head.standing.bank_version == fitted.bank_version and not is_new_test:
            asks_anew = is_query and observation.candidate_count != ANY_ITEM
            outcome.chosen_before = 0 if asks_anew else head.standing.next_item
        workspace.row, workspace.candidate = row + 1, workspace.candidate + len(candidates)
    return DONE if workspace.call.reason == NOTHING else REVIEW
