"""The service's own filter as a trajectory model. It needs no fit, and a log already carries its one pass."""

from typing import Self

from .log import Trace, TracingLog


class ServiceFilter:
    @classmethod
    def fit(cls, log: TracingLog, seed: int = 0) -> Self:
        return cls()

    def predict(self, log: TracingLog) -> Trace:
        if log.filtered is None:
            raise ValueError(
                "the log has not been through the filter; `ogive.streams.tracing.prepare` does that"
            )
        return log.filtered

    @property
    def parameters(self) -> dict[str, float]:
        return {}

    @property
    def free_parameters(self) -> int:
        """None are free: all that it learns, it learns from earlier responses."""
        return 0
