"""One score's update of the filter, and what it said about the subject."""

from typing import NamedTuple

from .compiled import subkernel, wide
from .coupled.terms import RaterTransform
from .filter import Terms, sum_terms
from .items import Noise, expected_share, trial_of
from .likelihood import Gaussian, Tilt, Trial, integrate_out, tilt


class Measurement(NamedTuple):
    expected: float  # the share of the item's range, as predicted before the response
    prior: Gaussian  # the level before the response
    tilt: Tilt  # on the level
    logit: float  # before the judge's slope
    on_level: Trial  # the response as a function of the level alone
    on_ability: Trial  # and of the level, transient effects and skill offsets together
    beyond_level: float  # what transient effects, skill offsets and practice added to the level


@subkernel
def _as_function_of(part: Gaussian, trial: Trial, logit: Gaussian, slope: float) -> Trial:
    """Integrates out all of the logit but slope × part."""
    mean = logit.mean - slope * part.mean
    variance = max(logit.variance - slope * slope * part.variance, 0.0)
    return integrate_out(trial, slope, Gaussian(mean, variance))


@subkernel
def _through_rater(trial: Trial, slope: float, offset: Gaussian, weight: float) -> Trial:
    """From a trial on slope × (logit + offset) to one on the logit, worth `weight` times as much."""
    passes = weight * trial.passes
    fails = weight * trial.fails
    weighted = Trial(trial.slope, trial.intercept, trial.gap, trial.guess, trial.slip, passes, fails)
    return integrate_out(weighted, slope, Gaussian(slope * offset.mean, slope**2 * offset.variance))


@subkernel
def update_terms(
    terms: Terms, points: float, out_of: float, score_type: int, noise: Noise, rater: RaterTransform
) -> Measurement:
    """Predicts a score, and then moves every term by it. An item that is withheld moves nothing."""
    level = Gaussian(wide(terms.subject.level.mean), wide(terms.subject.level.variance))
    slope = terms.item_terms.slope.mean
    logit, own_part, practice = sum_terms(terms, Tilt(0.0, 0.0, 0.0))
    offset = Gaussian(slope * rater.offset.mean, slope * slope * rater.offset.variance)
    rated_mean = rater.slope * (logit.mean + offset.mean)
    rated_variance = rater.slope**2 * (logit.variance + offset.variance)

    weight = 0.0 if terms.item.withheld else rater.weight
    trial = trial_of(terms.item, noise, points, out_of, score_type)
    trial = _through_rater(trial, rater.slope, offset, weight)
    found = tilt(trial, logit)
    sum_terms(terms, found)
    return Measurement(
        expected=expected_share(terms.item, noise, Gaussian(rated_mean, rated_variance)),
        prior=level,
        tilt=Tilt(found.log_evidence, slope * found.gradient, slope * slope * found.curvature),
        logit=logit.mean + offset.mean,
        on_level=_as_function_of(level, trial, logit, slope),
        on_ability=_as_function_of(own_part, trial, logit, slope),
        beyond_level=own_part.mean + practice - level.mean,
    )
