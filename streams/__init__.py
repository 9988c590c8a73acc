"""The service and its clients, and the public names of the whole package.

A program that talks to the service needs only the names here:

>>> from ogive.streams import Client, Response
>>> Response("ada", score=1, item="q7").scale
'default'
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ogive.engine.engine import Engine
    from ogive.models.bank import Bank
    from ogive.schema.corrections import Correction, CorrectionRecord
    from ogive.schema.events import Rejection, Response
    from ogive.schema.kafka_security import KafkaSecurity
    from ogive.schema.outputs import Alert, Decision, Forecast, Plan, SubjectSummary, Trajectory
    from ogive.schema.settings import load_settings

    from .client import Client, KafkaClient, RefusedError
    from .client.async_http import AsyncClient

__all__ = [
    "Alert",
    "AsyncClient",
    "Bank",
    "Client",
    "Correction",
    "CorrectionRecord",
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
    "ogive.models.bank": ("Bank",),
    "ogive.streams.client": ("Client", "KafkaClient", "RefusedError"),
    "ogive.streams.client.async_http": ("AsyncClient",),
    "ogive.engine.engine": ("Engine",),
    "ogive.schema.corrections": ("Correction", "CorrectionRecord"),
    "ogive.schema.events": ("Rejection", "Response"),
    "ogive.schema.kafka_security": ("KafkaSecurity",),
    "ogive.schema.outputs": ("Alert", "Decision", "Forecast", "Plan", "SubjectSummary", "Trajectory"),
    "ogive.schema.settings": ("load_settings",),
}


def __getattr__(name: str) -> object:
    """Imports on first use, so that a client does not wait for Numba, nor a command for the clients."""
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
