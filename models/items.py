"""What is fixed about an item, and how a score on it becomes a trial."""

from typing import Annotated

from .bank import MAX_THRESHOLDS
from .compiled import F32, I32, I64, U8, Array, Flag, Record, subkernel, wide
from .likelihood import COUNT, GRADE, Gaussian, Trial, attenuation, success

ONE_OFF = 0  # the row of items that stands for every prompt without a name


class Item(Record):
    key: I64  # 0 stands for every one-off prompt
    skill_set: I32
    listed: Flag  # in the user's bank
    supplied: Flag  # its a and b came from the user, and stay fixed
    withheld: Flag  # it has changed, so it is not served and says nothing of ability
    shift: F32  # of its logit, since it changed
    score_type: U8
    predicted: Flag  # it started from a prior of its own, and is still learned
    guess: F32  # NaN: the scale's rate
    slip: F32
    cut_count: U8
    cuts: Annotated[Array, F32, MAX_THRESHOLDS]  # a (threshold - b), rising


class Noise(Record):
    """A scale's rates, for items that state none."""

    guess: F32
    slip: F32


@subkernel
def rates_of(item: Item, noise: Noise) -> tuple[float, float]:
    if item.cut_count > 0:
        return 0.0, 0.0
    guess = noise.guess if item.guess != item.guess else item.guess
    slip = noise.slip if item.slip != item.slip else item.slip
    return wide(guess), wide(min(slip, 0.99 - guess))


@subkernel
def trial_of(item: Item, noise: Noise, points: float, out_of: float, score_type: int) -> Trial:
    """The likelihood of `points` above the lowest score, as a function of the item's logit."""
    guess, slip = rates_of(item, noise)
    if score_type == COUNT:
        return Trial(1.0, 0.0, 0.0, guess, slip, points, out_of - points)
    share = points / out_of
    if score_type != GRADE or item.cut_count == 0:
        return Trial(1.0, 0.0, 0.0, guess, slip, share, 1.0 - share)
    top = int(item.cut_count)
    level = round(share * top)
    below = wide(item.cuts[max(level - 1, 0)])
    above = wide(item.cuts[min(level, top - 1)])
    return Trial(1.0, -below, above - below, 0.0, 0.0, 1.0 if level > 0 else 0.0, 1.0 if level < top else 0.0)


@subkernel
def expected_share(item: Item, noise: Noise, logit: Gaussian) -> float:
    """The expected score, as a share of the item's range."""
    kappa = attenuation(logit.variance)
    guess, slip = rates_of(item, noise)
    if item.cut_count == 0:
        return success(kappa * logit.mean, guess, slip)
    total = 0.0
    for cut in item.cuts[: item.cut_count]:
        total += success(kappa * (logit.mean - cut), guess, slip)
    return total / item.cut_count
