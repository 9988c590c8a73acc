"""Reads a platform's own topic."""

from ..service.worker import Worker


class Bridge:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    async def run(self) -> float:
        return 3600.0
