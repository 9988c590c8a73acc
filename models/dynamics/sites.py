"""A subject's evidence over time, as a bounded list of Gaussian sites in order of position."""

from typing import NamedTuple

from ogive.models.compiled import F32, F64, Array, Record, kernel, subkernel, wide
from ogive.models.likelihood import Gaussian, Tilt

from .prior import ORDER, TIME, Dynamics, move_between, process_variance_along

MAX_SITES = 48
_FEWEST_RESPONSES = 5.0
_NEGLIGIBLE_PROCESS_VARIANCE = 1e-3


class Site(Record):
    """Responses that say exp(shift × level - precision × level² / 2) about the level at one position."""

    position: F64  # of its latest response
    responses: F32
    precision: F32
    shift: F32
    jump: F32  # variance of a known break just before it: a new version, or a detected change
    practice: F32  # what practice had added to the level
    blur: F32  # variance that repeated answers could not really remove
    lift: F32  # with `shift`, it covers the whole ability: transient effects, skills and practice too


class NaturalParams(NamedTuple):
    precision: float
    shift: float  # precision × mean


@subkernel
def site_of(prior: Gaussian, found: Tilt) -> NaturalParams:
    """What one response said about the level: the posterior divided by the prior."""
    kept = 1.0 - prior.variance * found.curvature
    return NaturalParams(found.curvature / kept, (found.gradient + prior.mean * found.curvature) / kept)


@subkernel
def _absorb(site: Site, other: Site) -> None:
    if other.position >= site.position:
        site.position = other.position
        site.practice = other.practice
        site.blur = other.blur
    site.responses += other.responses
    site.precision += other.precision
    site.shift += other.shift
    site.lift += other.lift


@subkernel
def _belongs(new: Site, site: Site, responses: float, axis: int, dynamics: Dynamics) -> bool:
    if new.jump > 0.0:
        return False
    if axis != ORDER and new.position == site.position:
        return True
    has_room = site.responses < max(_FEWEST_RESPONSES, responses / MAX_SITES)
    if not has_room:
        return False
    return process_variance_along(dynamics, axis, site.position, new.position) < _NEGLIGIBLE_PROCESS_VARIANCE


@subkernel
def _most_alike(sites: Array, responses: float, axis: int, dynamics: Dynamics) -> int:
    """The first of the two neighbours that lose least by being merged."""
    best = 0
    least = 1e300
    for place in range(len(sites) - 1):
        left = sites[place]
        right = sites[place + 1]
        share = (left.responses + right.responses) / responses
        process_variance = process_variance_along(dynamics, axis, left.position, right.position)
        cost = share * (share + process_variance) + right.jump
        if cost < least:
            best = place
            least = cost
    return best


@subkernel
def add_site(
    sites: Array, size: int, new: Site, responses: float, axis: int, dynamics: Dynamics
) -> tuple[int, int]:
    """Files `new` among `sites[:size]`, which has room for one more.

    Returns the new size and the first place that changed.
    """
    place = size
    while place > 0 and sites[place - 1].position > new.position:
        place -= 1
    for neighbour in range(max(place - 1, 0), min(place + 1, size)):
        if _belongs(new, sites[neighbour], responses, axis, dynamics):
            _absorb(sites[neighbour], new)
            return size, neighbour
    for later in range(size, place, -1):
        sites[later] = sites[later - 1]
    sites[place] = new
    if size + 1 < MAX_SITES:
        return size + 1, place
    merged = _most_alike(sites[: size + 1], responses, axis, dynamics)
    _absorb(sites[merged], sites[merged + 1])
    sites[merged].jump += sites[merged + 1].jump
    for later in range(merged + 1, size):
        sites[later] = sites[later + 1]
    return size, min(place, merged)


class Hindsight(NamedTuple):
    level: Gaussian
    practice: float


@subkernel
def look_back(sites: Array, time: float, dynamics: Dynamics) -> Hindsight:
    """What the sites on both sides say of a time: a Kalman filter from each end."""
    mean = 0.0
    variance = dynamics.level_variance
    practice = 0.0
    start = time
    middle = 0.0
    responses = 0.0
    place = 0
    while place < len(sites) and sites[place].position <= time:
        site = sites[place]
        before = middle
        middle = responses + site.responses / 2.0
        responses += site.responses
        move = move_between(dynamics, TIME, min(start, site.position), site.position, before, middle)
        mean = mean + move.mean
        variance = variance + move.variance + site.jump
        narrowing = 1.0 + variance * max(site.precision, 0.0)
        mean = (mean + variance * site.shift) / narrowing
        variance = variance / narrowing
        practice = wide(site.practice)
        start = site.position
        place += 1
    move = move_between(dynamics, TIME, start, time, middle, responses)
    mean = mean + move.mean
    variance = variance + move.variance

    for site in sites[place:]:
        responses += site.responses
    precision = 0.0
    shift = 0.0
    for later in range(len(sites) - 1, place - 1, -1):
        site = sites[later]
        start = sites[later - 1].position if later > place else time
        responses -= site.responses
        before = responses - (sites[later - 1].responses / 2.0 if later > place else 0.0)
        move = move_between(dynamics, TIME, start, site.position, before, responses + site.responses / 2.0)
        precision += max(site.precision, 0.0)
        kept = 1.0 / (1.0 + precision * (move.variance + site.jump))
        shift = kept * (shift + site.shift - precision * move.mean)
        precision *= kept
    narrowing = 1.0 + variance * precision
    return Hindsight(Gaussian((mean + variance * shift) / narrowing, variance / narrowing), practice)


@kernel
def place_of_break(sites: Array, responses_since: float) -> int:
    """The site that starts nearest to a point so many responses ago; `len(sites)` for one yet to come."""
    place = len(sites)
    while place > 1 and responses_since > sites[place - 1].responses / 2:
        place -= 1
        responses_since -= sites[place].responses
    return place
