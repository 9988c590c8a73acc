"""Fits every trajectory model to a table of responses, and ranks them."""

from .covariates import read_subjects
from .preparation import prepare
from .ranking import Tracing, trace

__all__ = ["Tracing", "prepare", "read_subjects", "trace"]
