"""Typed clients: `Client` asks the service over HTTP, and `KafkaClient` writes and reads its topics.

`AsyncClient` is imported from its own module, so that the others need not load aiohttp.
"""

from .exchange import RefusedError
from .http import Client
from .kafka import KafkaClient

__all__ = ["Client", "KafkaClient", "RefusedError"]
