"""The logs of eval tools as runs of scored samples. Nothing here imports Polars or NumPy."""

from .finding import describe, is_eval_log, read_runs
from .runs import Run, RunInfo

__all__ = ["Run", "RunInfo", "describe", "is_eval_log", "read_runs"]
