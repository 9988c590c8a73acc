"""Which items are probably faulty, by empirical Bayes on their slopes.

Item-total and tetrachoric correlations, scalability and fit all ask whether abler subjects score higher,
and each also moves with an item's difficulty. The likelihood of the slope, given the item's total, asks
that alone. The test is taken as a mixture of

    sound items        log(slope) ~ N(a quadratic in the item's easiness, spread^2)
    reversed keys      a negative slope, with the mean score of a sound item's wrong answers, or of one
                       of its three wrong options
    noise              a slope of about 0 at any mean score, or of 0 at the rate of a blind guess

whose shares, quadratic, spread and mean scores are learned from the test itself. So "too flat" means too
flat for this test, hard items that can be guessed may be flatter, and a sound test learns that it has no
faults.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import logit, softmax

from ogive.models.compiled import Array, allocating_kernel, subkernel
from ogive.models.item_curve import logistic
from ogive.models.likelihood import logistic_of_odds

from .scores import Scores, most_answered, ratio

FALSE_DISCOVERY_RATE = 0.1
FEWEST_ANSWERS = 5

_LOG_SLOPES = np.linspace(np.log(0.04), np.log(8), 25)  # as multiples of a typical slope
SLOPES = np.concatenate([-np.exp(_LOG_SLOPES[::-1]), [0], np.exp(_LOG_SLOPES)])
_ZERO = len(_LOG_SLOPES)
_NEGLIGIBLE = 40.0  # in log-likelihood below the peak
_LEAST_LOG_ODDS = 0.2  # 55%: a toss-up is not flagged, however sure the rest of the list is
_CLEARLY_FALLING = math.exp(2)  # the likelihood ratio of two standard errors
_GUESS_RATES = np.array([1 / 2, 1 / 4])
# The Dirichlet prior of the mixture's shares, in items and in the order of `_Mixture.joint`. It expects one
# fault in 26 items, and steadies a short test.
_PSEUDO_COUNTS = {
    "sound": 20.0,
    "key flipped": 0.25,
    "key on a wrong option": 0.1,
    "noise": 0.3,
    "guessed among two": 0.1,
    "guessed among four": 0.05,
}
_PRIOR_ITEMS = np.array(list(_PSEUDO_COUNTS.values()))
_PRIOR_PRECISION = np.diag([0.5, 5.0, 20.0])  # of the quadratic, in items
_USUAL_SPREAD = 0.4  # of the sound items' log slopes
_SPREAD_ITEMS = 4.0  # the weight of that prior, in items
_LEAST_SPREAD = 0.15  # or a test of like items would flag every small difference
_REVERSED_SHIFT = -0.2  # in log slope: a wrong key among several options is flatter than a flip
_REVERSED_SPREAD = 0.55
_LEAST_SOUND_SLOPE = 0.25
_FAINT_BELOW = 0.25  # of the typical slope, or of 1 if that is less: a sixteenth of the information
_BINS = 200  # of the density of mean scores
_EVEN_SHARE = 0.05  # of that density is uniform, so that no mean score is impossible
_LEARNED_FROM = 4000
_ROUNDS = 60


class FaultPosterior(NamedTuple):
    """Per item; NaN where there are too few answers, or all are the same."""

    log_odds: Array  # of a fault
    reversed_key: Array  # whether that is likelier than noise, or the slope is clearly below 0
    sound_slope: Array  # the usual slope of a sound item that is as easy

    @property
    def probability(self) -> Array:
        return logistic(self.log_odds)

    def flagged(self, false_discovery_rate: float = FALSE_DISCOVERY_RATE) -> Array:
        """The longest list of likely faults in which sound items are expected at no more than that rate."""
        likely = np.flatnonzero(self.log_odds > _LEAST_LOG_ODDS)
        likely = likely[np.argsort(-self.log_odds[likely])]
        rate = np.cumsum(1 - self.probability[likely]) / np.arange(1, len(likely) + 1)
        # Items with equal evidence stay or go together.
        return np.asarray(
            self.log_odds > self.log_odds[likely[rate > false_discovery_rate]].max(initial=_LEAST_LOG_ODDS)
        )


class _Evidence(NamedTuple):
    likelihood: Array  # (items, slopes), 1 at the peak
    easiness: Array  # (items, 3) the powers 0 to 2 of the standardised logit of the mean score
    mean: Array  # (items,)
    guessed: Array  # (items, guess rates) the density of that mean score under a blind guess


class _Mixture(NamedTuple):
    shares: Array
    quadratic: Array
    spread: float
    lowest_centre: float  # or a test of pure noise would learn that flat is sound
    one_logit: float  # the log of that slope
    bandwidth: float
    means: Array  # (bins,) the density of the sound items' mean scores

    def density(self, mean: Array) -> Array:
        return np.asarray(np.interp(mean, (np.arange(_BINS) + 0.5) / _BINS, self.means) * (mean > 0))

    def centre(self, evidence: _Evidence) -> Array:
        return np.asarray(np.maximum(evidence.easiness @ self.quadratic, self.lowest_centre))

    def joint(self, evidence: _Evidence) -> tuple[Array, Array]:
        """P(answers, kind) as (items, kinds), and P(answers, slope | sound) as (items, positive slopes)."""
        falling, flat, rising = np.split(evidence.likelihood, [_ZERO, _ZERO + 1], axis=1)
        typical = max(self.quadratic[0], self.lowest_centre)
        faint = min(typical, self.one_logit) + math.log(_FAINT_BELOW) > _LOG_SLOPES
        sound = rising * _log_normal(self.centre(evidence)[:, None], self.spread, ~faint)
        mirrored = _log_normal(typical + _REVERSED_SHIFT, max(self.spread, _REVERSED_SPREAD))
        evenly = np.exp(_LOG_SLOPES) * faint
        nearly_flat = (flat[:, 0] + rising @ evenly / max(evenly.sum(), 1e-9)) / 2
        mean = evidence.mean
        turned = falling @ mirrored[::-1]
        usual = self.density(mean)
        kinds = [
            sound.sum(axis=1),
            turned * self.density(1 - mean) / usual,
            turned * 3 * self.density(1 - 3 * mean) / usual,
            nearly_flat,
            flat * evidence.guessed / usual[:, None],
        ]
        return np.column_stack(kinds) * self.shares + 1e-300, sound

    def improved(self, evidence: _Evidence) -> "_Mixture":
        """One round of EM."""
        joint, by_slope = self.joint(evidence)
        total = joint.sum(axis=1, keepdims=True)
        kind = joint / total
        by_slope = by_slope * self.shares[0] / total
        powers = evidence.easiness
        first = by_slope @ _LOG_SLOPES
        second = by_slope @ _LOG_SLOPES**2
        quadratic = np.linalg.solve((powers.T * kind[:, 0]) @ powers + _PRIOR_PRECISION, first @ powers)
        centre = powers @ quadratic
        squares = (second - 2 * centre * first + centre**2 * kind[:, 0]).sum()
        counts = kind.sum(axis=0)
        spread = math.sqrt((squares + _SPREAD_ITEMS * _USUAL_SPREAD**2) / (counts[0] + _SPREAD_ITEMS))
        counts += _PRIOR_ITEMS
        return self._replace(
            shares=counts / counts.sum(),
            quadratic=quadratic,
            spread=max(spread, _LEAST_SPREAD),
            means=_density(evidence.mean, kind[:, 0], self.bandwidth),
        )


def fault_posterior(scores: Scores, theta: Array) -> FaultPosterior:
    """`theta` is per score: the subject's ability by the other items."""
    judged = scores.varied & (scores.counts >= FEWEST_ANSWERS)
    result = FaultPosterior(
        np.full(scores.items, np.nan), np.zeros(scores.items, bool), np.full(scores.items, np.nan)
    )
    if not judged.any():
        return result
    least = _LEAST_SOUND_SLOPE / math.sqrt(np.median(scores.weight))
    unit = max(float(np.median(_rough_slopes(scores, theta)[judged])), least)
    evidence = _evidence(scores, theta * unit, judged)
    chosen = most_answered(scores.counts[judged], _LEARNED_FROM)
    sample = _Evidence(*(part[chosen] for part in evidence))
    answers = np.median(scores.by_item(scores.weight)[judged])
    bandwidth = max(sample.mean.std() * len(chosen) ** -0.2, 0.5 / math.sqrt(answers))
    mixture = _Mixture(
        shares=_PRIOR_ITEMS / _PRIOR_ITEMS.sum(),
        quadratic=np.zeros(3),
        spread=_USUAL_SPREAD,
        lowest_centre=math.log(least / unit),
        one_logit=-math.log(unit),
        bandwidth=bandwidth,
        means=_density(sample.mean, np.ones(len(chosen)), bandwidth),
    )
    for _ in range(_ROUNDS):
        mixture = mixture.improved(sample)
    joint, _ = mixture.joint(evidence)
    result.log_odds[judged] = np.log(joint[:, 1:].sum(axis=1)) - np.log(joint[:, 0])
    falling = evidence.likelihood[:, _ZERO:].max(axis=1) < 1 / _CLEARLY_FALLING
    result.reversed_key[judged] = falling | (joint[:, 1:3].sum(axis=1) > joint[:, 3:].sum(axis=1))
    result.sound_slope[judged] = unit * np.exp(mixture.centre(evidence))
    return result


def _rough_slopes(scores: Scores, theta: Array) -> Array:
    """Of straight lines, in logits. Ratings that all lie near 4 of 5 have small slopes, and may be sound."""
    theta = theta - scores.repeat_by_item(ratio(scores.by_item(theta), scores.counts))
    spread = scores.by_item(theta**2) * scores.means * (1 - scores.means)
    return np.nan_to_num(ratio(scores.by_item(theta * scores.score), spread))


def _log_normal(centre: Array | float, spread: float, allowed: Array | bool = True) -> Array:
    return np.asarray(
        softmax(np.where(allowed, -(((_LOG_SLOPES - centre) / spread) ** 2) / 2, -np.inf), axis=-1)
    )


def _evidence(scores: Scores, theta: Array, judged: Array) -> _Evidence:
    logs = slope_log_likelihoods(scores, theta, np.flatnonzero(judged), SLOPES)
    answers = scores.by_item(scores.weight)[judged]
    mean = (scores.by_item(scores.weight * scores.score)[judged] + 0.25) / (answers + 0.5)
    easiness = logit(mean)
    easiness = np.clip((easiness - np.median(easiness)) / max(easiness.std(), 0.5), -2.5, 2.5)
    variance = _GUESS_RATES * (1 - _GUESS_RATES) / answers[:, None]
    guessed = np.exp(-((mean[:, None] - _GUESS_RATES) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    likelihood = np.exp(logs - logs.max(axis=1, keepdims=True))
    return _Evidence(likelihood, np.vander(easiness, 3, True), mean, guessed)


def _density(shares: Array, weights: Array, bandwidth: float) -> Array:
    """A kernel estimate of the density of values between 0 and 1, in each bin."""
    counts = np.bincount((shares * _BINS).astype(int), weights, _BINS)
    smooth = gaussian_filter1d(counts * _BINS / max(counts.sum(), 1e-9), bandwidth * _BINS)
    return np.asarray(_EVEN_SHARE + (1 - _EVEN_SHARE) * smooth)


@allocating_kernel
def slope_log_likelihoods(scores: Scores, theta: Array, items: Array, slopes: Array) -> Array:
    """log P(an item's scores | their total, slope) as (items, slopes), for slopes that rise through 0.

    The total says how easy the item is, so conditioning on it removes the intercept. The likelihood is
    log-concave, so each side is followed from 0 only until it has become negligible.
    """
    logs = np.full((len(items), len(slopes)), -np.inf)
    odds = np.empty(scores.subjects)
    zero = len(slopes) // 2
    for row in range(len(items)):
        own = slice(scores.start[items[row]], scores.start[items[row] + 1])
        peak = -np.inf
        for direction in (1, -1):
            at = zero
            intercept = 0.0
            while 0 <= at < len(slopes):
                value, intercept = _conditional(
                    scores.score[own], scores.weight[own], theta[own], slopes[at], intercept, odds
                )
                logs[row, at] = value
                peak = max(peak, value)
                if value < peak - _NEGLIGIBLE:
                    break
                at += direction
    return logs


@subkernel
def _conditional(
    score: Array, weight: Array, theta: Array, slope: float, intercept: float, odds: Array
) -> tuple[float, float]:
    """l(slope, d) + log(2 pi Var(total) + 1) / 2 at the d that expects the total seen, and that d."""
    total = moment = 0.0
    for n in range(len(score)):
        odds[n] = math.exp(slope * theta[n])
        total += weight[n] * score[n]
        moment += weight[n] * score[n] * theta[n]
    for _ in range(50):
        scale = math.exp(intercept)
        expected = 0.0
        variance = 1e-12
        for n in range(len(score)):
            q = logistic_of_odds(scale * odds[n])  # of a wrong answer
            expected += weight[n] * (1 - q)
            variance += weight[n] * q * (1 - q)
        step = (total - expected) / variance
        if step * step * variance < 1e-3:
            break
        intercept += step / (1 + abs(step) / 2)
    value = slope * moment + intercept * total + math.log(2 * math.pi * variance + 1) / 2
    for n in range(len(score)):
        value -= weight[n] * math.log(1 + scale * odds[n])
    return value, intercept
