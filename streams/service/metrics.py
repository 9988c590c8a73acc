"""Prometheus metrics. The hot path adds to plain counters once a batch; a scrape turns them into families."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import get_args

import numpy as np
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from ...models.compiled import Array
from ...models.coupled.verdicts import JUDGE, TUTOR
from ...state.census import ability_quantiles, mean_ability
from ...state.panel import Panel
from ...state.scale import Scale
from ..coupled.verdicts import who_is
from ..events import Cause
from ..outputs import Alert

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
        self.forwarded = self.failures = 0
        self.lag: dict[int, int] = {}
        self.stale_posteriors: Callable[[], int] = int
        self.undelivered: Callable[[], int] = int
        self.firing: Callable[[], list[Alert]] = list
        self.scales: Callable[[], dict[str, Scale]] = dict  # those that this worker owns
        self.solved: Callable[[Panel], int] = lambda _: 0
        self._latencies, self._latency_sum = np.zeros(len(_LATENCY_BOUNDS), np.int64), 0.0
        self._labels: dict[str, str] = {}
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def label(self, scale: str) -> str:
        if scale not in self._labels and len(self._labels) < MAX_SCALE_LABELS:
            self._labels[scale] = scale
            # A series that starts at one would hide its first alert from `increase`.
            self.alerts.update({(scale, kind): 0 for kind in ("regression", "improvement", "drift")})
        return self._labels.get(scale, OTHER_SCALES)

    def observe_latencies(self, arrivals: Array) -> None:
        waits = np.maximum(time.time() - arrivals, 0.0)
        self._latencies += np.bincount(_LATENCY_BOUNDS.searchsorted(waits), minlength=len(_LATENCY_BOUNDS))
        self._latency_sum += float(waits.sum())

    def collect(self) -> Iterator[Metric]:
        counter, gauge, scale = CounterMetricFamily, GaugeMetricFamily, ["scale"]
        yield _family(counter, "responses", "Responses taken, errors included.", scale, self.responses)
        yield _family(counter, "errors", "Responses that reported an error.", scale, self.errors)
        yield _family(counter, "duplicates", "Responses whose id had been seen.", scale, self.duplicates)
        yield _family(counter, "rejected", "Records that could not be used.", ["cause"], self.rejected)
        yield _family(
            counter, "forwarded", "Records moved to their subject's partition.", [], {(): self.forwarded}
        )
        yield _family(
            counter, "failures", "Times that a partition had to be claimed again.", [], {(): self.failures}
        )
        yield _family(counter, "alerts", "Alerts raised.", ["scale", "kind"], self.alerts)
        about = "Requests with alerts that failed."
        yield _family(counter, "delivery_failures", about, ["target"], self.delivery_failures)
        yield _family(
            gauge, "undelivered_alerts", "Alerts that wait for the webhook.", [], {(): self.undelivered()}
        )

        bounds = [f"{bound:g}".replace("inf", "+Inf") for bound in _LATENCY_BOUNDS]
        buckets = list(zip(bounds, np.cumsum(self._latencies).tolist(), strict=True))
        about = "From a record's time stamp to its decision being written."
        yield HistogramMetricFamily("ogive_decision_latency_seconds", about, buckets, self._latency_sum)

        lag: Series = {(str(partition),): records for partition, records in self.lag.items()}
        yield _family(gauge, "consumer_lag", "Records not yet committed.", ["partition"], lag)
        stale: Series = {(): self.stale_posteriors()}
        yield _family(
            gauge, "stale_posteriors", "Subjects whose stored trajectory is out of date.", [], stale
        )
        firing = Counter[tuple[str, ...]]((self.label(alert.scale), alert.kind) for alert in self.firing())
        yield _family(
            gauge, "alerts_firing", "Alerts neither resolved nor accepted.", ["scale", "kind"], firing
        )
        yield from self._abilities()

    def _abilities(self) -> Iterator[Metric]:
        scales = {name: scale for name, scale in self.scales().items() if self.label(name) != OTHER_SCALES}
        yield from _parties({name: scale.panel for name, scale in scales.items()})
        solved: Series = {
            (name,): self.solved(each.panel) for name, each in scales.items() if each.panel.is_used
        }
        about = "Responses that the alerts of the joint solve have taken into account."
        yield _family(GaugeMetricFamily, "solved_responses", about, ["scale"], solved)
        counts = {name: scale.census["subjects"][0] for name, scale in scales.items()}
        counts = {name: subjects for name, subjects in counts.items() if subjects.sum() > 0}
        sizes: Series = {(name,): int(subjects.sum()) for name, subjects in counts.items()}
        means: Series = {(name,): mean_ability(subjects) for name, subjects in counts.items()}
        quantiles: Series = {
            (name, str(level)): value
            for name, subjects in counts.items()
            for level, value in zip(QUANTILES, ability_quantiles(subjects, QUANTILES), strict=True)
        }
        gauge = GaugeMetricFamily
        yield _family(gauge, "subjects", "Subjects measured.", ["scale"], sizes)
        yield _family(gauge, "ability_mean", "Mean current ability, in logits.", ["scale"], means)
        yield _family(
            gauge, "ability_quantile", "Current ability, in logits.", ["scale", "quantile"], quantiles
        )


def _parties(panels: Mapping[str, Panel]) -> Iterator[Metric]:
    for role, name, about in (
        (JUDGE, "judge_severity", "A judge's current severity, in logits."),
        (TUTOR, "tutor_help", "A tutor's current help on the item at hand, in logits."),
    ):
        series: dict[tuple[str, ...], float] = {}
        for scale, panel in panels.items():
            own = [(party.trajectory, who_is(panel, party)) for party in panel.parties if party.role == role]
            latest, responses = {}, Counter[str]()
            for points, who in sorted(own, key=lambda each: each[0]["position"][[-1, 0]].tolist()):
                if not (who.judge and who.judge.on_pairs):
                    latest[who.name] = float(points["mean"][-1])  # of a judge's versions, the last in use
                    responses[who.name] += int(points["responses"].sum())
            series |= {(scale, party): latest[party] for party, _ in responses.most_common(MAX_PARTY_LABELS)}
        yield _family(GaugeMetricFamily, name, about, ["scale", "name"], series)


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
