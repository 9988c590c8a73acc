"""What a subject's recent items were like, and how far it repeats its own answers."""

import math
from typing import Any

from ogive.models.compiled import F32, Record, subkernel
from ogive.models.filter import Belief, Terms, local_loading
from ogive.models.likelihood import TINY, Gaussian, Tilt, Trial, attenuation, logistic

from .prior import Dynamics

TYPICAL_INFORMATION = 0.2  # of one right or wrong answer, about the level
_RECENT_RESPONSES = 100.0  # the memory of the moving averages
_MOST_WORTH = 16.0  # right or wrong answers that one share may count for
_WILDEST_TRANSIENT = 9.0  # a squared loading
_CAUTION = 0.85  # the worth of a share is an estimate, and too high a one raises false alarms
_PRIOR_SURPRISE = 1.0  # of about five right or wrong answers


class Mix(Record):
    """Moving averages. The variances are those between responses."""

    slope: F32
    span: F32
    intercept: Belief
    score: Belief
    unknown_share: F32  # the share of its prior variance that an item's easiness still had
    easiness: F32  # as far as it was known
    usual_easiness: F32  # over the whole history


class Scatter(Record):
    """How far the subject's scores stray from its level while nothing changes."""

    transient: F32  # the squared loading of its transient effect
    skill_transient: F32
    surprise: F32  # the mean squared gradient of its scores' likelihood
    information: F32  # and what the likelihood takes that to be


class Repeats(Record):
    squares: F32  # of the differences between an item's first score and its later ones
    chance_squares: F32  # what those would be if the subject drew each answer afresh
    information: F32  # about the level, from first answers alone


@subkernel
def _blend(belief: Belief, value: float, share: float) -> None:
    distance = value - belief.mean
    belief.mean += share * distance
    belief.variance += share * ((1.0 - share) * distance * distance - belief.variance)


@subkernel
def follow(
    mix: Mix, trial: Trial, score: float, easiness: float, unknown_share: float, responses: float
) -> None:
    share = 1.0 / min(responses, _RECENT_RESPONSES)
    mix.slope += share * (trial.slope - mix.slope)
    mix.span += share * (1.0 - trial.guess - trial.slip - mix.span)
    mix.unknown_share += share * (unknown_share - mix.unknown_share)
    mix.easiness += share * (easiness - mix.easiness)
    mix.usual_easiness += (easiness - mix.usual_easiness) / responses
    _blend(mix.intercept, trial.intercept, share)
    _blend(mix.score, score, share)


@subkernel
def usual(before: float, now: float, responses: float) -> float:
    """Follows scatter down quickly and up slowly, since a real change also looks like scatter."""
    return before + (now - before) / (responses if now > before else min(responses, _RECENT_RESPONSES))


@subkernel
def worth_of_count(scatter: Scatter, residual: Tilt, responses: float) -> float:
    """The tries within a count share its item's difficulty, so they may say less than their number."""
    scatter.surprise += (residual.gradient**2 - scatter.surprise) / responses
    scatter.information += (residual.curvature - scatter.information) / responses
    return min(max(scatter.information, TINY) / max(scatter.surprise, TINY), 1.0)


@subkernel
def worth_of_share(
    scatter: Scatter, trial: Trial, baseline: Gaussian, residual: Tilt, responses: float
) -> float:
    """How many right or wrong answers a share f is worth, since their variance is Var f + E f (1 - f)."""
    surprise = residual.gradient**2
    slope = trial.slope * attenuation(trial.slope**2 * baseline.variance)
    spared = (slope * (1.0 - trial.guess - trial.slip)) ** 2 * trial.passes * trial.fails
    scatter.surprise += (surprise - scatter.surprise) / responses
    scatter.information += (surprise + spared - scatter.information) / responses
    gain = (scatter.information - scatter.surprise) / (scatter.surprise + _PRIOR_SURPRISE / responses)
    gain = min(_CAUTION * max(gain, 0.0), _MOST_WORTH - 1.0)
    # All those answers share the uncertainty of the baseline.
    return (1.0 + gain) / (1.0 + gain * baseline.variance * max(residual.curvature, 0.0))


@subkernel
def worth_under_transients(
    scatter: Scatter,
    terms: Terms,
    dynamics: Dynamics,
    skill_elapsed: float,
    responses: float,
    is_learned: bool,
) -> float:
    """The share of an independent observation that a response is worth.

    A transient effect of variance v that lasts T responses, each of information I, inflates the variance of
    their sum by 1 + 2 I T v. `is_learned` says that the item's easiness is still uncertain.
    """
    # A large effect may stand in for items still being learned. Otherwise it comes of many real changes.
    wildest = math.inf if is_learned else _WILDEST_TRANSIENT
    general = min(terms.scale.transient_loading.mean**2, wildest)
    by_skill = min(terms.scale.skill_transient_loading.mean**2, wildest)
    scatter.transient = usual(scatter.transient, general, responses)
    scatter.skill_transient = usual(scatter.skill_transient, by_skill, responses)
    swing = 0.0
    if terms.has_transient:
        swing = scatter.transient * dynamics.transient_variance * dynamics.transient_responses
    if skill_elapsed > 0.0:
        lasts = min(1.0 / skill_elapsed, dynamics.transient_responses)
        swing += scatter.skill_transient * dynamics.skill_transient_variance * lasts
    return 1.0 / (1.0 + 2.0 * TYPICAL_INFORMATION * local_loading(terms.item) ** 2 * swing)


@subkernel
def count_first_answer(repeats: Repeats, precision: float) -> None:
    repeats.information += precision


@subkernel
def count_repeat(repeats: Repeats, difference: float, variance: float) -> None:
    """`difference` is from the item's first score, and `variance` is that of one fresh score."""
    repeats.squares += difference**2
    repeats.chance_squares += 2.0 * variance + 1e-6


@subkernel
def seldom_repeats(repeats: Repeats) -> bool:
    """Whether repeated answers are fewer than about a quarter of first ones."""
    return repeats.chance_squares < 0.5 * repeats.information


@subkernel
def consistency(repeats: Repeats) -> float:
    """The correlation between a subject's answers to one item. It is taken as one until shown otherwise."""
    return max(1.0 - repeats.squares / (repeats.chance_squares + 1.0), 0.0)


@subkernel
def repeats_itself(repeats: Repeats) -> bool:
    return consistency(repeats) > 0.5


@subkernel
def blur(repeats: Repeats, variance: float) -> float:
    """The variance to add back to a level that has counted repeated answers as if they were new."""
    if repeats.chance_squares == 0.0:
        return 0.0
    return consistency(repeats) * max(1.0 / (1.0 + max(repeats.information, 0.0)) - variance, 0.0)


def _flattened(mix: Any) -> tuple[float, float]:
    """The slope of the mean score's logit in ability, and the span of scores."""
    slope = attenuation(float(mix["intercept"]["variance"])) * abs(float(mix["slope"]))
    return max(slope, 0.05), float(mix["span"])


def points_between(mix: Any, before: float, change: float) -> float:
    """The change in expected score, out of 100, on the recent items."""
    slope, span = _flattened(mix)
    intercept_mean, intercept_variance = mix["intercept"].item()
    logit = slope * before + attenuation(intercept_variance) * intercept_mean
    return 100 * span * (logistic(max(logit + slope * change, -30)) - logistic(max(logit, -30)))


def logits_between(mix: Any, before: float, after: float, items: int) -> float:
    """The change in ability that takes the mean score over so many items from `before` to `after`."""
    old, new = ((min(max(score, 0), 1) * items + 0.5) / (items + 1) for score in (before, after))
    return (math.log(new / (1 - new)) - math.log(old / (1 - old))) / _flattened(mix)[0]
