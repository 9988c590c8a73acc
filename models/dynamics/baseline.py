"""What a subject's change detectors compare with: its ability so far, and its rate of errors."""

import math

from ogive.models.compiled import subkernel, wide
from ogive.models.filter import Belief, Terms
from ogive.models.likelihood import Gaussian, Tilt, logistic, updated

_ERROR_MEMORY = 1e5  # responses; with more, one would be lost in the rounding of the rate


@subkernel
def baseline_of(overall: Belief, terms: Terms) -> Gaussian:
    """For one response: the subject's overall baseline, plus the mean of those of the item's skills."""
    mean = wide(overall.mean)
    variance = wide(overall.variance)
    skills = len(terms.own_skill_rows)
    for row in terms.own_skill_rows:
        mean += terms.own_skills[row].baseline.mean / skills
        variance += terms.own_skills[row].baseline.variance / skills**2
    return Gaussian(mean, variance)


@subkernel
def _move(belief: Belief, weight: float, by: Tilt) -> None:
    share = Tilt(0.0, weight * by.gradient, weight * weight * by.curvature)
    belief.mean, belief.variance = updated(Gaussian(wide(belief.mean), wide(belief.variance)), share)


@subkernel
def learn_baseline(overall: Belief, terms: Terms, by: Tilt) -> None:
    """Moves each term of `baseline_of` by its share of the sum's tilt."""
    _move(overall, 1.0, by)
    for row in terms.own_skill_rows:
        _move(terms.own_skills[row].baseline, 1.0 / len(terms.own_skill_rows), by)


@subkernel
def set_error_rate(log_odds: Belief, rate: float, responses: float) -> None:
    """Sets the log odds of no error to what a rate seen over so many responses implies."""
    rate = min(max(rate, 0.5 / _ERROR_MEMORY), 1.0 - 0.5 / _ERROR_MEMORY)
    log_odds.mean = math.log((1.0 - rate) / rate)
    log_odds.variance = 1.0 / (responses * rate * (1.0 - rate))


@subkernel
def learn_error_rate(log_odds: Belief, is_error: bool) -> None:
    """The beta update. Moment matching would let each rare error move the rate by a factor e."""
    rate = logistic(-wide(log_odds.mean))
    responses = min(1.0 / (log_odds.variance * rate * (1.0 - rate)), _ERROR_MEMORY)
    set_error_rate(log_odds, (responses * rate + is_error) / (responses + 1.0), responses + 1.0)
