"""Follows each subject's departure from the population's mean, and predicts every response from the past.

    ability = known part + level + session effect + offsets in the item's skills and for the item itself
    after a break of length d:  level += rate d + N(0, process_variance d), and a new session effect is drawn
    after any response:         level += N(0, jitter)
    after feedback:             velocity = momentum velocity + step s;  level += velocity

s is the slope of the response's log likelihood at the subject's true ability. The step is constant, or falls
as 1 / (1 / step + the information so far) under the Bayesian rule. Beliefs are matched by their moments:
level, rate, session effect and velocity jointly, and each offset alone.

The filter is linear in the known part, so it can carry derivatives along. Each mean is a vector of lanes:
lane 0 is the mean itself, and lane 1 + c is its derivative in the coefficient of column c.
"""

from typing import NamedTuple

import numpy as np

from ogive.models.compiled import Array, kernel, subkernel
from ogive.models.likelihood import TINY, Gaussian, attenuation, logistic, success_given, success_slope

from .log import PracticeLog

LEVEL, RATE, SESSION, VELOCITY = range(4)
TERMS = 4


class LearningDynamics(NamedTuple):
    """All but the last three are variances."""

    start: float = 0.0  # of the first level, between subjects
    rate: float = 0.0  # of the drift in a unit of time, between subjects
    process_variance: float = 0.0  # that the level gains in a unit of time between sessions
    session_variance: float = 0.0  # of a good or bad day, which a whole session shares
    jitter: float = 0.0  # that the level gains with each response
    skill: float = 0.0  # of a subject's offset in one skill
    skill_jitter: float = 0.0  # that this offset gains with each response in the skill
    item: float = 0.0  # of a subject's offset on one item
    step: float = 0.0  # the learning rule's step size
    momentum: float = 0.0  # the share of a step that carries over to the next
    slowing: float = 0.0  # 1 under the Bayesian rule


class PracticeRows(NamedTuple):
    """A log as the kernel takes it. A slot holds a subject's offset for one skill or item."""

    start: Array  # (subjects + 1,)
    score: Array
    a: Array
    guess: Array
    slip: Array
    teaches: Array
    opens: Array
    gap: Array
    link_start: Array  # (rows + 1,) each row's links to slots
    link_slot: Array
    link_share: Array
    slot_start: Array  # (subjects + 1,)
    slot_is_skill: Array  # skills are in the order of `PracticeLog.by_skill`

    @classmethod
    def of(cls, log: PracticeLog) -> "PracticeRows":
        tags = np.arange(len(log.tag_row) if log.skills > 1 else 0)
        repeatable = np.arange(len(log) if log.has_repeats else 0)
        row = np.concatenate([log.tag_row[tags], repeatable])
        targets = log.skills + len(log.bank)
        target = np.concatenate([log.tag_skill[tags], log.skills + log.item[repeatable]])
        slots, slot = np.unique(log.subject[row].astype(np.int64) * targets + target, return_inverse=True)
        share = np.append(log.tag_share[tags], np.ones(len(repeatable)))
        order = np.argsort(row, kind="stable")
        return cls(
            log.start,
            np.array(log.score, np.float64),
            np.nan_to_num(log.bank.a, nan=1.0)[log.item],
            np.nan_to_num(log.bank.guess)[log.item],
            np.nan_to_num(log.bank.slip)[log.item],
            log.teaches,
            np.array(log.opens, bool),
            np.array(log.gap, np.float64),
            np.searchsorted(row[order], np.arange(len(log) + 1)),
            slot[order],
            share[order],
            np.searchsorted(slots // targets, np.arange(len(log.start))),
            slots % targets < log.skills,
        )


class KnownPart(NamedTuple):
    """The part of each row's ability, less its item's difficulty, that the filter does not follow."""

    mean: Array
    variance: Array


class FilterResult(NamedTuple):
    """What the filter found. The first four have an entry for each row."""

    logit: Array  # as predicted
    scale: Array  # its derivative in the mean ability
    residual: Array  # the derivative of the log likelihood in the logit
    weight: Array  # the Fisher information about the logit
    slopes: Array  # (rows, columns) the logit's derivatives
    terms: Array  # (subjects, TERMS, 2) the last mean and variance
    slots: Array  # (slots, 2) likewise


class _Belief(NamedTuple):
    mean: Array  # (TERMS, lanes)
    covariance: Array  # (TERMS, TERMS)
    offset: Array  # (a subject's slots, lanes)
    offset_variance: Array
    signal: Array  # (lanes,) the predicted ability, and then what the response says of it
    with_ability: Array  # (TERMS,) each term's covariance with the ability


def run_filter(
    rows: PracticeRows,
    dynamics: LearningDynamics,
    known: KnownPart,
    columns: Array | None = None,
    subjects: range | None = None,
) -> FilterResult:
    """Filters all subjects, or a range of them. Then `columns` and the result hold their rows only."""
    subjects = subjects or range(len(rows.start) - 1)
    count = rows.start[subjects.stop] - rows.start[subjects.start]
    columns = np.empty((count, 0), np.float32) if columns is None else columns
    slots = np.diff(rows.slot_start[subjects.start : subjects.stop + 1])
    lanes = 1 + columns.shape[1]
    shapes = (TERMS, lanes), (TERMS, TERMS), (slots.max(), lanes), slots.max(), lanes, TERMS
    logit, scale, residual, weight = np.empty((4, count))
    last_terms = np.empty((len(subjects), TERMS, 2))
    last_slots = np.empty((slots.sum(), 2))
    found = FilterResult(logit, scale, residual, weight, np.empty_like(columns), last_terms, last_slots)
    belief = _Belief(*map(np.empty, shapes))
    _filter_subjects(
        rows, LearningDynamics(*map(float, dynamics)), known, columns, subjects.start, belief, found
    )
    return found


@subkernel
def _begin(belief: _Belief, dynamics: LearningDynamics, is_skill: Array) -> None:
    belief.mean[:] = 0.0
    belief.covariance[:] = 0.0
    belief.covariance[LEVEL, LEVEL] = dynamics.start
    belief.covariance[RATE, RATE] = dynamics.rate
    belief.offset[: len(is_skill)] = 0.0
    for slot in range(len(is_skill)):
        belief.offset_variance[slot] = dynamics.skill if is_skill[slot] else dynamics.item


@subkernel
def _combine(belief: _Belief, term: int, kept: float, other: int, added: float) -> None:
    """term = kept term + added other"""
    mean = belief.mean
    covariance = belief.covariance
    for lane in range(mean.shape[1]):
        mean[term, lane] = kept * mean[term, lane] + added * mean[other, lane]
    for each in range(TERMS):
        covariance[term, each] = kept * covariance[term, each] + added * covariance[other, each]
    for each in range(TERMS):
        covariance[each, term] = kept * covariance[each, term] + added * covariance[each, other]
    belief.with_ability[term] = kept * belief.with_ability[term] + added * belief.with_ability[other]


@subkernel
def _open_session(belief: _Belief, dynamics: LearningDynamics, gap: float) -> None:
    _combine(belief, LEVEL, 1.0, RATE, gap)
    for term in SESSION, VELOCITY:
        _combine(belief, term, 0.0, term, 0.0)
    belief.covariance[LEVEL, LEVEL] += dynamics.process_variance * gap
    belief.covariance[SESSION, SESSION] = dynamics.session_variance


@subkernel
def _predict(belief: _Belief, rows: PracticeRows, row: int, first_slot: int) -> Gaussian:
    """Adds what the filter follows to `signal`."""
    signal = belief.signal
    with_ability = belief.with_ability
    for lane in range(len(signal)):
        signal[lane] += belief.mean[LEVEL, lane] + belief.mean[SESSION, lane]
    for term in range(TERMS):
        with_ability[term] = belief.covariance[LEVEL, term] + belief.covariance[SESSION, term]
    variance = with_ability[LEVEL] + with_ability[SESSION]
    for link in range(rows.link_start[row], rows.link_start[row + 1]):
        slot = rows.link_slot[link] - first_slot
        share = rows.link_share[link]
        variance += share * share * belief.offset_variance[slot]
        for lane in range(len(signal)):
            signal[lane] += share * belief.offset[slot, lane]
    return Gaussian(signal[0], variance)


@subkernel
def _score(rows: PracticeRows, row: int, logit: float) -> tuple[float, float]:
    """The slope of the log likelihood in the logit, and the Fisher information."""
    known = logistic(min(max(logit, -20.0), 20.0))
    right = success_given(known, rows.guess[row], rows.slip[row])
    rise = success_slope(known, rows.guess[row], rows.slip[row])
    ratio = rise / (right * (1.0 - right) + TINY)
    return ratio * (rows.score[row] - right), ratio * rise


@subkernel
def _update_offsets(
    belief: _Belief, rows: PracticeRows, row: int, first_slot: int, curvature: float, jitter: float
) -> None:
    for link in range(rows.link_start[row], rows.link_start[row + 1]):
        slot = rows.link_slot[link] - first_slot
        with_ability = rows.link_share[link] * belief.offset_variance[slot]
        for lane in range(len(belief.signal)):
            belief.offset[slot, lane] += with_ability * belief.signal[lane]
        belief.offset_variance[slot] += (
            jitter * rows.slot_is_skill[first_slot + slot] - curvature * with_ability**2
        )


@subkernel
def _update_terms(belief: _Belief, curvature: float, step: float, information: float) -> None:
    """Conditions on the response and takes the rule's step, at once.

    Let g and -h be the derivatives of the response's log evidence. Given the response, s has the mean g, the
    covariance -h reach with the terms, and the variance `information` - h. With d the step in level and
    velocity and k = reach + d, the mean gains k g and the covariance gains `information` d d' - h k k'.
    """
    with_ability = belief.with_ability
    covariance = belief.covariance
    for term in LEVEL, VELOCITY:
        with_ability[term] += step
        for other in LEVEL, VELOCITY:
            covariance[term, other] += information * step * step
    for term in range(TERMS):
        for lane in range(len(belief.signal)):
            belief.mean[term, lane] += with_ability[term] * belief.signal[lane]
        for other in range(TERMS):
            covariance[term, other] -= curvature * with_ability[term] * with_ability[other]


@kernel
def _filter_subjects(
    rows: PracticeRows,
    dynamics: LearningDynamics,
    known: KnownPart,
    columns: Array,
    first: int,
    belief: _Belief,
    found: FilterResult,
) -> None:
    signal = belief.signal
    for subject in range(first, first + len(found.terms)):
        first_slot = rows.slot_start[subject]
        end_slot = rows.slot_start[subject + 1]
        _begin(belief, dynamics, rows.slot_is_skill[first_slot:end_slot])
        learned = 0.0
        for row in range(rows.start[subject], rows.start[subject + 1]):
            at = row - rows.start[first]
            if rows.opens[row]:
                _open_session(belief, dynamics, rows.gap[row])
            signal[0] = known.mean[row]
            for column in range(columns.shape[1]):
                signal[1 + column] = columns[at, column]
            mean, variance = _predict(belief, rows, row, first_slot)
            variance += known.variance[row]

            scale = rows.a[row] * attenuation(rows.a[row] ** 2 * variance)
            residual, weight = _score(rows, row, scale * mean)
            found.logit[at] = scale * mean
            found.scale[at] = scale
            found.residual[at] = residual
            found.weight[at] = weight
            curvature = scale * scale * weight
            signal[0] = scale * residual
            for column in range(columns.shape[1]):
                found.slopes[at, column] = scale * signal[1 + column]
                signal[1 + column] *= -curvature

            _update_offsets(belief, rows, row, first_slot, curvature, dynamics.skill_jitter)
            step = information = 0.0
            if rows.teaches[row] and dynamics.step > 0.0:
                information = curvature / (1.0 - variance * curvature)
                learned += information
                step = dynamics.step / (1.0 + dynamics.slowing * dynamics.step * learned)
                if dynamics.momentum > 0.0:
                    _combine(belief, VELOCITY, dynamics.momentum, VELOCITY, 0.0)
                    _combine(belief, LEVEL, 1.0, VELOCITY, 1.0)
            _update_terms(belief, curvature, step, information)
            belief.covariance[LEVEL, LEVEL] += dynamics.jitter
        _record(
            belief,
            found.terms[subject - first],
            found.slots[first_slot - rows.slot_start[first] :],
            end_slot - first_slot,
        )


@subkernel
def _record(belief: _Belief, terms: Array, slots: Array, count: int) -> None:
    for term in range(TERMS):
        terms[term, 0] = belief.mean[term, 0]
        terms[term, 1] = belief.covariance[term, term]
    for slot in range(count):
        slots[slot, 0] = belief.offset[slot, 0]
        slots[slot, 1] = belief.offset_variance[slot]
