# Grafana fills in the variables when it starts.
apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: $PROMETHEUS_URL
    isDefault: true
    jsonData:
      timeInterval: 5s # the scrape interval in deploy/prometheus.yaml
  - name: Ogive API
    uid: ogive-api
    type: yesoreyeram-infinity-datasource
    access: proxy
    url: $OGIVE_URL
    jsonData:
      auth_method: bearerToken
      allowedHosts: [$OGIVE_URL] # the token goes nowhere else
    secureJsonData:
      bearerToken: $OGIVE_TOKEN
