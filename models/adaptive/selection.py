"""Chooses the next item from a catalog."""

from typing import Annotated, NamedTuple

from ogive.models.compiled import F32, F64, I32, I64, Array, Record, subkernel
from ogive.models.hash_index import HashIndex, find, scramble, uniform
from ogive.models.items import Noise

from .catalog import LATECOMERS, NEW_ITEMS, Catalog, Shared, describe
from .criteria import Offer, bell, kullback_leibler, matches_difficulty, worth
from .rules import KULLBACK_LEIBLER, MAAT, RANDOM, Rules

_KL_SHORTLIST = 32
_MAAT_SHORTLIST = 10
# Open items weighed on each side of the ability in one stratum. Where there are more, they are nearly alike.
_LOOKS = 16
# A walk that has found an open item ends at this many closed ones in a row, which bounds its cost.
_LONGEST_GAP = 48
_RANDOM_DRAWS = 32
_PRACTICE_SPACING = 10
_STRATA = 16
# Each subject may see a random share of the bank, a little under the cap, so that the cap holds in a burst.
_EXPOSURE_MARGIN = 0.9


class ClosedRange(Record):
    start: I32
    end: I32


class ClosedRanges(Record):
    """Stretches of a catalog that a subject cannot be asked, so that a long history is skipped at once."""

    edition: I64
    ranges: Annotated[Array, ClosedRange, 2 * _STRATA]


class Choice(Record):
    worth: F32
    offer: Offer


class Shortlist(Record):
    size: I32
    limit: I32
    bar: F64  # what an offer must beat to enter
    choices: Annotated[Array, Choice, _KL_SHORTLIST]
    spare: Offer


class Taker(NamedTuple):
    """A subject in the middle of a test."""

    key: int
    theta: float
    sequence: int
    session: int
    length: int  # of this session so far
    items: HashIndex
    skills: HashIndex
    closed: ClosedRanges


class Search(NamedTuple):
    rules: Rules
    noise: Noise
    tests: float  # begun on this scale so far
    shared: Shared
    catalog: Catalog
    shortlist: Shortlist


@subkernel
def _is_open(offer: Offer, taker: Taker, search: Search, choices: int) -> bool:
    rules = search.rules
    seen = find(taker.items, offer.key)
    if seen >= 0:
        if rules.target_success == 0.0:
            return False
        responses_since = (taker.sequence - taker.items.rows[seen].last_sequence) & 0xFFFF
        if responses_since < min(_PRACTICE_SPACING, choices // 2):
            return False
    if rules.exposure_cap == 0.0:
        return True
    drawn = uniform(taker.key + taker.session, offer.key) < _EXPOSURE_MARGIN * rules.exposure_cap
    return drawn and search.shared.item_terms[offer.row].responses <= rules.exposure_cap * search.tests


@subkernel
def _consider(shortlist: Shortlist, offer: Offer, value: float) -> None:
    if value <= shortlist.bar:
        return
    shortlist.size = min(shortlist.size + 1, shortlist.limit)
    place = shortlist.size - 1
    while place > 0 and shortlist.choices[place - 1].worth < value:
        shortlist.choices[place] = shortlist.choices[place - 1]
        place -= 1
    shortlist.choices[place].worth = value
    shortlist.choices[place].offer = offer
    if shortlist.size == shortlist.limit:
        shortlist.bar = shortlist.choices[shortlist.size - 1].worth


@subkernel
def _past(closed: ClosedRange, place: int, direction: int) -> int:
    if closed.start <= place < closed.end:
        return closed.end if direction > 0 else closed.start - 1
    return place


@subkernel
def _walk(number: int, place: int, direction: int, taker: Taker, search: Search) -> None:
    """Weighs a stratum's offers from `place` outwards, until none further out can enter the shortlist."""
    stratum = search.catalog.strata[number]
    offers = search.catalog.offers
    shortlist = search.shortlist
    ranges = taker.closed.ranges
    first = 2 * (number % _STRATA)
    own, other = (ranges[first], ranges[first + 1]) if direction > 0 else (ranges[first + 1], ranges[first])
    choices = search.catalog.strata[-1].end
    looks = 0
    origin = place
    gap_start = place
    skipped = 0
    while looks < _LOOKS:
        place = _past(other, _past(own, place, direction), direction)
        if looks == 0:
            skipped = abs(place - origin)
        if not stratum.start <= place < stratum.end or (looks > 0 and abs(place - gap_start) > _LONGEST_GAP):
            break
        offer = offers[place]
        if stratum.peak * bell(stratum.steepness * (offer.location - taker.theta)) <= shortlist.bar:
            break
        place += direction
        if _is_open(offer, taker, search, choices):
            _consider(
                shortlist, offer, worth(offer, search.shared.items[offer.row], search.rules, taker.theta)
            )
            looks += 1
            gap_start = place
    own.start = origin if direction > 0 else origin - skipped + 1
    own.end = own.start + skipped


@subkernel
def _first_at_or_above(offers: Array, start: int, end: int, theta: float) -> int:
    while start < end:
        middle = (start + end) // 2
        if offers[middle].location < theta:
            start = middle + 1
        else:
            end = middle
    return start


@subkernel
def _draw(start: int, end: int, taker: Taker, search: Search) -> None:
    for draw in range(_RANDOM_DRAWS if end > start else 0):
        offer = search.catalog.offers[start + scramble(taker.key + draw, taker.sequence) % (end - start)]
        if _is_open(offer, taker, search, end - start):
            _consider(search.shortlist, offer, 1.0)
            return


@subkernel
def _search_pool(number: int, at_random: bool, taker: Taker, search: Search) -> None:
    catalog = search.catalog
    pool = catalog.pools[number]
    if at_random and pool.end_stratum > pool.first_stratum:
        _draw(
            catalog.strata[pool.first_stratum].start, catalog.strata[pool.end_stratum - 1].end, taker, search
        )
        if search.shortlist.size > 0:
            return
    for place in range(pool.first_stratum, pool.end_stratum):
        stratum = catalog.strata[place]
        if stratum.peak <= search.shortlist.bar:
            return
        middle = _first_at_or_above(catalog.offers, int(stratum.start), int(stratum.end), taker.theta)
        _walk(place, middle, 1, taker, search)
        _walk(place, middle - 1, -1, taker, search)


@subkernel
def _asked_this_session(taker: Taker, skill_key: int) -> int:
    row = find(taker.skills, skill_key)
    is_current = row >= 0 and taker.skills.rows[row].session == taker.session & 0xFFFF
    return int(taker.skills.rows[row].in_session) if is_current else 0


@subkernel
def _neediest_area(taker: Taker, pools: Array, stages: int, tried: int) -> int:
    """The content area furthest behind its share, among those whose bit is not set in `tried`."""
    neediest = 0
    largest = -1e300
    for area in range((len(pools) + NEW_ITEMS) // stages):
        pool = pools[area * stages]
        lack = -1e9  # the items in no area come last
        if pool.share:
            lack = pool.share * (taker.length + 1) - _asked_this_session(taker, pool.skill_key)
        if not tried >> area & 1 and lack > largest:
            neediest = area
            largest = lack
    return neediest


@subkernel
def _search_catalog(taker: Taker, search: Search) -> None:
    rules = search.rules
    pools = search.catalog.pools
    shortlist = search.shortlist
    at_random = rules.selector == RANDOM
    stages = max(rules.stages, 1)
    period = rules.new_item_period
    if period > 0 and (taker.sequence + scramble(taker.key, 0) % period) % period == 0:
        _search_pool(NEW_ITEMS, True, taker, search)
    stage = min(taker.length * stages // max(rules.max_items, 1), stages - 1)
    tried = 0
    for _ in range((len(pools) + NEW_ITEMS) // stages):
        area = _neediest_area(taker, pools, stages, tried)
        tried |= 1 << area
        for later in range(stages):
            if shortlist.size == 0:
                _search_pool(area * stages + (stage + later) % stages, at_random, taker, search)
    for last_resort in (NEW_ITEMS, LATECOMERS):
        if shortlist.size == 0:
            _search_pool(last_resort, at_random, taker, search)


@subkernel
def _search_candidates(candidates: Array, taker: Taker, search: Search) -> None:
    offer = search.shortlist.spare
    rules = search.rules
    for row in candidates:
        describe(offer, int(row), search.shared, search.noise, rules)
        may_be_served = offer.key != 0 and not search.shared.items[row].withheld
        if may_be_served and _is_open(offer, taker, search, len(candidates)):
            value = worth(offer, search.shared.items[row], rules, taker.theta)
            drawn = uniform(taker.key + taker.sequence, offer.key)
            _consider(search.shortlist, offer, drawn if rules.selector == RANDOM else value)


@subkernel
def _coverage_gain(offer: Offer, taker: Taker, shared: Shared) -> float:
    """MAAT's diversity: how much the item adds to Σ n / (n + 1) over the skills' counts in this test."""
    skills = shared.skill_sets[shared.items[offer.row].skill_set]
    gain = 0.0
    for skill in skills.rows[: skills.size]:
        asked = _asked_this_session(taker, shared.skill_keys[skill])
        gain += 1.0 / ((asked + 1) * (asked + 2))
    return gain


@subkernel
def _winner(taker: Taker, search: Search) -> int:
    """The second stage of the selectors that have one. Ties go to the first stage's order."""
    best = 0
    highest = -1.0
    for place in range(search.shortlist.size if search.shortlist.size > 1 else 0):
        offer = search.shortlist.choices[place].offer
        if search.rules.selector == MAAT:
            value = _coverage_gain(offer, taker, search.shared)
        else:
            value = kullback_leibler(offer, search.shared.items[offer.row], taker.theta, taker.length)
        if value > highest:
            best = place
            highest = value
    return int(search.shortlist.choices[best].offer.key)


@subkernel
def _prepare(taker: Taker, search: Search) -> None:
    rules = search.rules
    shortlist = search.shortlist
    shortlist.size = 0
    shortlist.bar = -1.0
    shortlist.limit = 1
    if not matches_difficulty(rules) and rules.selector in (KULLBACK_LEIBLER, MAAT):
        shortlist.limit = _MAAT_SHORTLIST if rules.selector == MAAT else _KL_SHORTLIST
    items_reopen = rules.target_success > 0.0 or rules.exposure_cap > 0.0
    if items_reopen or taker.closed.edition != search.catalog.edition:
        taker.closed.edition = search.catalog.edition
        for closed in taker.closed.ranges:
            closed.start = 0
            closed.end = 0


@subkernel
def select(taker: Taker, search: Search, candidates: Array, only_candidates: bool) -> int:
    """The key of the item to ask next, or 0 if none is left."""
    _prepare(taker, search)
    if only_candidates:
        _search_candidates(candidates, taker, search)
    else:
        _search_catalog(taker, search)
    return _winner(taker, search) if search.shortlist.size > 0 else 0
