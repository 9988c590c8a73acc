"""Fits every trajectory model to a table of responses, and ranks them."""

from ogive.analysis.tracing.covariates import read_subjects
from ogive.analysis.tracing.preparation import prepare
from ogive.analysis.tracing.ranking import Tracing, trace

__all__ = ["Tracing", "prepare", "read_subjects", "trace"]
