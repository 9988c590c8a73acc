# For compose.yaml. Docker's DNS lists every replica of the worker.
scrape_configs:
  - job_name: ogive
    scrape_interval: 5s
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 8000
        refresh_interval: 5s
