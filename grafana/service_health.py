"""Whether the service keeps up. Only the panels that name the scale depend on it."""

from grafana_foundation_sdk.builders import stat, timeseries

from .board import Document, board
from .live import SCALE, lines, per_second, signal

JOB = 'job="ogive"'
OWNED = "count(max by (partition) (ogive_partition_owned))"


def dashboard() -> Document:
    rows = {"Traffic": _traffic(), "Backlog": _backlog(), "Workers": _workers()}
    plots = {name: [panel.min(0) for panel in panels] for name, panels in rows.items()}
    return board("service health", {"Now": _signals(), **plots})


def _signals() -> list[stat.Panel]:
    up, unowned = f"sum(up{{{JOB}}})", f"max(ogive_partitions) - ({OWNED} or vector(0))"
    lag = f"sum(max by (partition) (ogive_consumer_lag)) or 0 * {OWNED}"
    rules = f'count(ALERTS{{service="ogive", alertstate="firing"}}) or 0 * ({up} > 0)'
    return [
        signal("Workers up", "Those that answered the last scrape.", f"{up} or vector(0)", {1: "green"}),
        signal(
            "Partitions without a worker", "Their subjects get no decisions.", unowned, {0: "green", 1: "red"}
        ),
        signal(
            "Responses waiting", "In the partitions that are being read.", lag, {0: "green", 10_000: "orange"}
        ),
        signal("Rules firing", "Prometheus lists them under Alerts.", rules, {0: "green", 1: "red"}),
    ]


def _traffic() -> list[timeseries.Panel]:
    taken = {
        name: per_second(f"ogive_{name}_total{{{SCALE}}}") for name in ("responses", "errors", "duplicates")
    }
    buckets = per_second("ogive_decision_latency_seconds_bucket", by="le")
    latency = {
        name: f"histogram_quantile({share}, {buckets})" for name, share in (("median", 0.5), ("99th", 0.99))
    }
    rejected = {"{{cause}}": per_second("ogive_rejected_total", by="cause")}
    forwarded = {"forwarded": per_second("ogive_forwarded_total")}
    return [
        lines("Responses a second on $scale", "Errors are failed runs; duplicates repeat an id.", taken),
        lines("Decision latency", "From a response's time stamp to its decision.", latency).unit("s"),
        lines("Rejected a second", "Records that could not be used, by cause.", rejected),
        lines(
            "Forwarded a second", "Responses that came on another partition than their subject's.", forwarded
        ),
    ]


def _backlog() -> list[timeseries.Panel]:
    lag = {"{{partition}}": "max by (partition) (ogive_consumer_lag)"}
    stale = {
        "stale": "sum(ogive_stale_posteriors)",
        "computed a second": per_second("ogive_posteriors_total"),
    }
    delivery = {
        "waiting for the webhook": "sum(ogive_undelivered_alerts)",
        "failures a second: {{target}}": per_second("ogive_delivery_failures_total", by="target"),
    }
    return [
        lines(
            "Lag by partition", "Records not yet read. A partition without a worker has no line.", lag
        ).span(8),
        lines("Trajectories", "A stale one is computed afresh when it is read.", stale).span(8),
        lines("Alert delivery", "To the webhook and to Alertmanager.", delivery).span(8),
    ]


def _workers() -> list[timeseries.Panel]:
    def each(title: str, description: str, query: str) -> timeseries.Panel:
        return lines(title, description, {"{{instance}}": query}).span(6)

    without = "Without the process that computes trajectories."
    return [
        each(
            "Partitions", "Those that each worker reads.", "sum by (instance) (ogive_partition_owned)"
        ).decimals(0),
        each(
            "Partitions given up a second", "After an error.", per_second("ogive_failures_total", "instance")
        ),
        each("Cores", without, per_second(f"process_cpu_seconds_total{{{JOB}}}", "instance")),
        each("Memory", without, f"max by (instance) (process_resident_memory_bytes{{{JOB}}})").unit("bytes"),
    ]
