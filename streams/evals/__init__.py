"""The release gate and cheaper evals, on files or a running service."""

from .adaptive import AdaptiveEval
from .benchmark import Benchmark, Estimate
from .comparison import Comparison, compare
from .runs import Run, find_runs, read_run, service_run

__all__ = [
    "AdaptiveEval",
    "Benchmark",
    "Comparison",
    "Estimate",
    "Run",
    "compare",
    "find_runs",
    "read_run",
    "service_run",
]
