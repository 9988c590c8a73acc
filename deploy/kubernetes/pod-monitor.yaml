# For a cluster with the Prometheus Operator. Other clusters do not know this kind, so it is applied apart.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: ogive
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: ogive}
  podMetricsEndpoints:
    - port: http
      interval: 5s
      authorization:
        credentials: {name: ogive, key: monitoring-token}
