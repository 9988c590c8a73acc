# Each case names every alert that is firing at a moment, so a rule that fires out of turn fails too.
rule_files: [../../deploy/rules.yaml]
evaluation_interval: 1m

tests:
  - name: a busy service is healthy, through a restart, a rebalance, a burst and a few rejections
    interval: 30s
    input_series:
      - &up_a {series: 'up{job="ogive", instance="a"}', values: 1x200}
      - {series: 'up{job="ogive", instance="b"}', values: 1x129 0 0 1x70}
      - {series: 'ogive_partitions{instance="a"}', values: 2x200}
      - {series: 'ogive_partition_owned{instance="a", partition="0"}', values: 1x200}
      - {series: 'ogive_partition_owned{instance="b", partition="1"}', values: 1x129 stale _ 1x70}
      - {series: 'ogive_consumer_lag{instance="a", partition="0"}', values: 50x125 90000x6 50x70}
      - {series: 'ogive_decision_latency_seconds_count{instance="a"}', values: 0+1000x200}
      - {series: 'ogive_responses_total{instance="b", scale="s"}', values: 0+1000x129 stale _ 0+1000x70}
      - {series: 'ogive_scored_responses{instance="a", scale="s"}', values: 0+1000x200}
      - {series: 'ogive_rejected_total{instance="a", cause="not_json"}', values: 0+5x200}
      - {series: 'ogive_stale_posteriors{instance="a"}', values: 5000x200}
      - {series: 'ogive_posteriors_total{instance="a"}', values: 0+1000x200}
      - {series: 'ogive_stale_posteriors{instance="b"}', values: 0x200}
      - {series: 'ogive_posteriors_total{instance="b"}', values: 0x200}
      - {series: 'ogive_delivery_failures_total{instance="a", target="webhook"}', values: 0x100 3x100}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[95m])', eval_time: 95m}

  - name: Prometheus has never found a worker
    interval: 1m
    promql_expr_test:
      - expr: &firing count by (alertname, instance, scale, target) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="OgiveNoWorkers"}', value: 1}]

  - name: the only worker stops answering
    interval: 1m
    input_series:
      - {series: 'up{job="ogive", instance="a"}', values: 1x9 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m}
      - {expr: *firing, eval_time: 13m, exp_samples: [{labels: '{alertname="OgiveNoWorkers"}', value: 1}]}

  - name: one of two workers stops answering
    interval: 1m
    input_series:
      - *up_a
      - {series: 'up{job="ogive", instance="b"}', values: 1x9 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="OgiveWorkerDown", instance="b"}', value: 1}]

  - name: a worker drops out of service discovery, and a surge before it was no loss
    interval: 1m
    input_series:
      - *up_a
      - {series: 'up{job="ogive", instance="b"}', values: 1x59 stale}
      - {series: 'up{job="ogive", instance="c"}', values: _x30 1x3 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 50m}
      - {expr: *firing, eval_time: 67m, exp_samples: [{labels: '{alertname="OgiveWorkersGone"}', value: 1}]}
      - {expr: *firing, eval_time: 100m}

  - name: a partition has no worker, and later none has
    interval: 1m
    input_series:
      - *up_a
      - {series: 'ogive_partitions{instance="a"}', values: 2x30}
      - {series: 'ogive_partition_owned{instance="a", partition="0"}', values: 1x19 stale}
      - {series: 'ogive_partition_owned{instance="a", partition="1"}', values: 1x9 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m}
      - {expr: *firing, eval_time: 13m, exp_samples: &unowned [{labels: '{alertname="OgivePartitionsUnowned"}', value: 1}]}
      - {expr: *firing, eval_time: 29m, exp_samples: *unowned}

  - name: lag builds up over two partitions
    interval: 1m
    input_series:
      - *up_a
      - {series: 'ogive_consumer_lag{instance="a", partition="0"}', values: 0+600x30}
      - {series: 'ogive_consumer_lag{instance="a", partition="1"}', values: 0+600x30}
      - {series: 'ogive_decision_latency_seconds_count{instance="a"}', values: 0+100x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 13m}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="OgiveLagging"}', value: 1}]}

  - name: a few responses wait on a worker that takes none, beside one that is idle
    interval: 30s
    input_series:
      - *up_a
      - {series: 'ogive_consumer_lag{instance="a", partition="0"}', values: 3x60}
      - {series: 'ogive_decision_latency_seconds_count{instance="a"}', values: 0+10x20 200x40}
      - {series: 'ogive_consumer_lag{instance="b", partition="1"}', values: 0x60}
      - {series: 'ogive_decision_latency_seconds_count{instance="b"}', values: 7x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 13m}
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="OgiveStalled", instance="a"}', value: 1}]

  - name: one scale goes quiet, stays so under a new owner, and comes back
    interval: 1m
    input_series:
      - *up_a
      - {series: 'ogive_scored_responses{instance="a", scale="busy"}', values: 0+1x130}
      - {series: 'ogive_scored_responses{instance="b", scale="quiet"}', values: 0+10x10 100x69 stale}
      - {series: 'ogive_scored_responses{instance="a", scale="quiet"}', values: _x82 100x37 101x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 69m}
      - {expr: *firing, eval_time: 71m, exp_samples: &quiet [{labels: '{alertname="OgiveScaleQuiet", scale="quiet"}', value: 1}]}
      - {expr: *firing, eval_time: 81m, exp_samples: *quiet}
      - {expr: *firing, eval_time: 119m, exp_samples: *quiet}
      - {expr: *firing, eval_time: 121m}

  - name: one response in twenty is rejected
    interval: 1m
    input_series:
      - *up_a
      - {series: 'ogive_responses_total{instance="a", scale="s"}', values: 0+95x30}
      - {series: 'ogive_rejected_total{instance="a", cause="out_of_range"}', values: 0+5x30}
    alert_rule_test:
      - alertname: OgiveRejecting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {service: ogive, severity: warning}
            exp_annotations:
              summary: 5% of the responses are rejected.
              runbook: docs/monitoring.md#ogiverejecting

  - name: everything is rejected, so no scale has a count of responses
    interval: 1m
    input_series:
      - *up_a
      - {series: 'ogive_rejected_total{instance="a", cause="not_json"}', values: 0+5x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="OgiveRejecting"}', value: 1}]}

  - name: one worker computes no trajectories, and another too few
    interval: 1m
    input_series:
      - *up_a
      - {series: 'ogive_stale_posteriors{instance="a"}', values: 2x30}
      - {series: 'ogive_posteriors_total{instance="a"}', values: 40x30}
      - {series: 'ogive_stale_posteriors{instance="b"}', values: 90000x30}
      - {series: 'ogive_posteriors_total{instance="b"}', values: 0+6000x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="OgiveStalePosteriors", instance="a"}', value: 1}
          - {labels: '{alertname="OgiveStalePosteriors", instance="b"}', value: 1}

  - name: the webhook keeps refusing
    interval: 30s
    input_series:
      - *up_a
      - {series: 'ogive_delivery_failures_total{instance="a", target="webhook"}', values: 0+4x30}
      - {series: 'ogive_delivery_failures_total{instance="a", target="alertmanager"}', values: 0x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 7m
        exp_samples: [{labels: '{alertname="OgiveDeliveryFailing", target="webhook"}', value: 1}]

  - name: one gap is found before the first scrape, and another later
    interval: 1m
    input_series:
      - {series: 'up{job="ogive", instance="a"}', values: 1x200}
      - {series: 'ogive_gaps_total{instance="a", cause="topic_deleted"}', values: 4x200}
      - {series: 'ogive_gaps_total{instance="a", cause="retention"}', values: 0x99 1x100}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: [{labels: '{alertname="OgiveInputGap"}', value: 1}]
      - {expr: *firing, eval_time: 70m}
      - expr: *firing
        eval_time: 101m
        exp_samples: [{labels: '{alertname="OgiveInputGap"}', value: 1}]
      - {expr: *firing, eval_time: 170m}
