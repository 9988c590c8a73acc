# Alerts about the service itself, for a Prometheus that scrapes one Ogive as the job `ogive`.
# promtool test rules tests/deploy/rules_test.yaml
groups:
  - name: ogive
    interval: 15s
    rules:
      - alert: OgiveNoWorkers
        expr: absent(up{job="ogive"} == 1)
        for: 2m
        labels: {service: ogive, severity: critical}
        annotations:
          summary: No worker answers Prometheus, so a regression could pass unseen.
          runbook: docs/monitoring.md#ogivenoworkers

      - alert: OgiveWorkerDown
        expr: up{job="ogive"} == 0
        for: 5m
        labels: {service: ogive, severity: warning}
        annotations:
          summary: Worker {{ $labels.instance }} does not answer Prometheus.
          runbook: docs/monitoring.md#ogiveworkerdown

      # Service discovery drops a worker that is gone, and then no `up` of its own turns zero.
      - alert: OgiveWorkersGone
        expr: quantile_over_time(0.5, count(up{job="ogive"})[1h:1m]) - count(up{job="ogive"}) >= 1
        for: 5m
        labels: {service: ogive, severity: warning}
        annotations:
          summary: The count of workers is {{ $value }} below what it was for most of the last hour.
          runbook: docs/monitoring.md#ogiveworkersgone

      - alert: OgivePartitionsUnowned
        expr: max(ogive_partitions) - (count(max by (partition) (ogive_partition_owned)) or vector(0)) > 0
        for: 2m
        labels: {service: ogive, severity: critical}
        annotations:
          summary: No worker reads {{ $value }} of the partitions, so their subjects get no decisions.
          runbook: docs/monitoring.md#ogivepartitionsunowned

      # A worker often finds a gap as it starts, before its first scrape, and `increase` would miss that.
      - alert: OgiveInputGap
        expr: sum by (cause) (ogive_gaps_total > 0 unless ogive_gaps_total offset 1h == ogive_gaps_total)
        labels: {service: ogive, severity: critical}
        annotations:
          summary: Responses left Kafka before they were read ({{ $labels.cause }}). The workers' logs say which.
          runbook: docs/monitoring.md#ogiveinputgap

      - alert: OgiveLagging
        expr: sum(max by (partition) (ogive_consumer_lag)) > 10000
        for: 5m
        labels: {service: ogive, severity: warning}
        annotations:
          summary: "{{ $value | humanize }} responses wait in Kafka, so decisions and alerts come late."
          runbook: docs/monitoring.md#ogivelagging

      - alert: OgiveStalled
        expr: |
          sum by (instance) (ogive_consumer_lag) > 0
          and sum by (instance) (rate(ogive_decision_latency_seconds_count[2m])) == 0
        for: 3m
        labels: {service: ogive, severity: critical}
        annotations:
          summary: Worker {{ $labels.instance }} has responses waiting, and takes none.
          runbook: docs/monitoring.md#ogivestalled

      # The count is stored with the scale, so a restart neither hides a silence nor ends the alert.
      - alert: OgiveScaleQuiet
        expr: |
          max by (scale) (last_over_time(ogive_scored_responses[5m]))
          == max by (scale) (last_over_time(ogive_scored_responses[5m] offset 1h))
        labels: {service: ogive, severity: warning}
        annotations:
          summary: Scale {{ $labels.scale }} has had no scored response for an hour, so its figures are old.
          runbook: docs/monitoring.md#ogivescalequiet

      - alert: OgiveRejecting
        expr: |
          sum(rate(ogive_rejected_total[10m]))
          / (sum(rate(ogive_rejected_total[10m])) + (sum(rate(ogive_responses_total[10m])) or vector(0)))
          > 0.01
        for: 5m
        labels: {service: ogive, severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the responses are rejected."
          runbook: docs/monitoring.md#ogiverejecting

      # Under traffic some are always stale. What counts is the wait: the queue's length over its pace.
      - alert: OgiveStalePosteriors
        expr: |
          sum by (instance) (ogive_stale_posteriors) / sum by (instance) (rate(ogive_posteriors_total[10m]))
          > 600
        for: 15m
        labels: {service: ogive, severity: warning}
        annotations:
          summary: Worker {{ $labels.instance }} stores trajectories more than ten minutes late.
          runbook: docs/monitoring.md#ogivestaleposteriors

      - alert: OgiveDeliveryFailing
        expr: sum by (target) (rate(ogive_delivery_failures_total[2m])) > 0
        for: 5m
        labels: {service: ogive, severity: critical}
        annotations:
          summary: Alerts do not reach the {{ $labels.target }}.
          runbook: docs/monitoring.md#ogivedeliveryfailing
