# Both receivers notify nobody until you give them an integration, such as `slack_configs`.
route:
  receiver: tickets
  group_by: [alertname, scale]
  routes:
    - matchers: ['severity="critical"']
      receiver: pager

receivers:
  - name: pager
  - name: tickets

# One outage sends one notification. Alerts about subjects have no `service` label, and are never held back.
inhibit_rules:
  - source_matchers: ['alertname="OgiveNoWorkers"']
    target_matchers: ['service="ogive"', 'alertname!="OgiveNoWorkers"']
  - source_matchers: ['alertname=~"OgivePartitionsUnowned|OgiveStalled"']
    target_matchers: ['alertname=~"OgiveScaleQuiet|OgiveLagging"']
