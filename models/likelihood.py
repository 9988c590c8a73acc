"""The likelihood of one response, and what it does to a Gaussian belief.

The item response curve is written here for kernels, and in `item_curve` for NumPy arrays.
"""

import math
from typing import NamedTuple, TypeVar

from .bank import ScoreType
from .compiled import Array, subkernel

GRADE = 1
FRACTION = 2
COUNT = 3
SCORE_TYPES: dict[ScoreType | None, int] = {None: 0, "grade": GRADE, "fraction": FRACTION, "count": COUNT}

Numbers = TypeVar("Numbers", float, Array)

TINY = 1e-12
Z95 = 1.959964  # standard deviations to each side of a 95% interval


class Gaussian(NamedTuple):
    mean: float
    variance: float


class Trial(NamedTuple):
    """A response as a function of x, with z = slope x + intercept and P(z) = guess + (1 - guess - slip) σ(z):

        L(x) = P(z)^passes (1 - P(z - gap))^fails

    Right is (1, 0), wrong (0, 1), a fraction (f, 1 - f) and a count (k, n - k). A middle grade passes one
    threshold and fails the next, `gap` logits higher, since σ(z) - σ(z - gap) ∝ σ(z) (1 - σ(z - gap)).
    """

    slope: float
    intercept: float
    gap: float
    guess: float
    slip: float
    passes: float
    fails: float


class Tilt(NamedTuple):
    """log Z, with Z = ∫ L(x) N(x; mean, variance) dx, and its derivatives in the mean.

    L(x) N(x) / Z is what expectation propagation calls the tilted distribution. Its mean is
    mean + variance × gradient, and its variance is variance - variance² × curvature.
    """

    log_evidence: float
    gradient: float
    curvature: float


@subkernel
def logistic_of_odds(against: float) -> float:
    """σ(z), where `against` is exp(-z). Loops along a grid get that by multiplying, which is cheaper."""
    return 1.0 / (1.0 + against)


@subkernel
def logistic(z: float) -> float:
    return logistic_of_odds(math.exp(-z))


@subkernel
def success(z: float, guess: float, slip: float) -> float:
    """P(right) at the logit z."""
    return success_given(logistic(z), guess, slip)


@subkernel
def success_given(known: float, guess: float, slip: float) -> float:
    """P(right), where `known` is σ(z): the chance of knowing the answer."""
    return guess + (1.0 - guess - slip) * known


@subkernel
def success_slope(known: float, guess: float, slip: float) -> float:
    """The derivative of P(right) in z, where `known` is σ(z)."""
    return (1.0 - guess - slip) * known * (1.0 - known)


@subkernel
def attenuation(variance: Numbers) -> Numbers:
    """κ such that the mean of σ(z + noise) is close to σ(κ z), for Gaussian noise of this variance."""
    return 1.0 / (1.0 + math.pi / 8.0 * variance) ** 0.5  # type: ignore[no-any-return]


@subkernel
def fisher_information(a: float, b: float, guess: float, slip: float, theta: float) -> float:
    """P'² / (P (1 - P)) for a 4PL item."""
    known = logistic(a * (theta - b))
    right = success_given(known, guess, slip)
    rise = a * success_slope(known, guess, slip)
    return rise * rise / (right * (1.0 - right) + TINY)


@subkernel
def log_slope(known: float, floor: float, span: float) -> float:
    """The derivative in z of log(floor + span σ(z)), where `known` is σ(z)."""
    return span * known * (1.0 - known) / (floor + span * known + TINY)


@subkernel
def _one_side(z: float, floor: float, span: float, weight: float) -> Tilt:
    """weight log(floor + span σ(z)), with its derivatives in z."""
    if weight == 0.0:
        return Tilt(0.0, 0.0, 0.0)
    known = logistic(max(z, -20.0))
    rise = log_slope(known, floor, span)
    curvature = rise * (rise - 1.0 + 2.0 * known)
    return Tilt(weight * math.log(floor + span * known), weight * rise, weight * curvature)


@subkernel
def _at_logit(trial: Trial, z: float) -> Tilt:
    span = 1.0 - trial.guess - trial.slip
    passed = _one_side(z, trial.guess, span, trial.passes)
    failed = _one_side(trial.gap - z, trial.slip, span, trial.fails)
    return Tilt(
        passed.log_evidence + failed.log_evidence,
        passed.gradient - failed.gradient,
        passed.curvature + failed.curvature,
    )


@subkernel
def _laplace(trial: Trial, logit: Gaussian) -> Tilt:
    """For several observations at once, whose likelihood is bell-shaped."""
    mode = logit.mean
    precision = 1.0 / (logit.variance + TINY)
    here = _at_logit(trial, mode)
    for _ in range(50):
        move = (here.gradient - precision * (mode - logit.mean)) / (precision + max(here.curvature, 0.0))
        mode += min(max(move, -1.0), 1.0)
        here = _at_logit(trial, mode)
        if abs(move) < 1e-5:
            break
    information = max(here.curvature, 0.0)
    narrowing = 1.0 + logit.variance * information
    gradient = precision * (mode - logit.mean)
    log_evidence = here.log_evidence - 0.5 * (gradient * (mode - logit.mean) + math.log(narrowing))
    return Tilt(log_evidence, gradient, information / narrowing)


@subkernel
def tilt(trial: Trial, belief: Gaussian) -> Tilt:
    """Matches the moments of a belief about x to one trial."""
    logit = Gaussian(trial.slope * belief.mean + trial.intercept, trial.slope**2 * belief.variance)
    if trial.passes + trial.fails > 1.0 + 1e-9:
        found = _laplace(trial, logit)
        slope = trial.slope
    else:
        kappa = attenuation(logit.variance)
        found = _at_logit(trial, kappa * logit.mean)
        slope = kappa * trial.slope
    return Tilt(found.log_evidence, slope * found.gradient, slope * slope * found.curvature)


@subkernel
def updated(belief: Gaussian, by: Tilt) -> Gaussian:
    variance = belief.variance
    return Gaussian(belief.mean + variance * by.gradient, variance - variance * variance * by.curvature)


@subkernel
def integrate_out(trial: Trial, slope: float, rest: Gaussian) -> Trial:
    """Restates a trial about x as one about θ, where x = slope θ + rest.

    Noise flattens a single observation's curve. Many observations share one draw of the noise, so they
    count as fewer.
    """
    noise = trial.slope**2 * rest.variance
    observations = trial.passes + trial.fails
    kappa = attenuation(noise)
    share = 1.0
    if observations > 1.0 + 1e-9:
        rate = (trial.passes + 0.5) / (observations + 1.0)
        kappa = 1.0
        share = 1.0 / (1.0 + observations * rate * (1.0 - rate) * noise)
    return Trial(
        kappa * trial.slope * slope,
        kappa * (trial.slope * rest.mean + trial.intercept),
        trial.gap,
        trial.guess,
        trial.slip,
        share * trial.passes,
        share * trial.fails,
    )
