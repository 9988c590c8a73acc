"""Reviews a subject that does better on exposed items than on fresh ones, and takes the credit back."""

import math

import numpy as np

from ogive.models.adaptive.rat import reopen_window
from ogive.models.dynamics.contamination import (
    CLEAN,
    FLAGGED,
    gap_of,
    log_odds_of_contamination,
    start_contrast,
)
from ogive.models.dynamics.mix import points_between
from ogive.models.likelihood import Gaussian
from ogive.state.subject.head import WHOLE
from ogive.state.subject.packing import SITES

from .changes import shift_baseline
from .findings import AlarmContext, Finding, FoundChange, Recovery, Retraction, interval

_SUSPECT_LOG_ODDS = 1.0


def review_contamination(context: AlarmContext) -> list[Finding]:
    head, (gap, variance) = context.head, gap_of(context.head["contrast"])
    fresh, fresh_variance = head["contrast"]["fresh"].item()
    age = _lower_sites(context, fresh)
    head["contrast"]["state"], head["terms"]["advantage"] = FLAGGED, (gap, variance)
    head["terms"]["level"] = fresh, fresh_variance
    if context.settings.rat == "posterior":
        reopen_window(head["window"], fresh, fresh_variance)
    credit = max(float(head["baseline"]["mean"] - head["skill_mean"]) - fresh, 0.0)
    shift_baseline(context, WHOLE, -credit, math.sqrt(fresh_variance))

    party, since = context.party("contamination"), int(head["sequence"]) - age + 1
    change = context.change(
        party,
        context.moment(since, context.time_ago(age)),
        kind="drift",
        logits=interval(gap, math.sqrt(variance)),
        points=points_between(head["mix"], fresh, gap),
        pages=False,
    )
    return [Retraction(**party, since_sequence=since), change]


def _lower_sites(context: AlarmContext, fresh: float) -> int:
    """Brings the stretch of this release that stands highest down to the fresh level. Returns its length."""
    sites = context.subjects.edit(context.slot, SITES)[::-1]
    responses, precision, shift = (np.cumsum(sites[name]) for name in ("responses", "precision", "shift"))
    within = max(np.count_nonzero(responses <= context.head["contrast"]["responses"]), 1)
    excess, precision = (shift - precision * fresh)[:within], np.maximum(precision, 1e-3)[:within]
    last = int(np.argmax(excess / np.sqrt(precision)))
    sites["shift"][: last + 1] -= sites["precision"][: last + 1] * max(excess[last] / precision[last], 0)
    return int(responses[last])


def review_decontamination(context: AlarmContext) -> list[Finding]:
    head = context.head
    head["contrast"]["state"], head["terms"]["advantage"] = CLEAN, (0.0, 0.0)
    start_contrast(head["contrast"], Gaussian(*head["terms"]["level"].item()))
    return [Recovery(**context.party("contamination"))]


def credible(context: AlarmContext, findings: list[Finding]) -> list[Finding]:
    """The findings, less a gain that may lie in exposed items alone."""
    contrast = context.head["contrast"]

    def is_tainted(finding: Finding) -> bool:
        if not isinstance(finding, FoundChange) or finding.logits[0] < 0 or finding.basis == "contamination":
            return False
        if contrast["state"] != CLEAN:
            return finding.basis == "rerun"  # the detectors allow for its advantage
        return log_odds_of_contamination(contrast) > _SUSPECT_LOG_ODDS

    return [finding for finding in findings if not is_tainted(finding)]
