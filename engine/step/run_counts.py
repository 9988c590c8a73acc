"""Keeps count of a subject's runs and versions, and says when one needs a review."""

import math

from ogive.models.compiled import kernel, subkernel
from ogive.models.dynamics.mix import repeats_itself
from ogive.models.dynamics.versions import Version, is_beside, is_live
from ogive.models.filter import OwnItem
from ogive.models.hash_index import HashIndex, find, scramble
from ogive.state.ragged_table import RaggedTable, append, index_of, touch
from ogive.state.subject.head import Head, Result

from .records import Observation

FEWEST_PAIRS = 8
_SAMPLES_APART = 16  # answers to one item that are closer than this are samples, not another pass
_FEWEST_RETURNS = 30
POOL_TURNS = 20  # an eval run, even of several epochs, seldom turns from old items to new ones
_LATEST_VERSIONS = 8
_BENCHMARK_ITEMS = 200  # in one sitting


@subkernel
def names_release(observation: Observation) -> bool:
    return observation.version != 0 or not math.isnan(observation.step)


@subkernel
def is_release(observation: Observation) -> bool:
    """Whether the response is a model's, which learns nothing from being evaluated."""
    return names_release(observation) or observation.is_joint


@subkernel
def may_be_rerun(observation: Observation) -> bool:
    """Among several judges, only the joint solve can say who changed. A sole judge is a mere label."""
    return not observation.is_joint or (observation.has_sole_judge and names_release(observation))


@subkernel
def version_arrives(head: Head, versions: HashIndex, key: int) -> bool:
    """Whether a version is new, or back after a long absence."""
    if key == 0 or key == head.version:
        return False
    row = find(versions, key)
    return row < 0 or not is_live(versions.rows[row], head.sequence)


@subkernel
def predecessor_beside(version: Version, versions: HashIndex, sequence: int) -> int:
    """The row of the version that this one is a canary to, or -1."""
    row = find(versions, version.predecessor) if version.predecessor != 0 else -1
    return row if row >= 0 and is_beside(version, versions.rows[row], sequence) else -1


@subkernel
def withdrawn_canary(versions: HashIndex, count: int, sequence: int) -> int:
    """The row of a canary that raised an alert and has since gone, or -1."""
    for row in range(max(count - _LATEST_VERSIONS, 0), count):
        if versions.rows[row].alerted_change < 0.0 and not is_live(versions.rows[row], sequence):
            return row
    return -1


@kernel
def start_run(head: Head) -> None:
    run = head.run
    run.number += 1
    run.start = head.sequence + 1
    run.start_time = math.nan
    run.longest = max(run.longest, run.items)
    run.items = 0
    run.pairs = 0
    run.returns = 0


@subkernel
def run_is_complete(head: Head) -> bool:
    """It has covered the items of the longest run before it, or gone round its own a second time."""
    run = head.run
    return run.pairs >= max(run.longest, FEWEST_PAIRS) or run.returns >= max(run.items, _FEWEST_RETURNS)


@subkernel
def responses_since(head: Head, own: OwnItem) -> int:
    return (head.sequence - own.last_sequence) & 0xFFFFFFFF


@subkernel
def is_pair(head: Head, own: OwnItem) -> bool:
    """Whether the subject last answered the item in an earlier run."""
    return own.responses > 0 and responses_since(head, own) > head.sequence - head.run.start


@subkernel
def gives_long_runs(head: Head) -> bool:
    return head.run.longest >= _BENCHMARK_ITEMS


@subkernel
def draws_from_pool(head: Head) -> bool:
    return head.run.turns >= POOL_TURNS


@subkernel
def keeps_results(head: Head, observation: Observation, own: OwnItem) -> bool:
    """A learner's repeats are practice. Those of a model, or of one as steady or tireless, are reruns."""
    is_like_a_model = own.responses > 0 and (repeats_itself(head.repeats) or gives_long_runs(head))
    return own.key != 0 and may_be_rerun(observation) and (is_release(observation) or is_like_a_model)


@subkernel
def count_in_run(head: Head, own: OwnItem, is_kept: bool, time: float) -> None:
    run = head.run
    if math.isnan(run.start_time):
        run.start_time = time
    if own.key == 0:
        return
    if own.responses == 0 or is_pair(head, own):
        run.items += 1
        run.pairs += is_kept and own.responses > 0
        run.turns = min(run.turns + run.has_returned, POOL_TURNS)
        run.has_returned = False
    elif is_kept and responses_since(head, own) > _SAMPLES_APART:
        run.returns += 1
        run.has_returned = True


@subkernel
def keep_result(
    results: RaggedTable, slot: int, head: Head, observation: Observation, item: int, skill: int
) -> None:
    item ^= observation.judge  # scores pair up only under one judge; `Scale.item_of_result` undoes this
    key = scramble(scramble(item, head.run.number), observation.version)
    row = find(index_of(results, slot), key)
    if row < 0:
        row = append(results, slot, key)
    touch(results, slot, row)
    result: Result = index_of(results, slot).rows[row]
    result.item = item
    result.skill = skill
    result.run = head.run.number
    result.version = observation.version
    result.step = observation.step
    if math.isnan(observation.points):
        result.errors = min(result.errors + 1, 0xFFFF)
    else:
        result.samples = min(result.samples + 1, 0xFFFF)
        result.score += (observation.points / observation.out_of - result.score) / result.samples
