"""What moves: events, files, the batch step, the service and its clients.

A program that talks to the service needs only the names here:

>>> from ogive.streams import Client, Response
>>> Response("ada", score=1, item="q7").scale
'default'
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..models.bank import Bank
    from .client import Client, KafkaClient, RefusedError
    from .engine import Engine
    from .events import Rejection, Response
    from .kafka.security import KafkaSecurity
    from .outputs import Alert, Decision, Forecast, Plan, SubjectSummary, Trajectory
    from .settings import load_settings

__all__ = [
    "Alert",
    "Bank",
    "Client",
    "Decision",
    "Engine",
    "Forecast",
    "KafkaClient",
    "KafkaSecurity",
    "Plan",
    "RefusedError",
    "Rejection",
    "Response",
    "SubjectSummary",
    "Trajectory",
    "load_settings",
]
_NAMES_BY_MODULE = {
    "..models.bank": ("Bank",),
    ".client": ("Client", "KafkaClient", "RefusedError"),
    ".engine": ("Engine",),
    ".events": ("Rejection", "Response"),
    ".kafka.security": ("KafkaSecurity",),
    ".outputs": ("Alert", "Decision", "Forecast", "Plan", "SubjectSummary", "Trajectory"),
    ".settings": ("load_settings",),
}


def __getattr__(name: str) -> object:
    """Imports on first use, so that a client does not wait for Numba, nor a command for the clients."""
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(module, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
