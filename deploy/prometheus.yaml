# For compose.yaml. The rules and the dashboards expect the job to be called `ogive`.
scrape_configs:
  - job_name: ogive
    scrape_interval: 5s
    authorization:
      credentials_file: /run/secrets/monitoring_token
    dns_sd_configs: # Docker's DNS lists every replica of the worker
      - names: [worker]
        type: A
        port: 8000
        refresh_interval: 5s

rule_files: [rules.yaml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]
