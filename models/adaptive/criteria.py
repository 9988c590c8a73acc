"""What an item is worth asking, by each selector's criterion."""

import math

from ogive.models.compiled import F32, I32, I64, Flag, Record, subkernel
from ogive.models.items import Item
from ogive.models.likelihood import TINY, fisher_information, logistic, success, success_slope

from .rules import MAAT, Rules


class Offer(Record):
    """An item as selection sees it. Its worth is highest, `peak`, at the ability `location`."""

    key: I64
    row: I32
    graded: Flag
    a: F32
    b: F32
    guess: F32
    slip: F32
    location: F32
    peak: F32
    steepness: F32  # worth is at most peak × bell(steepness × distance)


@subkernel
def bell(x: float) -> float:
    """A bound on 4 σ'(x) = 1 / cosh²(x / 2) that needs no exponential."""
    square = x * x
    return 1.0 / (1.0 + square / 4.0 + square * square / 48.0)


@subkernel
def matches_difficulty(rules: Rules) -> bool:
    """Practice and a-stratification ask for the nearest item, not the most informative."""
    return rules.target_success > 0.0 or rules.stages > 1


@subkernel
def _graded_information(item: Item, a: float, logit: float) -> float:
    """Σ P'ₖ² / Pₖ over the levels of Samejima's graded model."""
    total = 0.0
    above = 1.0
    for level in range(item.cut_count + 1):
        beyond = logistic(logit - item.cuts[level]) if level < item.cut_count else 0.0
        total += (above - beyond) * (1.0 - above - beyond) ** 2
        above = beyond
    return a * a * total


@subkernel
def worth(offer: Offer, item: Item, rules: Rules, theta: float) -> float:
    if matches_difficulty(rules):
        return bell(theta - offer.location)
    if offer.graded:
        information = _graded_information(item, offer.a, offer.a * (theta - offer.b))
        return math.sqrt(information) if rules.selector == MAAT else information
    if rules.selector == MAAT:
        # The expected model change: the mean size of the gradient step that the answer will cause, 2 |P'|.
        known = logistic(offer.a * (theta - offer.b))
        return 2.0 * abs(offer.a) * success_slope(known, offer.guess, offer.slip)
    return fisher_information(offer.a, offer.b, offer.guess, offer.slip, theta)


@subkernel
def _best_logit(offer: Offer, rules: Rules) -> float:
    if rules.target_success > 0.0:
        known = min(max((rules.target_success - offer.guess) / (1.0 - offer.guess - offer.slip), 0.01), 0.99)
        return math.log(known / (1.0 - known))
    if rules.selector == MAAT:
        return 0.0
    # Birnbaum's shift of the information's peak with guessing, and its mirror image for slips.
    return math.log((1.0 + math.sqrt(1.0 + 8.0 * offer.guess)) / (1.0 + math.sqrt(1.0 + 8.0 * offer.slip)))


@subkernel
def locate(offer: Offer, item: Item, rules: Rules) -> None:
    """Sets the offer's location, peak and steepness from its curve."""
    offer.location = offer.b + _best_logit(offer, rules) / offer.a
    if matches_difficulty(rules):
        offer.peak = 1.0
        offer.steepness = 1.0
    elif offer.graded:
        most = offer.a * offer.a / 3.0
        offer.peak = math.sqrt(most) if rules.selector == MAAT else most
        offer.steepness = 0.0
    else:
        offer.peak = worth(offer, item, rules, offer.location)
        offer.steepness = abs(offer.a)


@subkernel
def _level_chance(offer: Offer, item: Item, level: int, theta: float) -> float:
    logit = offer.a * (theta - offer.b)
    if not offer.graded:
        right = success(logit, offer.guess, offer.slip)
        return right if level else 1.0 - right
    above = logistic(logit - item.cuts[level - 1]) if level > 0 else 1.0
    return above - (logistic(logit - item.cuts[level]) if level < item.cut_count else 0.0)


@subkernel
def kullback_leibler(offer: Offer, item: Item, theta: float, length: int) -> float:
    """Chang and Ying's index: KL(P(θ̂) ‖ P(θ)) averaged over θ̂ ± 3/√t, by the midpoint rule."""
    nodes = 8
    reach = 3.0 / math.sqrt(max(length, 1))
    total = 0.0
    for level in range(max(item.cut_count, 1) + 1):
        here = _level_chance(offer, item, level, theta) + TINY
        for node in range(nodes):
            there = _level_chance(offer, item, level, theta + reach * ((2 * node + 1) / nodes - 1.0)) + TINY
            total += here * math.log(here / there)
    return total / nodes
