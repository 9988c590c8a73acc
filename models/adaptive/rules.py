"""The rules of a scale's tests, and when a test stops."""

from ogive.models.compiled import F64, I32, U8, Flag, Record, subkernel

FISHER, RANDOM, KULLBACK_LEIBLER, MAAT = range(4)
SELECTORS = {"fisher": FISHER, "random": RANDOM, "kl": KULLBACK_LEIBLER, "maat": MAAT}

GO_ON, EXHAUSTED, LENGTH, STANDARD_ERROR, RELIABILITY, PASS, FAIL = range(7)
REASONS = (None, "exhausted", "length", "standard_error", "reliability", "pass", "fail")


class Rules(Record):
    """Zero switches a rule off."""

    estimates: I32
    diversity: F64
    exact_rat: Flag
    score_type: U8
    session_gap: F64
    false_alarm_rate: F64

    selector: U8
    target_success: F64
    exposure_cap: F64
    stages: I32
    new_item_period: I32

    min_items: I32
    max_items: I32
    max_se: F64
    reliability: F64
    cut: F64
    cut_margin: F64  # standard errors between the estimate and the cut


@subkernel
def stop_reason(rules: Rules, length: int, theta: float, se: float) -> int:
    """Why a test is over after `length` items, or GO_ON. Reliability is 1 - se², on a unit scale."""
    at_limit = 0 < rules.max_items <= length
    if length < rules.min_items and not at_limit:
        return GO_ON
    if rules.cut_margin > 0.0 and abs(theta - rules.cut) >= rules.cut_margin * se:
        return PASS if theta > rules.cut else FAIL
    if se <= rules.max_se:
        return STANDARD_ERROR
    if 0.0 < rules.reliability <= 1.0 - se * se:
        return RELIABILITY
    return LENGTH if at_limit else GO_ON
