"""TLS and passwords for the clients of Kafka."""

from ogive.schema.kafka_security import KafkaSecurity

__all__ = ["KafkaSecurity"]
