"""The part of a scale that only its owner changes."""

from typing import Annotated

from ogive.models.compiled import I32, I64, Array, Record
from ogive.models.dynamics.prior import AXES, Dynamics, TrendPosterior
from ogive.models.items import Noise


class Fitted(Record):
    bank_version: I32
    dynamics: Dynamics
    noise: Noise
    trend_posteriors: Annotated[Array, TrendPosterior, len(AXES)]
    refitted_at: I64  # responses, at the last fit of the guess and slip rates
    dynamics_at: I64  # and at that of the dynamics
    edition: I32  # counts the changes after which the same ability gives other answers
