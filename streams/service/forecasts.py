"""The routes about the future."""

from .queries import Queries
from .worker import Worker


class ForecastRoutes:
    def __init__(self, worker: Worker, queries: Queries) -> None:
        self._worker, self._queries = worker, queries
