"""Counts the events of learning platforms that hold no response."""

from collections import Counter
from functools import cache
from typing import get_args

import prometheus_client

from ogive.formats.platforms.outcomes import Reason

from .worker import Worker


class SkipCounter:
    """The metric of events that hold no item's score. A worker has one, for all its sources."""

    def __init__(self, worker: Worker) -> None:
        about, registry = "Events that hold no item's score.", worker.metrics.registry
        self._counter = prometheus_client.Counter(
            "ogive_skipped", about, ["source", "reason"], registry=registry
        )

    def add(self, source: str, skipped: Counter[Reason]) -> None:
        for reason in get_args(Reason):
            self._counter.labels(source, reason).inc(skipped[reason])


skip_counter_of = cache(SkipCounter)
