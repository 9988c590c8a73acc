"""The loop over a batch: for each response, measure, watch for a change, and decide."""

import math
from typing import Annotated, NamedTuple

from ...models.adaptive.catalog import Catalog, Shared
from ...models.adaptive.rat import solve
from ...models.adaptive.rules import EXHAUSTED, GO_ON, Rules, stop_reason
from ...models.adaptive.selection import Search, Shortlist, Taker, select
from ...models.bank import MAX_SKILLS
from ...models.compiled import F64, I32, Array, Flag, Record, kernel, subkernel, wide
from ...models.dynamics.detector import watch
from ...models.dynamics.sites import Site
from ...models.filter import OwnItem, Terms, local_loading, skill_ability
from ...models.keyed import find
from ...models.likelihood import Gaussian
from ...state.census import Census, count_subject
from ...state.head import Head
from ...state.scale import ONE_OFF, Fitted
from ...state.shelf import keyed, move, reserve, rows_wanted, touch_from
from ...state.subjects import IDS, ITEMS, SITES, SKILLS, Records
from .alarms import has_recovered, sound
from .columns import ANY_ITEM, Alarm, Batch, Observation, Outcome
from .ids import make_room_for_id, remember, was_seen
from .measure import (
    count_response,
    extend_window,
    has_item_offset,
    leave_site,
    own_item_of,
    own_skill_row,
    score_type_of,
    update_terms,
)
from .passage import advance, begin, level_of, opens_session

DONE = -1
_UNKNOWN_ITEM_VARIANCE = 0.9


class Desk(Record):
    """A run's settings, its place in the batch, and the scratch records that a kernel cannot allocate."""

    rules: Rules
    id_retention: F64
    selects: Flag

    row: I32
    candidate: I32
    alarms: I32

    shortlist: Shortlist
    one_off: OwnItem
    site: Site
    own_skill_rows: Annotated[Array, I32, MAX_SKILLS]


class Setting(NamedTuple):
    """A scale as the kernel sees it. `desk`, `fitted` and `census` hold one record each."""

    desk: Array
    fitted: Array
    census: Array
    shared: Shared
    catalog: Catalog


class Results(NamedTuple):
    outcomes: Array
    estimates: Array  # (responses, RAT estimates)
    skills: Array  # (responses, MAX_SKILLS, theta and se)
    alarms: Array


@subkernel
def _full_list(records: Records, observation: Observation, skills: int, expiry: float) -> int:
    """Makes room for all that a response may add. Returns the list that must grow first, or DONE."""
    slot = int(observation.slot)
    if observation.item != ONE_OFF and not reserve(records.items, slot, 1):
        return ITEMS
    if not reserve(records.skills, slot, skills):
        return SKILLS
    if observation.id != 0 and not make_room_for_id(records.ids, slot, expiry):
        return IDS
    wanted = rows_wanted(records.sites, slot, 1)
    return DONE if wanted == 0 or move(records.sites, slot, wanted) else SITES


@subkernel
def _take(
    observation: Observation, time: float, outcome: Outcome, alarm: Alarm, records: Records, setting: Setting
) -> bool:
    """Takes a new response into its subject's record. Returns whether it filled in `alarm`."""
    desk: Desk = setting.desk[0]
    fitted: Fitted = setting.fitted[0]
    slot, shared, rules, dynamics = int(observation.slot), setting.shared, desk.rules, fitted.dynamics
    head: Head = records.heads[slot]
    item, axis, sessions = shared.items[observation.item], head.axis, head.sessions

    passage = advance(
        head,
        observation,
        time,
        keyed(records.sites, slot).rows[: records.sites.spans[slot].size],
        dynamics,
        rules,
    )
    if head.axis != axis:
        touch_from(records.sites, slot, 0)
    setting.census[0].tests += head.sessions - sessions
    head.sequence += 1
    own_item = own_item_of(records.items, slot, item.key, desk.one_off, dynamics)
    own_item.last_sequence = head.sequence & 0xFFFF
    if observation.points != observation.points:
        head.errors += 1
        return False

    skills = shared.skill_sets[outcome.skill_set]
    for k in range(skills.size):
        desk.own_skill_rows[k] = own_skill_row(
            records.skills, slot, shared.skill_keys[skills.rows[k]], head, dynamics
        )
    score_type = score_type_of(observation, shared, rules)
    terms = Terms(
        head.terms,
        shared.scale_terms[0],
        item,
        shared.item_terms[observation.item],
        own_item,
        has_item_offset(own_item, item.supplied, score_type),
        shared.skill_terms,
        skills.rows[: skills.size],
        keyed(records.skills, slot).rows,
        desk.own_skill_rows[: skills.size],
    )
    is_unknown = item.key == 0 or terms.item_terms.easiness.variance > _UNKNOWN_ITEM_VARIANCE
    measured = update_terms(head, terms, observation, score_type, fitted.noise)
    outcome.expected = measured.expected
    count_response(head, terms, observation)
    extend_window(head, measured, passage, rules)
    desk.site.position, desk.site.practice = passage.position, _practice(head, shared)
    leave_site(head, records.sites, slot, desk.site, measured, dynamics)

    if passage.is_late:
        return False
    earlier = wide(head.sequence - head.errors - 1)
    wander, rate = passage.ordinary_wander, rules.false_alarm_rate
    suspicion = watch(head.detector, measured.trial, wander, earlier, time, is_unknown, rate)
    if suspicion >= 0:
        return sound(head, suspicion, alarm, records.sites, slot, rules)
    return has_recovered(head, alarm)


@subkernel
def _practice(head: Head, shared: Shared) -> float:
    return wide(shared.scale_terms[0].skill_gain.mean * head.practice)


@subkernel
def _rounded(value: float, scale: float) -> float:
    """Digits past these mean nothing, and would take up half of a decision's bytes."""
    return math.floor(value * scale + 0.5) / scale


@subkernel
def _estimate(head: Head, practice: float, rules: Rules, outcome: Outcome, estimates: Array) -> None:
    variance = solve(head.window, rules.diversity, estimates, level_of(head).variance)
    total = 0.0
    for number in range(len(estimates)):
        estimates[number] = _rounded(estimates[number] + practice, 1e5)
        total += estimates[number]
    outcome.theta = _rounded(total / len(estimates), 1e7)
    outcome.se = _rounded(math.sqrt(variance), 1e5)


@subkernel
def _estimate_skills(
    observation: Observation, level: Gaussian, skill_set: int, records: Records, shared: Shared, found: Array
) -> None:
    skills, own_skills = shared.skill_sets[skill_set], keyed(records.skills, int(observation.slot))
    local = local_loading(shared.items[observation.item])
    for k in range(skills.size):
        own, ability = find(own_skills, shared.skill_keys[skills.rows[k]]), level
        if own >= 0:
            skill = shared.skill_terms[skills.rows[k]]
            ability = skill_ability(level, shared.scale_terms[0], skill, own_skills.rows[own], local)
        found[k, 0], found[k, 1] = _rounded(ability.mean, 1e5), _rounded(math.sqrt(ability.variance), 1e5)


@subkernel
def _choose(
    observation: Observation,
    candidates: Array,
    is_new_test: bool,
    outcome: Outcome,
    records: Records,
    setting: Setting,
) -> None:
    desk: Desk = setting.desk[0]
    slot = int(observation.slot)
    head: Head = records.heads[slot]
    length, session = (0, head.sessions + 1) if is_new_test else (head.session_length, head.sessions)
    outcome.reason = stop_reason(desk.rules, int(length), outcome.theta, outcome.se)
    if outcome.reason != GO_ON:
        return
    items, skills = keyed(records.items, slot), keyed(records.skills, slot)
    taker = Taker(
        head.key, outcome.theta, head.sequence, int(session), int(length), items, skills, records.closed[slot]
    )
    tests = wide(setting.census[0].tests)
    search = Search(
        desk.rules, setting.fitted[0].noise, tests, setting.shared, setting.catalog, desk.shortlist
    )
    outcome.next_item = select(taker, search, candidates, observation.candidate_count != ANY_ITEM)
    if outcome.next_item == 0:
        outcome.reason = EXHAUSTED


@subkernel
def _keep_standing(head: Head, outcome: Outcome, bank_version: int, census: Census) -> None:
    standing = head.standing
    if head.sequence > 1:
        count_subject(census, standing.theta, -1)
    standing.theta, standing.next_item, standing.bank_version = outcome.theta, outcome.next_item, bank_version
    count_subject(census, standing.theta, 1)


@kernel
def run(
    batch: Batch, records: Records, setting: Setting, results: Results, now: float, is_query: bool
) -> int:
    """Works through a batch from `desk.row`. Returns DONE, or the number of a list that must grow first.

    A query only reports each subject's current decision.
    """
    desk: Desk = setting.desk[0]
    shared, fitted = setting.shared, setting.fitted[0]
    while desk.row < len(batch.observations):
        row = int(desk.row)
        observation: Observation = batch.observations[row]
        outcome: Outcome = results.outcomes[row]
        slot = int(observation.slot)
        head: Head = records.heads[slot]
        time = observation.time if observation.time == observation.time else batch.arrivals[row]
        if head.sequence == 0:
            begin(head, fitted.dynamics, desk.rules)
        outcome.skill_set = observation.skill_set or shared.items[observation.item].skill_set
        outcome.is_repeat, outcome.expected = was_seen(records.ids, slot, observation.id), math.nan
        is_new = not (is_query or outcome.is_repeat)

        if is_new:
            skills = int(shared.skill_sets[outcome.skill_set].size)
            full = _full_list(records, observation, skills, now - desk.id_retention)
            if full != DONE:
                return full
            remember(records.ids, slot, observation.id, now)
            if _take(observation, time, outcome, results.alarms[desk.alarms], records, setting):
                results.alarms[desk.alarms].row = row
                desk.alarms += 1

        practice = _practice(head, shared)
        outcome.sequence = head.sequence
        _estimate(head, practice, desk.rules, outcome, results.estimates[row])
        level = Gaussian(outcome.theta - practice, outcome.se**2)
        _estimate_skills(observation, level, int(outcome.skill_set), records, shared, results.skills[row])

        candidates = batch.candidates[desk.candidate : desk.candidate + max(observation.candidate_count, 0)]
        is_new_test = is_query and opens_session(head, observation, time, desk.rules)
        if desk.selects and (
            is_query or observation.item != ONE_OFF or observation.candidate_count != ANY_ITEM
        ):
            _choose(observation, candidates, is_new_test, outcome, records, setting)
        if is_new:
            _keep_standing(head, outcome, int(fitted.bank_version), setting.census[0])
        elif head.standing.bank_version == fitted.bank_version and not is_new_test:
            asks_anew = is_query and observation.candidate_count != ANY_ITEM
            outcome.chosen_before = 0 if asks_anew else head.standing.next_item
        desk.row, desk.candidate = row + 1, desk.candidate + len(candidates)
    return DONE
