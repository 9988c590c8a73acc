"""What moves: events, files, the batch step, the service and its clients.

A program that talks to the service needs only the names here:

>>> from ogive.streams import Client, Response
>>> Response("ada", score=1, item="q7").scale
'default'
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .client import Client, KafkaClient, RefusedError
    from .engine import Engine
    from .events import Rejection, Response
    from .outputs import Alert, Decision, SubjectSummary, Trajectory

__all__ = [
    "Alert",
    "Client",
    "Decision",
    "Engine",
    "KafkaClient",
    "RefusedError",
    "Rejection",
    "Response",
    "SubjectSummary",
    "Trajectory",
]
_MODULES = {"Engine": ".engine", "Rejection": ".events", "Response": ".events"}
_MODULES |= dict.fromkeys(("Client", "KafkaClient", "RefusedError"), ".client")


def __getattr__(name: str) -> object:
    """Imports on first use, so that the service and the commands do not pay for the clients' libraries."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES.get(name, ".outputs"), __name__), name)
