"""The release gate and cheaper evals, on files or a running service."""

from ogive.analysis.evals.adaptive import AdaptiveEval
from ogive.analysis.evals.benchmark import Benchmark, Estimate
from ogive.analysis.evals.checkpoints import Selection, best_checkpoint
from ogive.analysis.evals.comparison import Comparison, compare
from ogive.analysis.evals.release import GateReport, gate
from ogive.analysis.evals.runs import Run, find_runs, read_run, service_run

__all__ = [
    "AdaptiveEval",
    "Benchmark",
    "Comparison",
    "Estimate",
    "GateReport",
    "Run",
    "Selection",
    "best_checkpoint",
    "compare",
    "find_runs",
    "gate",
    "read_run",
    "service_run",
]
