"""Generates subjects like those of a log, and measures how like them they are."""

from .log import Log
from .population import Population, fit_population
from .realism import Gaps, Portrait, gaps_between, portraits

__all__ = ["Gaps", "Log", "Population", "Portrait", "fit_population", "gaps_between", "portraits"]
