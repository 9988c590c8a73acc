"""A subject's versions, and the comparison of one with another that is live at the same time."""

import math
from typing import Annotated

from ogive.models.compiled import F32, F64, I64, U8, Record, subkernel
from ogive.models.filter import Belief
from ogive.models.likelihood import Gaussian

NAME_BYTES = 120
_LIKELY_DIFFERENCE = 0.5  # logits
_SHORTEST_ABSENCE = 200.0


class Residuals(Record):
    """Sums over responses of the log likelihood's slope and curvature at the subject's baseline."""

    gradient: F64
    curvature: F64


class Version(Record):
    """A stint is the time from a version's arrival, or its return, until it has been absent for long."""

    key: I64
    name: Annotated[bytes, f"S{NAME_BYTES}"]
    level: Belief  # while another version has the head
    skill_mean: F32
    responses: I64
    first_time: F64
    last_sequence: I64

    stint_start: I64
    stint_responses: I64
    predecessor: I64
    residuals: Residuals
    predecessor_at_start: Residuals
    alerted_change: F32
    state: U8  # of its comparison with the predecessor: CALM, REGRESSED or SETTLED


@subkernel
def is_live(version: Version, sequence: int) -> bool:
    """Whether its absence is no longer than its share of the traffic explains."""
    usual_gap = (version.last_sequence - version.stint_start + 100.0) / max(version.stint_responses, 1)
    return sequence - version.last_sequence <= max(_SHORTEST_ABSENCE, 20.0 * usual_gap)


@subkernel
def is_beside(version: Version, predecessor: Version, sequence: int) -> bool:
    """Whether a version is a canary: the one before it has gone on answering."""
    return predecessor.last_sequence > version.stint_start and is_live(predecessor, sequence)


@subkernel
def difference(version: Version, predecessor: Version) -> Gaussian:
    """Its ability less its predecessor's, over the time they shared. A change in the traffic cancels."""
    own = version.residuals
    start = version.predecessor_at_start
    mine = max(own.curvature, 1e-6)
    theirs = max(predecessor.residuals.curvature - start.curvature, 1e-6)
    gap = own.gradient / mine - (predecessor.residuals.gradient - start.gradient) / theirs
    return Gaussian(gap, 1.0 / mine + 1.0 / theirs)


@subkernel
def log_odds_of(gap: Gaussian) -> float:
    """A normal-mixture Bayes factor, which may be looked at after every response."""
    total = gap.variance + _LIKELY_DIFFERENCE**2
    return 0.5 * (
        math.log(gap.variance / total) + gap.mean**2 * _LIKELY_DIFFERENCE**2 / (gap.variance * total)
    )
