"""Feeds a subject's change detectors, and says when one needs a review."""

import math
from typing import Annotated, NamedTuple

from ogive.models.compiled import F64, I32, Array, Record, subkernel, wide
from ogive.models.dynamics.baseline import learn_error_rate, set_error_rate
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
from ogive.models.likelihood import Gaussian, Trial
from ogive.state.ragged_table import RaggedTable, append, index_of, touch
from ogive.state.subject.head import ERRORS, WHOLE, Head

# The reasons for a review.
NOTHING, CHANGED, RECOVERED, CONFIRMED, RUN_ENDED, VERSION_ARRIVED, CANARY_DIFFERS, CANARY_ENDED = range(8)
CONTAMINATED, DECONTAMINATED = range(8, 10)

FIRST_RESPONSES = 24  # before these a baseline is too vague to depart from, and no detector is kept
RECOVERED_SHARE = 0.65  # of a fall, which must be made good for it to be over
# Shares of the false-alarm rate. The subject as a whole has all that is left.
SKILLS_SHARE = 0.25
ERRORS_SHARE = 0.1
_LOG_ONSETS = 8.0  # the number of moments at which a regression could have begun


class ReviewRequest(Record):
    """Why the kernel stopped for a review, and what it needs at hand."""

    reason: I32
    row: I32  # of the detector or the version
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
        review.reason = reason
        review.row = row


@subkernel
def _follow_episode(detection: DetectorContext, detector: ChangeDetector, row: int, baseline: Belief) -> None:
    """An open regression ends when the baseline is back, and pages once it stands out on its scale."""
    episode = detector.episode
    if episode.state == CALM or not math.isnan(episode.score_before):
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
    odds = observe(detector, detection.review.ratios, detection.head.sequence)
    if odds * share * detection.false_alarm_rate >= 1.0:
        request_review(detection.review, CHANGED, row)
    _follow_episode(detection, detector, row, baseline)


@subkernel
def monitor_ability(
    detection: DetectorContext, terms: Terms, trial: Trial, baseline: Gaussian, weight: float, skills: int
) -> None:
    """`skills` is the number that the subject has, among which their share of false alarms is split."""
    head = detection.head
    if head.sequence - head.errors <= FIRST_RESPONSES:
        return
    find_ratios(detection.review.ratios, trial, baseline, weight, False)
    share = 1.0
    if head.errors > 0:
        share -= ERRORS_SHARE
    if skills > 1:
        share -= SKILLS_SHARE
    _update_detector(detection, WHOLE, share, head.baseline)
    for row in terms.own_skill_rows:
        own = terms.own_skills[row]
        if skills > 1 and own.responses > FIRST_RESPONSES:
            _update_detector(detection, own.key, SKILLS_SHARE / skills, own.baseline)


@subkernel
def monitor_errors(detection: DetectorContext, is_error: bool) -> None:
    """The same detector, on the log odds that a response is no error. It starts with the first error."""
    head = detection.head
    belief = head.error_baseline
    if head.errors == 0:
        return
    if belief.variance == 0.0:
        set_error_rate(belief, 0.5 / head.sequence, wide(head.sequence))
    if head.sequence > FIRST_RESPONSES:
        fails = 1.0 if is_error else 0.0
        trial = Trial(slope=1.0, intercept=0.0, gap=0.0, guess=0.0, slip=0.0, passes=1.0 - fails, fails=fails)
        find_ratios(detection.review.ratios, trial, Gaussian(wide(belief.mean), 0.0), 1.0, False)
        _update_detector(detection, ERRORS, ERRORS_SHARE, belief)
    learn_error_rate(belief, is_error)


@subkernel
def monitor_canary(detection: DetectorContext, version: Version, row: int, predecessor: Version) -> None:
    needed = (detection.review.subjects if version.state == REGRESSED else 1.0) / detection.false_alarm_rate
    if version.state != SETTLED and log_odds_of(difference(version, predecessor)) >= math.log(needed):
        request_review(detection.review, CANARY_DIFFERS, row)
