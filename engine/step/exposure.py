"""Sorts a subject's items into exposed and fresh, and says when the gap between them needs a review."""

import math

from ogive.models.compiled import subkernel
from ogive.models.dynamics.contamination import (
    CLEAN,
    EXPOSED,
    FLAGGED,
    FRESH,
    UNCLEAR,
    add_contrast_trial,
    log_odds_of_contamination,
    start_contrast,
)
from ogive.models.filter import ItemTerms, OwnItem
from ogive.models.likelihood import Trial
from ogive.state.subject.head import Head

from .detectors import CONTAMINATED, DECONTAMINATED, DetectorContext, request_review
from .time_update import level_of

_EXPOSED_SHARE = 0.1  # of the scale's subjects, who must have answered an item for it to count as exposed
_FEWEST_EXPOSURES = 5.0  # responses, for the same
_KNOWN_VARIANCE = 0.5  # of an item's easiness; with more, a good score may only mean an easy item
_HARMLESS_ADVANTAGE = 0.3  # logits
_RELEASE_VARIANCE = 0.5  # added to a known advantage, which a new release may have lost


@subkernel
def kind_of(head: Head, own: OwnItem, item: ItemTerms, is_kept: bool, subjects: float) -> int:
    """To a model that is run again, exposed means seen in an earlier run. To others, seen by many."""
    if own.key == 0:
        return UNCLEAR
    is_known = item.easiness.variance < _KNOWN_VARIANCE
    if own.responses > 0:
        return EXPOSED if is_kept and head.run.longest > 0 else UNCLEAR
    if is_kept and head.run.longest > 0:
        return FRESH if is_known else UNCLEAR
    many = max(_EXPOSED_SHARE * subjects, _FEWEST_EXPOSURES)
    if not is_known:
        return UNCLEAR
    return EXPOSED if item.responses >= many else FRESH


@subkernel
def start_release(head: Head) -> None:
    start_contrast(head.contrast, level_of(head))
    if head.contrast.state != CLEAN:
        head.terms.advantage.variance += _RELEASE_VARIANCE


@subkernel
def monitor_exposure(detection: DetectorContext, kind: int, on_level: Trial, process_variance: float) -> None:
    contrast = detection.head.contrast
    advantage = detection.head.terms.advantage
    add_contrast_trial(contrast, kind, on_level, process_variance)
    if contrast.state == CLEAN and kind != UNCLEAR:
        odds = log_odds_of_contamination(contrast)
        if odds > 0.0 and odds > math.log(detection.review.subjects / detection.false_alarm_rate):
            request_review(detection.review, CONTAMINATED, 0)
    elif contrast.state == FLAGGED and advantage.mean + math.sqrt(advantage.variance) < _HARMLESS_ADVANTAGE:
        request_review(detection.review, DECONTAMINATED, 0)
