"""Ability as a Gaussian random walk with no trend (Martin and Quinn, 2002)."""

from dataclasses import dataclass
from typing import Self

from ogive.models.state_space import Process

from .kalman import run_filter
from .log import Trace, TracingLog
from .rasch import Rasch, rasch_ranges, trace_of
from .search import Range, maximise_likelihood, sample_of


@dataclass(frozen=True)
class RandomWalk(Rasch):
    """θ(t + d) = θ(t) + N(0, wander × d)."""

    wander: float  # the process variance, under the name that `ogive trace` reports it by

    @classmethod
    def fit(cls, log: TracingLog, seed: int = 0) -> Self:
        wander = Range(start=0.5 / log.span, low=1e-4 / log.span, high=1e3 / log.span)
        return cls(**maximise_likelihood(cls, rasch_ranges(log) | {"wander": wander}, sample_of(log, seed)))

    def predict(self, log: TracingLog) -> Trace:
        return trace_of(run_filter(self, Process(process_variance=self.wander), log))
