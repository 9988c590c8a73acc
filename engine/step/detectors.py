"""Feeds a subject's watches, and says when one needs a review."""

import math
from typing import Annotated, NamedTuple

from ogive.models.compiled import F64, I32, Array, Record, subkernel, wide
from ogive.models.dynamics.detector import (
    CALM,
    REGRESSED,
    SETTLED,
    SHIFTS,
    ChangeDetector,
    find_ratios,
    observe,
)
from ogive.models.dynamics.versions import Version, difference, log_odds_of
from ogive.models.filter import Belief, Terms
from ogive.models.hash_index import find
from ogive.models.likelihood import Gaussian, Tilt, Trial, logistic, updated
from ogive.state.ragged_table import RaggedTable, append, index_of, touch
from ogive.state.subject.head import ERRORS, WHOLE, Head

NOTHING, CHANGED, RECOVERED, CONFIRMED, RUN_ENDED, VERSION_ARRIVED, CANARY_DIFFERS, CANARY_ENDED = range(8)
CONTAMINATED, DECONTAMINATED = range(8, 10)

FIRST_RESPONSES = 24  # before these a baseline is too vague to depart from, and no watch is kept
RECOVERED_SHARE = 0.65
# Shares of the false-alarm rate. The subject as a whole has all that is left.
SKILLS_SHARE, ERRORS_SHARE = 0.25, 0.1
_LOG_ONSETS = 8.0  # the number of moments at which a regression could have begun
_ERROR_MEMORY = 1e5  # responses; with more, one would be lost in the rounding of the rate


class ReviewRequest(Record):
    """Why the kernel stopped for a review, and what it needs at hand."""

    reason: I32
    row: I32  # of the watch or the version
    ratios: Annotated[Array, F64, SHIFTS]
    subjects: F64  # on the scale


class DetectorContext(NamedTuple):
    head: Head
    detectors: RaggedTable
    slot: int
    false_alarm_rate: float
    review: ReviewRequest


@subkernel
def request_review(review: ReviewRequest, reason: int, row: int) -> None:
    if review.reason == NOTHING:
        review.reason, review.row = reason, row


@subkernel
def _follow_episode(detection: DetectorContext, detector: ChangeDetector, row: int, baseline: Belief) -> None:
    """An open regression ends when the baseline is back, and pages once it stands out on its scale."""
    episode = detector.episode
    if episode.state == CALM or episode.score_before == episode.score_before:
        return
    depth = episode.before.mean - baseline.mean
    if depth + 2.0 * math.sqrt(baseline.variance) < (1.0 - RECOVERED_SHARE) * abs(episode.change):
        request_review(detection.review, RECOVERED, row)
    elif episode.state == REGRESSED and depth > 0.0:
        needed = math.log(detection.review.subjects / detection.false_alarm_rate) + _LOG_ONSETS
        if depth * depth > 2.0 * needed * (baseline.variance + episode.before.variance):
            request_review(detection.review, CONFIRMED, row)


@subkernel
def _update_detector(detection: DetectorContext, key: int, share: float, baseline: Belief) -> None:
    row = find(index_of(detection.detectors, detection.slot), key)
    if row < 0:
        row = append(detection.detectors, detection.slot, key)
    touch(detection.detectors, detection.slot, row)
    detector: ChangeDetector = index_of(detection.detectors, detection.slot).rows[row]
    if (
        observe(detector, detection.review.ratios, detection.head.sequence)
        * share
        * detection.false_alarm_rate
        >= 1.0
    ):
        request_review(detection.review, CHANGED, row)
    _follow_episode(detection, detector, row, baseline)


@subkernel
def _move(belief: Belief, weight: float, by: Tilt) -> None:
    share = Tilt(0.0, weight * by.gradient, weight * weight * by.curvature)
    belief.mean, belief.variance = updated(Gaussian(wide(belief.mean), wide(belief.variance)), share)


@subkernel
def baseline_of(head: Head, terms: Terms) -> Gaussian:
    mean, variance, skills = wide(head.baseline.mean), wide(head.baseline.variance), len(terms.own_skill_rows)
    for row in terms.own_skill_rows:
        mean += terms.own_skills[row].baseline.mean / skills
        variance += terms.own_skills[row].baseline.variance / skills**2
    return Gaussian(mean, variance)


@subkernel
def learn_baseline(head: Head, terms: Terms, by: Tilt) -> None:
    _move(head.baseline, 1.0, by)
    for row in terms.own_skill_rows:
        _move(terms.own_skills[row].baseline, 1.0 / len(terms.own_skill_rows), by)


@subkernel
def monitor_ability(
    detection: DetectorContext, terms: Terms, trial: Trial, baseline: Gaussian, weight: float, skills: int
) -> None:
    """`skills` is the number that the subject has, among which their share of false alarms is split."""
    head = detection.head
    if head.sequence - head.errors <= FIRST_RESPONSES:
        return
    find_ratios(detection.review.ratios, trial, baseline, weight, False)
    _update_detector(
        detection, WHOLE, 1.0 - ERRORS_SHARE * (head.errors > 0) - SKILLS_SHARE * (skills > 1), head.baseline
    )
    for row in terms.own_skill_rows:
        own = terms.own_skills[row]
        if skills > 1 and own.responses > FIRST_RESPONSES:
            _update_detector(detection, own.key, SKILLS_SHARE / skills, own.baseline)


@subkernel
def _set_rate(belief: Belief, rate: float, responses: float) -> None:
    rate = min(max(rate, 0.5 / _ERROR_MEMORY), 1.0 - 0.5 / _ERROR_MEMORY)
    belief.mean, belief.variance = math.log((1.0 - rate) / rate), 1.0 / (responses * rate * (1.0 - rate))


@subkernel
def monitor_errors(detection: DetectorContext, is_error: bool) -> None:
    """The same watch, over the log odds that a response is no error. It starts with the first error."""
    head, belief = detection.head, detection.head.error_baseline
    if head.errors == 0:
        return
    if belief.variance == 0.0:
        _set_rate(belief, 0.5 / head.sequence, wide(head.sequence))
    if head.sequence > FIRST_RESPONSES:
        trial = Trial(1.0, 0.0, 0.0, 0.0, 0.0, 0.0 if is_error else 1.0, 1.0 if is_error else 0.0)
        find_ratios(detection.review.ratios, trial, Gaussian(wide(belief.mean), 0.0), 1.0, False)
        _update_detector(detection, ERRORS, ERRORS_SHARE, belief)
    # The beta update. Moment matching would let each rare error move the rate by a factor e.
    rate = logistic(-wide(belief.mean))
    responses = min(1.0 / (belief.variance * rate * (1.0 - rate)), _ERROR_MEMORY)
    _set_rate(belief, (responses * rate + is_error) / (responses + 1.0), responses + 1.0)


@subkernel
def monitor_canary(detection: DetectorContext, version: Version, row: int, predecessor: Version) -> None:
    needed = (detection.review.subjects if version.state == REGRESSED else 1.0) / detection.false_alarm_rate
    if version.state != SETTLED and log_odds_of(difference(version, predecessor)) >= math.log(needed):
        request_review(detection.review, CANARY_DIFFERS, row)
