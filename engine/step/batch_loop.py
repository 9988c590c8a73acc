"""The loop over a batch: for each response, measure, monitor for a change, and decide."""

import math

from ogive.models.compiled import kernel, subkernel
from ogive.models.dynamics.prior import DAY
from ogive.models.hash_index import find
from ogive.models.items import ONE_OFF
from ogive.models.likelihood import Gaussian
from ogive.state.ragged_table import (
    index_of,
    move,
    reserve,
    reserve_within,
    rows_wanted,
)
from ogive.state.subject.head import Head
from ogive.state.subject.packing import DETECTORS, ITEMS, OUTPUTS, RESULTS, SITES, SKILLS, VERSIONS
from ogive.state.subjects import SubjectArrays

from .decide import choose, estimate, estimate_skills, keep_standing
from .detectors import FIRST_RESPONSES, NOTHING, RUN_ENDED, VERSION_ARRIVED
from .records import ANY_ITEM, Observation, ObservationBatch, StepOutcome
from .response_update import apply_response, practice_of
from .run_counts import FEWEST_PAIRS, is_release, may_be_rerun, start_run, version_arrives
from .time_update import begin, changes_step, opens_session
from .workspace import BatchResults, KernelWorkspace, ScaleArrays

# What `run` returns, besides the number of a list that must grow.
DONE = -1
REVIEW = -2

# A subject's list that reaches its limit forgets its older half.
MAX_OWN_ITEMS = 1 << 18
MAX_RESULTS = 1 << 19
MAX_VERSIONS = 1 << 10
MAX_OUTPUTS = 1 << 17


@subkernel
def _full_list(records: SubjectArrays, observation: Observation, item: int, skills: int) -> int:
    """Makes room for all that a response may add. Returns the list that must grow first, or DONE."""
    slot = int(observation.slot)
    head: Head = records.heads[slot]
    if item != 0 and not reserve_within(records.items, slot, MAX_OWN_ITEMS):
        return ITEMS
    if not reserve(records.skills, slot, skills):
        return SKILLS
    if head.sequence >= FIRST_RESPONSES and not reserve(records.detectors, slot, skills + 2):
        return DETECTORS
    switches_version = observation.version not in (0, head.version)
    if switches_version and not reserve_within(records.versions, slot, MAX_VERSIONS):
        return VERSIONS
    may_repeat = may_be_rerun(observation) and (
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
    head: Head, observation: Observation, time: float, records: SubjectArrays, workspace: KernelWorkspace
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
    batch: ObservationBatch,
    records: SubjectArrays,
    arrays: ScaleArrays,
    results: BatchResults,
    now: float,
    is_query: bool,
) -> int:
    """Works through a batch from `workspace.row`. A query only reports each subject's current decision.

    Returns DONE, or stops early to be called again: with REVIEW for the rare events that
    `workspace.review` names, or with the number of a list that must grow.
    """
    workspace: KernelWorkspace = arrays.workspace[0]
    shared = arrays.shared
    fitted = arrays.fitted[0]
    workspace.review.reason = NOTHING
    workspace.review.subjects = max(arrays.population[0].subjects.sum(), 1)
    while workspace.row < len(batch.observations) and workspace.review.reason == NOTHING:
        row = int(workspace.row)
        observation: Observation = batch.observations[row]
        outcome: StepOutcome = results.outcomes[row]
        slot = workspace.slot = int(observation.slot)
        head: Head = records.heads[slot]
        time = batch.arrivals[row] if math.isnan(observation.time) else observation.time
        if head.sequence == 0:
            begin(head, fitted.dynamics, workspace.rules, int(fitted.edition))
        outcome.skill_set = observation.skill_set or shared.items[observation.item].skill_set
        outcome.expected = math.nan
        is_new = not (is_query or observation.is_repeat)

        if is_new:
            skills = int(shared.skill_sets[outcome.skill_set].size)
            item_key = shared.items[observation.item].key
            full = _full_list(records, observation, item_key, skills)
            if full != DONE:
                return full
            workspace.review.reason = _review_first(head, observation, time, records, workspace)
            if workspace.review.reason != NOTHING:
                break
            head.arrival = int(now)
            if abs(time - batch.arrivals[row]) < DAY < head.time - batch.arrivals[row] - DAY:
                head.time = time  # a clock that was far ahead must not make all that follows late
            apply_response(observation, time, outcome, results.readings, records, arrays)

        practice = practice_of(head, shared)
        outcome.sequence = head.sequence
        outcome.aided_streak = head.aided_streak
        estimate(head, practice, workspace.rules, outcome, results.estimates[row])
        level = Gaussian(outcome.theta - practice, outcome.se**2)
        estimate_skills(observation, level, int(outcome.skill_set), records, shared, results.skills[row])

        candidates_end = workspace.candidate + max(observation.candidate_count, 0)
        candidates = batch.candidates[workspace.candidate : candidates_end]
        is_new_test = is_query and opens_session(head, observation, time, workspace.rules)
        has_candidates = observation.candidate_count != ANY_ITEM
        if workspace.selects and (is_query or observation.item != ONE_OFF or has_candidates):
            choose(observation, candidates, is_new_test, outcome, records, arrays)
        if is_new:
            keep_standing(head, outcome, int(fitted.bank_version), arrays.population[0])
        elif head.standing.bank_version == fitted.bank_version and not is_new_test:
            asks_anew = is_query and has_candidates
            outcome.chosen_before = 0 if asks_anew else head.standing.next_item
        workspace.row = row + 1
        workspace.candidate += len(candidates)
    return DONE if workspace.review.reason == NOTHING else REVIEW
