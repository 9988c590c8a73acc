"""The release gate and cheaper evals, on files or a running service."""

from .comparison import Change, Comparison, compare
from .runs import Run, find_runs, read_run, service_run

__all__ = ["Change", "Comparison", "Run", "compare", "find_runs", "read_run", "service_run"]
