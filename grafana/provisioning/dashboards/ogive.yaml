apiVersion: 1
providers:
  - name: Ogive
    type: file
    options:
      path: /etc/grafana/dashboards
