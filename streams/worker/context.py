"""What the partitions of one worker share."""

from ogive.schema.settings import Settings
from ogive.state.stores import Store

from .messages import Transport
from .metrics import Metrics
from .request_router import RequestRouter
from .scale_cache import ScaleCache


class WorkerContext:
    def __init__(self, settings: Settings, store: Store, transport: Transport) -> None:
        self.settings = settings
        self.store = store
        self.transport = transport
        self.scales = ScaleCache(store, settings, transport.partitions)
        self.router = RequestRouter(transport)
        self.metrics = Metrics()
