"""Judges, tutors and opponents as further terms of the filter.

    x     = the item's logit + a (help - opponent)
    logit = pivot + slope (x - pivot) + a (length bias + self-preference - severity)

The pivot is the typical x among a judge's first grades, so its slope says nothing of its severity.
In a pair, a judge's severity is its bias against whoever is named first.
"""

from typing import NamedTuple

from ogive.models.compiled import F64, Record, subkernel
from ogive.models.filter import SharedBelief, add_term, add_uncertainty, normal
from ogive.models.likelihood import Gaussian, Tilt

LESSONS = 100.0  # a tutor's pace is in logits per so many aided responses


class JudgeTerms(Record):
    severity: SharedBelief
    slope: SharedBelief  # how much of the grade scale it uses
    length_bias: SharedBelief  # logits per factor e of length
    self_preference: SharedBelief
    # Running means, kept as beliefs of unit noise so that workers can pool them:
    pivot: SharedBelief
    usual_log_length: SharedBelief
    squared_miss: SharedBelief
    coin_variance: SharedBelief  # what that would be for right or wrong answers
    item_variance: SharedBelief  # the variance of its items' easiness; 1 for a one-off prompt
    responses: F64


class TutorTerms(Record):
    help: SharedBelief  # on the item at hand
    pace: SharedBelief  # of lasting gain
    correction: SharedBelief  # to its students' levels, for help that was misjudged; only the solve sets it
    usual_leverage: SharedBelief  # a running mean: how far the pace moves its students' levels
    responses: F64


class ContenderTerms(Record):
    """A subject whose level is shared, since the joint posterior and its opponents' workers need it."""

    level: SharedBelief
    responses: F64


_NO_MEAN = normal(0.0, 1e3)  # a running mean that its first value replaces
_COIN_VARIANCE = normal(0.2, 0.2)  # as if from five right or wrong answers
JUDGE_PRIOR = JudgeTerms.of(
    severity=normal(0.0, 0.5),  # judges differ, but less than subjects do
    slope=normal(1.0, 0.06),  # as for an item
    # No bias is assumed, and one of half a logit is no surprise.
    length_bias=normal(0.0, 0.25),
    self_preference=normal(0.0, 0.25),
    pivot=_NO_MEAN,
    usual_log_length=_NO_MEAN,
    # These two start equal, so a grade counts as one answer until it has shown itself more precise.
    squared_miss=_COIN_VARIANCE,
    coin_variance=_COIN_VARIANCE,
    item_variance=_NO_MEAN,
    responses=0.0,
)
TUTOR_PRIOR = TutorTerms.of(
    help=normal(0.0, 1.0),  # may be as large as the differences between students
    pace=normal(0.0, 0.25),  # a lasting gain must be shown
    correction=normal(0.0, 0.0),  # the filter must not move it
    usual_leverage=_NO_MEAN,
    responses=0.0,
)
CONTENDER_PRIOR = ContenderTerms.of(level=normal(0.0, 1.0), responses=0.0)  # as for any subject
_MOST_WEIGHT = 16.0
_PIVOT_RESPONSES = 40
_LEAST_SLOPE = 0.2


class Others(NamedTuple):
    """The other parties of one response. One that is absent has a weight of zero."""

    judge: JudgeTerms
    judged: float
    length: float
    kinship: float
    tutor: TutorTerms
    aided: float
    pace_leverage: float  # how far the subject's level would differ, had the pace been one higher
    opponent: ContenderTerms
    opposed: float


class RaterTransform(NamedTuple):
    """What the other parties do to an item's logit x: it becomes slope (x + a offset)."""

    slope: float
    offset: Gaussian
    weight: float  # the observations that the score is worth


@subkernel
def sum_judge(others: Others, by: Tilt) -> Gaussian:
    """The judge's part of `sum_others`."""
    judge = others.judge
    own = others.judged / judge.slope.mean
    total = add_term(Gaussian(judge.pivot.mean * (own - others.judged), 0.0), judge.severity, -own, by)
    total = add_term(total, judge.length_bias, own * others.length, by)
    return add_term(total, judge.self_preference, own * others.kinship, by)


@subkernel
def sum_others(others: Others, by: Tilt) -> Gaussian:
    """Their sum, in units of ability. Each term is then moved by `by`."""
    total = sum_judge(others, by)
    total = add_term(total, others.tutor.help, others.aided, by)
    total = add_uncertainty(total, others.tutor.pace, others.pace_leverage, by)
    return add_term(total, others.opponent.level, -others.opposed, by)


@subkernel
def average_in(mean: SharedBelief, value: float) -> None:
    mean.variance /= 1.0 + mean.variance
    mean.mean += mean.variance * (value - mean.mean)


@subkernel
def learn_slope(judge: JudgeTerms, ability: float, on_ability: Tilt, is_pair: bool) -> None:
    """`ability` is x / a. The pivot is settled first, and then stays. That of pairs is an even match."""
    if judge.responses < _PIVOT_RESPONSES:
        average_in(judge.pivot, 0.0 if is_pair else ability)
        return
    slope = judge.slope
    lever = (ability - judge.pivot.mean) / slope.mean
    slope.variance /= 1.0 + slope.variance * lever * lever * max(on_ability.curvature, 0.0)
    slope.mean = max(slope.mean + slope.variance * lever * on_ability.gradient, _LEAST_SLOPE)


@subkernel
def precision_of(judge: JudgeTerms) -> float:
    """Graded scores miss their expectation by less than right or wrong ones, so each is worth several."""
    ratio = judge.coin_variance.mean / judge.squared_miss.mean
    return min(ratio, _MOST_WEIGHT) if ratio > 1.25 else 1.0


@subkernel
def carry_of(agreement: float, earlier: int) -> float:
    """The regression of a grade's error on the mean error of so many earlier grades of the same output."""
    return earlier * agreement / (1.0 + (earlier - 1) * agreement)


@subkernel
def novelty_of(agreement: float, earlier: int) -> float:
    """What one more grade of an output adds to its effective number of independent grades."""
    return (earlier + 1) / (1.0 + earlier * agreement) - earlier / (1.0 + (earlier - 1) * agreement)
