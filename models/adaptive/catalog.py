"""The items that may be served, arranged so that the best one is found in O(log² n).

Items are split into pools: one for each content area and stage of the test, and one each for items still
being calibrated and for items that arrived after the arrangement. A pool is cut into strata of falling peak
worth and doubling size, and each stratum is sorted by location.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

import numpy as np

from ogive.models.bank import MAX_SKILLS
from ogive.models.compiled import F32, F64, I32, I64, Array, Record, kernel, subkernel
from ogive.models.filter import ScaleTerms, is_pooled
from ogive.models.items import Noise, rates_of
from ogive.models.likelihood import attenuation

from .criteria import Offer, locate
from .rules import Rules

NEW_ITEMS, LATECOMERS = -2, -1  # places in `pools`
_FIRST_STRATUM = 16
_FLATTEST = 0.01
_arrangements = itertools.count(1)


class SkillSet(Record):
    size: I32
    rows: Annotated[Array, I32, MAX_SKILLS]


class Shared(NamedTuple):
    """A scale's items and skills, with what has been learned of them."""

    scale_terms: Array  # one `ScaleTerms`
    items: Array
    item_terms: Array
    skill_keys: Array
    skill_terms: Array
    skill_sets: Array


class Stratum(Record):
    start: I32
    end: I32
    peak: F32
    steepness: F32


class Pool(Record):
    first_stratum: I32
    end_stratum: I32
    skill_key: I64
    share: F64  # of the test, for a content area


class Catalog(NamedTuple):
    offers: Array
    strata: Array
    pools: Array  # area × stages + stage, then NEW_ITEMS and LATECOMERS
    edition: int


class Area(NamedTuple):
    skill_key: int
    share: float
    members: Array  # a flag for each item


@subkernel
def describe(offer: Offer, row: int, shared: Shared, noise: Noise, rules: Rules) -> None:
    """Fills in an item's offer. An uncertain item has a flatter curve, since its answers say less."""
    item = shared.items[row]
    terms = shared.item_terms[row]
    slope = terms.slope.mean if abs(terms.slope.mean) > _FLATTEST else _FLATTEST
    offer.key = item.key
    offer.row = row
    offer.graded = item.cut_count > 0
    offer.a = slope * attenuation(terms.easiness.variance)
    offer.b = -(terms.easiness.mean + item.shift) / slope - pooled_easiness(shared, row)
    offer.guess, offer.slip = rates_of(item, noise)
    locate(offer, item, rules)


@subkernel
def pooled_easiness(shared: Shared, row: int) -> float:
    if not is_pooled(shared.items[row]):
        return 0.0
    scale: ScaleTerms = shared.scale_terms[0]
    skills = shared.skill_sets[shared.items[row].skill_set]
    total = scale.intercept.mean
    for skill in skills.rows[: skills.size]:
        total += shared.skill_terms[skill].easiness.mean / skills.size
    return total


@kernel
def describe_all(offers: Array, rows: Array, shared: Shared, noise: Noise, rules: Rules) -> None:
    for place, row in enumerate(rows):
        describe(offers[place], row, shared, noise, rules)


def arrange(offers: Array, is_new: Array, areas: Sequence[Area], stages: int, room: int) -> Catalog:
    """Builds a catalog, with `room` for latecomers. Items in no area form one more, of share zero."""
    is_settled = unassigned = ~is_new
    for area in areas:
        unassigned = unassigned & ~area.members
    members = [
        (area, stage)
        for area in [*areas, Area(0, 0.0, unassigned)]
        for stage in _stages(offers, (area.members & is_settled).nonzero()[0], stages)
    ]
    members.append((Area(0, 0.0, is_new), is_new.nonzero()[0]))

    order: list[Array] = [np.empty(0, np.intp)]
    strata: list[tuple[int, int, float, float]] = []
    pools: list[tuple[int, int, int, float]] = []
    peaks = offers["peak"]
    steepness = offers["steepness"]
    end = 0
    for area, places in members:
        first = len(strata)
        for stratum in _strata(offers, places):
            order.append(stratum)
            start = end
            end = end + len(stratum)
            strata.append((start, end, peaks[stratum].max(), steepness[stratum].min()))
        pools.append((first, len(strata), area.skill_key, area.share))
    pools.append((len(strata), len(strata) + 1, 0, 0.0))
    strata.append((end, end, np.inf, 0.0))

    arranged = Offer.zeros(end + room)
    offers.take(np.concatenate(order), out=arranged[:end], mode="clip")  # other modes copy twice
    return Catalog(
        arranged, np.array(strata, Stratum.dtype), np.array(pools, Pool.dtype), next(_arrangements)
    )


def _stages(offers: Array, places: Array, stages: int) -> list[Array]:
    """a-stratification (Chang and Ying, 1999) saves the steepest items for the end of the test."""
    if stages <= 1:
        return [places]
    return np.array_split(places[np.argsort(np.abs(offers["a"][places]), kind="stable")], stages)


def _strata(offers: Array, places: Array) -> Iterator[Array]:
    rest = places[(-offers["peak"][places]).argsort(kind="stable")]
    size = _FIRST_STRATUM
    while len(rest):
        stratum = rest[:size]
        rest = rest[size:]
        size = 2 * size
        yield stratum[offers["location"][stratum].argsort(kind="stable")]
