"""How a scale's subjects are spread in ability. Workers count changes, which add up in any order."""

from typing import Annotated

import numpy as np

from ogive.models.compiled import I64, Array, Record, kernel

_BINS, _WIDTH = 160, 0.1
_CENTRES = (np.arange(_BINS) - (_BINS - 1) / 2) * _WIDTH


class PopulationStats(Record):
    tests: I64
    forecasts: I64  # registered
    scored: I64
    covered: I64  # by their interval
    log_score: I64  # of those scored, in hundredths
    subjects: Annotated[Array, I64, _BINS]


@kernel
def count_subject(population: PopulationStats, theta: float, change: int) -> None:
    population.subjects[int(min(max(theta / _WIDTH + _BINS / 2, 0.0), _BINS - 1.0))] += change


def mean_ability(subjects: Array) -> float:
    return float(np.average(_CENTRES, weights=subjects))


def ability_quantiles(subjects: Array, levels: tuple[float, ...]) -> list[float]:
    below = np.cumsum(subjects)
    wanted = np.array(levels) * below[-1]
    bins = np.searchsorted(below, wanted)
    return list(_CENTRES[bins] + _WIDTH * (0.5 - (below[bins] - wanted) / subjects[bins]))
