"""Erases subjects that have been idle for too long."""

from .worker import Worker


async def expire_idle_subjects(worker: Worker) -> float:
    return 3600.0
