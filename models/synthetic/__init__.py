"""Generates subjects like those of a log, and measures how like them they are."""

from .log import SequenceLog
from .population import FittedPopulation, fit_population
from .realism import Gaps, SampleStatistics, gaps_between, sample_statistics

__all__ = [
    "FittedPopulation",
    "Gaps",
    "SampleStatistics",
    "SequenceLog",
    "fit_population",
    "gaps_between",
    "sample_statistics",
]
