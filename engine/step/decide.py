"""Turns a subject's record into a decision."""

import math

from ogive.models.adaptive.catalog import Shared
from ogive.models.adaptive.rat import solve
from ogive.models.adaptive.rules import EXHAUSTED, GO_ON, Rules, stop_reason
from ogive.models.adaptive.selection import Search, Taker, select
from ogive.models.compiled import Array, subkernel, wide
from ogive.models.dynamics.mix import blur
from ogive.models.filter import local_loading, skill_ability
from ogive.models.hash_index import find
from ogive.models.likelihood import Gaussian
from ogive.state.ragged_table import index_of
from ogive.state.scale.population import PopulationStats, count_subject
from ogive.state.subject.head import Head
from ogive.state.subjects import SubjectArrays

from .records import ANY_ITEM, Observation, StepOutcome
from .time_update import level_of
from .workspace import KernelWorkspace, ScaleArrays


@subkernel
def _rounded(value: float, scale: float) -> float:
    """Digits past these mean nothing, and would take up half of a decision's bytes."""
    return math.floor(value * scale + 0.5) / scale


@subkernel
def estimate(head: Head, practice: float, rules: Rules, outcome: StepOutcome, estimates: Array) -> None:
    variance = solve(head.window, rules.diversity, estimates, level_of(head).variance)
    total = 0.0
    for number in range(len(estimates)):
        estimates[number] = _rounded(estimates[number] + practice, 1e5)
        total += estimates[number]
    outcome.theta = _rounded(total / len(estimates), 1e7)
    outcome.se = _rounded(math.sqrt(variance + blur(head.repeats, variance)), 1e5)


@subkernel
def estimate_skills(
    observation: Observation,
    level: Gaussian,
    skill_set: int,
    records: SubjectArrays,
    shared: Shared,
    found: Array,
) -> None:
    skills = shared.skill_sets[skill_set]
    own_skills = index_of(records.skills, int(observation.slot))
    local = local_loading(shared.items[observation.item])
    age = records.heads[observation.slot].age
    for k in range(skills.size):
        own = find(own_skills, shared.skill_keys[skills.rows[k]])
        ability = level
        if own >= 0:
            skill = shared.skill_terms[skills.rows[k]]
            ability = skill_ability(level, shared.scale_terms[0], skill, own_skills.rows[own], age, local)
        found[k, 0] = _rounded(ability.mean, 1e5)
        found[k, 1] = _rounded(math.sqrt(ability.variance), 1e5)


@subkernel
def choose(
    observation: Observation,
    candidates: Array,
    is_new_test: bool,
    outcome: StepOutcome,
    records: SubjectArrays,
    arrays: ScaleArrays,
) -> None:
    workspace: KernelWorkspace = arrays.workspace[0]
    slot = int(observation.slot)
    head: Head = records.heads[slot]
    length = 0 if is_new_test else head.session_length
    session = head.sessions + 1 if is_new_test else head.sessions
    outcome.reason = stop_reason(workspace.rules, int(length), outcome.theta, outcome.se)
    if outcome.reason != GO_ON:
        return
    items = index_of(records.items, slot)
    skills = index_of(records.skills, slot)
    taker = Taker(
        key=head.key,
        theta=outcome.theta,
        sequence=head.sequence,
        session=int(session),
        length=int(length),
        items=items,
        skills=skills,
        closed=records.closed[slot],
    )
    tests = wide(arrays.population[0].tests)
    search = Search(
        workspace.rules, arrays.fitted[0].noise, tests, arrays.shared, arrays.catalog, workspace.shortlist
    )
    outcome.next_item = select(taker, search, candidates, observation.candidate_count != ANY_ITEM)
    if outcome.next_item == 0:
        outcome.reason = EXHAUSTED


@subkernel
def keep_standing(head: Head, outcome: StepOutcome, bank_version: int, population: PopulationStats) -> None:
    standing = head.standing
    if head.sequence > 1:
        count_subject(population, standing.theta, -1)
    standing.theta = outcome.theta
    standing.next_item = outcome.next_item
    standing.bank_version = bank_version
    count_subject(population, standing.theta, 1)
