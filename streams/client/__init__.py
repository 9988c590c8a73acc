"""Typed clients: `Client` asks the service over HTTP, and `KafkaClient` writes and reads its topics."""

from .http import Client, RefusedError
from .kafka import KafkaClient

__all__ = ["Client", "KafkaClient", "RefusedError"]
