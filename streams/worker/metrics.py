"""Prometheus metrics. The hot path adds to plain counters once a batch; a scrape turns them into families."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import get_args

import numpy as np
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from ogive.engine.monitor.joint_alerts import who_is
from ogive.models.compiled import Array
from ogive.models.coupled.verdicts import JUDGE, TUTOR
from ogive.schema.events import Cause
from ogive.schema.outputs import Alert
from ogive.state.scale.joint_model import JointModelState
from ogive.state.scale.population import ability_quantiles, mean_ability
from ogive.state.scale.scale import Scale

MAX_SCALE_LABELS = 100
MAX_PARTY_LABELS = 20  # judges, and tutors, on each scale
OTHER_SCALES = "__other__"
QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
_LATENCY_BOUNDS = np.array([0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, np.inf])

Series = Mapping[tuple[str, ...], float]


class Metrics(Collector):
    def __init__(self) -> None:
        self.responses, self.errors, self.duplicates, self.alerts = (
            Counter[tuple[str, ...]]() for _ in range(4)
        )
        self.rejected = Counter[tuple[str, ...]]({(cause,): 0 for cause in get_args(Cause)})
        self.delivery_failures = Counter[tuple[str, ...]]({("webhook",): 0, ("alertmanager",): 0})
        self.forwarded = self.failures = self.posteriors = self.partitions = 0
        self.gaps = Counter[tuple[str, ...]]({("retention",): 0, ("topic_deleted",): 0})
        self.missed_records = 0
        self.lag: dict[int, int] = {}
        self.is_reading: Callable[[], bool] = lambda: True
        self.claimed: Callable[[], list[int]] = list
        self.on_erased: Callable[[set[bytes]], None] = lambda _: None
        self.stale_posteriors: Callable[[], int] = int
        self.undelivered: Callable[[], int] = int
        self.firing: Callable[[], list[Alert]] = list
        self.scales: Callable[[], dict[str, Scale]] = dict  # those that this worker owns
        self.solved: Callable[[JointModelState], int] = lambda _: 0
        self._latencies, self._latency_sum = np.zeros(len(_LATENCY_BOUNDS), np.int64), 0.0
        self._labels: dict[str, str] = {}
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def label(self, scale: str) -> str:
        if scale not in self._labels and len(self._labels) < MAX_SCALE_LABELS:
            self._labels[scale] = scale
            # A series that does not start at zero hides its first count from `increase`.
            for counts in self.responses, self.errors, self.duplicates:
                counts[scale,] = 0
            self.alerts.update({(scale, kind): 0 for kind in ("regression", "improvement", "drift")})
        return self._labels.get(scale, OTHER_SCALES)

    def observe_latencies(self, arrivals: Array) -> None:
        waits = np.maximum(time.time() - arrivals, 0.0)
        self._latencies += np.bincount(_LATENCY_BOUNDS.searchsorted(waits), minlength=len(_LATENCY_BOUNDS))
        self._latency_sum += float(waits.sum())

    def owned_scales(self) -> dict[str, Scale]:
        """Those with a label. There are none in a rebalance, when the next owner may already export them."""
        scales = self.scales() if self.is_reading() else {}
        return {name: scales[name] for name in sorted(scales) if self.label(name) != OTHER_SCALES}

    def collect(self) -> Iterator[Metric]:
        yield from self._traffic()
        yield from self._backlog()
        yield from self._alerts()
        yield from self._abilities()

    def _traffic(self) -> Iterator[Metric]:
        yield counter("responses", "Responses taken, errors included.", ["scale"], self.responses)
        yield counter("errors", "Responses that reported an error.", ["scale"], self.errors)
        yield counter("duplicates", "Responses whose id had been seen.", ["scale"], self.duplicates)
        yield counter("rejected", "Records that could not be used.", ["cause"], self.rejected)
        yield counter("forwarded", "Records moved to their subject's partition.", [], {(): self.forwarded})
        bounds = [f"{bound:g}".replace("inf", "+Inf") for bound in _LATENCY_BOUNDS]
        buckets = list(zip(bounds, np.cumsum(self._latencies).tolist(), strict=True))
        about = "From a record's time stamp to its decision being written."
        yield HistogramMetricFamily("ogive_decision_latency_seconds", about, buckets, self._latency_sum)

    def _backlog(self) -> Iterator[Metric]:
        owned: Series = {(str(partition),): 1 for partition in self.claimed() if self.is_reading()}
        lag: Series = {(str(partition),): records for partition, records in self.lag.items()}
        stale: Series = {(): self.stale_posteriors()}
        yield gauge("partitions", "Partitions of the responses, over all workers.", [], {(): self.partitions})
        yield gauge("partition_owned", "1 for each partition that this worker reads.", ["partition"], owned)
        yield counter("failures", "Times that a partition had to be claimed again.", [], {(): self.failures})
        yield counter("gaps", "Times that a partition lacked records not yet read.", ["cause"], self.gaps)
        missed: Series = {(): self.missed_records}
        yield counter("missed_records", "Records that retention removed before they were read.", [], missed)
        yield gauge("consumer_lag", "Records not yet committed.", ["partition"], lag)
        yield gauge("stale_posteriors", "Subjects whose stored trajectory is out of date.", [], stale)
        yield counter("posteriors", "Trajectories computed and stored.", [], {(): self.posteriors})

    def _alerts(self) -> Iterator[Metric]:
        labels = ["scale", "kind", "role", "basis", "severity"]
        firing = Counter[tuple[str, ...]](
            (self.label(alert.scale), alert.kind, alert.role, alert.basis, alert.severity)
            for alert in (self.firing() if self.is_reading() else ())
        )
        yield counter("alerts", "Alerts raised.", ["scale", "kind"], self.alerts)
        yield gauge("alerts_firing", "Alerts not resolved, accepted or withdrawn.", labels, firing)
        yield gauge("undelivered_alerts", "Alerts that wait for the webhook.", [], {(): self.undelivered()})
        yield counter(
            "delivery_failures", "Requests with alerts that failed.", ["target"], self.delivery_failures
        )

    def _abilities(self) -> Iterator[Metric]:
        scales = self.owned_scales()
        yield from _parties({name: scale.joint_model for name, scale in scales.items()})
        scored: Series = {(name,): scale.responses for name, scale in scales.items()}
        yield gauge("scored_responses", "Responses with a score, since the scale began.", ["scale"], scored)
        withheld: Series = {(name,): int(scale.fixed["withheld"].sum()) for name, scale in scales.items()}
        yield gauge("items_withheld", "Items that are not served, since they changed.", ["scale"], withheld)
        solved: Series = {
            (name,): self.solved(each.joint_model)
            for name, each in scales.items()
            if each.joint_model.is_used
        }
        about = "Responses that the alerts of the joint solve have taken into account."
        yield gauge("solved_responses", about, ["scale"], solved)
        counts = {name: scale.population["subjects"][0] for name, scale in scales.items()}
        counts = {name: subjects for name, subjects in counts.items() if subjects.sum() > 0}
        sizes: Series = {(name,): int(subjects.sum()) for name, subjects in counts.items()}
        means: Series = {(name,): mean_ability(subjects) for name, subjects in counts.items()}
        quantiles: Series = {
            (name, str(level)): value
            for name, subjects in counts.items()
            for level, value in zip(QUANTILES, ability_quantiles(subjects, QUANTILES), strict=True)
        }
        yield gauge("subjects", "Subjects measured.", ["scale"], sizes)
        yield gauge("ability_mean", "Mean current ability, in logits.", ["scale"], means)
        yield gauge("ability_quantile", "Current ability, in logits.", ["scale", "quantile"], quantiles)


def _parties(joint_models: Mapping[str, JointModelState]) -> Iterator[Metric]:
    for role, name, about in (
        (JUDGE, "judge_severity", "A judge's current severity, in logits."),
        (TUTOR, "tutor_help", "A tutor's current help on the item at hand, in logits."),
    ):
        series: dict[tuple[str, ...], float] = {}
        for scale, joint_model in joint_models.items():
            own = [
                (party.trajectory, who_is(joint_model, party))
                for party in joint_model.parties
                if party.role == role
            ]
            latest, responses = {}, Counter[str]()
            for points, who in sorted(own, key=lambda each: each[0]["position"][[-1, 0]].tolist()):
                if not (who.judge and who.judge.on_pairs):
                    latest[who.name] = float(points["mean"][-1])  # of a judge's versions, the last in use
                    responses[who.name] += int(points["responses"].sum())
            series |= {(scale, party): latest[party] for party, _ in responses.most_common(MAX_PARTY_LABELS)}
        yield gauge(name, about, ["scale", "name"], series)


def _family(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    about: str,
    labels: list[str],
    series: Series,
) -> Metric:
    family = kind(f"ogive_{name}", about, labels=labels)
    for values, number in series.items():
        family.add_metric(values, number)
    return family


counter, gauge = partial(_family, CounterMetricFamily), partial(_family, GaugeMetricFamily)
