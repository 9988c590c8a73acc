"""Installs and runs what Ogive works with: Kafka, Redis and Prometheus."""
