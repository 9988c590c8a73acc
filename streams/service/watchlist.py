"""The subjects that have metrics of their own."""

from .queries import Queries
from .worker import Worker


class WatchList:
    def __init__(self, worker: Worker, queries: Queries) -> None:
        self._worker, self._queries = worker, queries

    async def refresh(self) -> float:
        return 3600.0
