# docker compose -f deploy/compose.yaml up --build
# It needs three secrets, from the environment or from deploy/.env: docs/deploy.md shows how to make them.
# Kafka, Prometheus and Alertmanager ask for no password, so every port is published on loopback only.
name: ogive

services:
  kafka:
    image: apache/kafka:4.2.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "localhost:19092"]
      interval: 1m
      timeout: 20s
      start_period: 2m
      start_interval: 3s

  redis:
    image: redis:8.8
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --save, "", --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      start_period: 5m # replaying a large log takes a while

  worker:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    environment:
      OGIVE_KAFKA: kafka:19092
      OGIVE_REDIS: redis://redis:6379
      OGIVE_ALERTMANAGER: http://alertmanager:9093
      OGIVE_URL: http://127.0.0.1:8000
      OGIVE_TOKENS__ADMIN__SECRET: ${ADMIN_TOKEN:?see docs/deploy.md}
      OGIVE_TOKENS__ADMIN__RIGHTS: '["administer"]'
      OGIVE_TOKENS__MONITORING__SECRET: ${MONITORING_TOKEN:?see docs/deploy.md}
      OGIVE_TOKENS__MONITORING__RIGHTS: '["read"]'
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 1m
    ports: ["127.0.0.1:${WORKER_PORTS:-8000}:8000"]
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./rules.yaml:/etc/prometheus/rules.yaml:ro
      - prometheus:/prometheus
    secrets: [monitoring_token]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    restart: unless-stopped
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager.yaml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager

  grafana:
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    environment:
      # Whoever can use Grafana can read every subject through it, so it has no anonymous viewers.
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?see docs/deploy.md}
      GF_INSTALL_PLUGINS: yesoreyeram-infinity-datasource 3.4.1
      GF_FEATURE_TOGGLES_ENABLE: prometheusSpecialCharsInLabelValues # for names that hold quotation marks
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/ability-drift.json
      PROMETHEUS_URL: http://prometheus:9090
      OGIVE_URL: http://worker:8000
      OGIVE_TOKEN: ${MONITORING_TOKEN:?see docs/deploy.md}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]

secrets:
  monitoring_token:
    environment: MONITORING_TOKEN

volumes:
  kafka:
  redis:
  prometheus:
  alertmanager:
  grafana:
