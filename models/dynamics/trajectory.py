"""From subjects' sites to their trajectory posteriors."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ogive.models.compiled import F32, F64, Array, Record, kernel

from . import kalman
from .prior import Dynamics, move_between
from .sites import MAX_SITES, Site

# Lucky guesses can leave a site with no precision, or less than none.
_LEAST_PRECISION = 1e-3
_PADDING_PRECISION = 1e-12
_WIDTHS = (2, 4, 8, 16, 24, 32, 40, MAX_SITES)
_CELLS_PER_CALL = 200_000


class SmoothedPoint(Record):
    position: F64
    mean: F32
    sd: F32


class History(NamedTuple):
    sites: Array
    axis: int


class Posterior(NamedTuple):
    points: Array
    pace: float  # variance gained over the whole history, beyond the prior's


@kernel
def _set_priors(
    sites: Array, sizes: Array, axes: Array, dynamics: Dynamics, trend: Array, clock: Array, share: Array
) -> None:
    """For each site: the prior's mean and variance, and the share of the history that lies before it."""
    for subject, size in enumerate(sizes):
        own = sites[subject]
        total = 0.0
        for site in own[:size]:
            total += site.responses
        mean = 0.0
        variance = dynamics.level_variance
        middle = 0.0
        responses = 0.0
        for place, site in enumerate(own):
            before = middle
            start = own[place - 1].position if 0 < place < size else site.position
            middle = responses + site.responses / 2.0
            responses = responses + site.responses
            move = move_between(dynamics, axes[subject], start, site.position, before, middle)
            mean = mean + move.mean
            variance = variance + move.variance + site.jump
            trend[subject, place] = mean
            clock[subject, place] = variance
            share[subject, place] = middle / total


def _groups(sizes: Array) -> Iterator[tuple[int, Array]]:
    """Subjects of about one size, few enough at a time to bound the memory of their covariances."""
    widths = np.array(_WIDTHS)[np.searchsorted(_WIDTHS, sizes)]
    for width in np.unique(widths[sizes > 0]).tolist():
        members = np.flatnonzero((widths == width) & (sizes > 0))
        most = _CELLS_PER_CALL // width**2
        yield from ((width, members[start : start + most]) for start in range(0, len(members), most))


def posteriors(histories: Sequence[History], dynamics: Any, *, with_torch: bool = True) -> list[Posterior]:
    """One posterior for each history, with a point for each distinct position."""
    points, counts, paces = posteriors_in_a_row(histories, dynamics, with_torch=with_torch)
    bounds = pairwise([0, *np.cumsum(counts).tolist()])
    return [Posterior(points[a:b], pace) for (a, b), pace in zip(bounds, paces.tolist(), strict=True)]


def posteriors_in_a_row(
    histories: Sequence[History], dynamics: Any, *, with_torch: bool
) -> tuple[Array, Array, Array]:
    """All their points end to end, and for each history the count of its points and its pace."""
    smooth = kalman.smooth
    if with_torch:
        from .gp import smooth  # torch takes seconds to import

    sizes = np.array([len(history.sites) for history in histories], np.int64)
    axes = np.array([history.axis for history in histories], np.int64)
    starts = np.cumsum(sizes) - sizes
    paces = np.zeros(len(sizes))
    points = SmoothedPoint.zeros(sizes.sum())
    is_kept = np.zeros(sizes.sum(), bool)
    for width, members in _groups(sizes):
        length = width * Site.dtype.itemsize
        padded = b"".join([histories[m].sites.tobytes().ljust(length, b"\0") for m in members.tolist()])
        sites = np.frombuffer(padded, Site.dtype).reshape(-1, width)
        trend, clock, share = np.empty((3, *sites.shape))
        _set_priors(sites, sizes[members], axes[members], dynamics, trend, clock, share)
        is_real = sites["responses"] > 0
        precision = np.where(is_real, np.maximum(sites["precision"], _LEAST_PRECISION), _PADDING_PRECISION)
        mean, variance, paces[members] = smooth(
            clock, share, precision.astype(float), sites["shift"] - precision * trend
        )

        is_last_there = is_real.copy()
        is_last_there[:, :-1] &= ~is_real[:, 1:] | (np.diff(sites["position"]) != 0)
        places = (starts[members, None] + np.arange(width))[is_last_there]
        is_kept[places] = True
        points["position"][places] = sites["position"][is_last_there]
        points["mean"][places] = (trend + mean + sites["practice"])[is_last_there]
        points["sd"][places] = np.sqrt(variance + sites["blur"])[is_last_there]
    before = np.append(0, np.cumsum(is_kept))
    return points.compress(is_kept), before[starts + sizes] - before[starts], paces
