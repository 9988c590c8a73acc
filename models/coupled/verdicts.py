"""What the joint solve says of each party. Reading it needs none of the solver's libraries."""

from typing import NamedTuple

import numpy as np

from ogive.models.compiled import F32, F64, Array, Record

# The last two are never reported. UNNAMED is how far the filters of a pool of subjects lag, and INTERACTION
# is one judge's bias for one subject.
SUBJECT, JUDGE, TUTOR, UNNAMED, INTERACTION = range(5)


class JointPoint(Record):
    position: F64
    mean: F32
    sd: F32
    score: F32  # the mean raw score there, as a share
    responses: F32


class PartyEpisode(NamedTuple):
    size: float
    sd: float
    since: float
    since_count: int  # responses before it
    log_odds: float
    is_sure: bool
    is_shared: bool
    is_ambiguous: bool


class Party(NamedTuple):
    role: int
    key: int
    points: bytes  # of `JointPoint`
    episodes: list[PartyEpisode]
    agreement: float  # of a judge's errors with other judges' on the same outputs; NaN if unknown
    group: int  # of subjects that can be compared
    ranks: tuple[int, int, int]  # a subject's own, and its best and worst

    @property
    def trajectory(self) -> Array:
        return np.frombuffer(self.points, JointPoint.dtype)
