"""The routes for xAPI and Caliper."""

from .worker import Worker


class ProtocolRoutes:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
