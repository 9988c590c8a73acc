"""A process of low priority, for work that must not hold up decisions."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


class SideProcess:
    """It starts with its first job. `duty` follows "the process that" in errors."""

    def __init__(self, duty: str) -> None:
        self._duty, self._pool = duty, _new_pool()

    async def run(self, job: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        pool = self._pool
        try:
            return await asyncio.get_running_loop().run_in_executor(pool, job, *arguments)
        except BrokenProcessPool as error:
            self._pool = _new_pool() if pool is self._pool else self._pool
            raise OSError(f"the process that {self._duty} ended, and has been started again") from error

    def close(self) -> None:
        for process in self._pool._processes.values():  # Python has a public way only from 3.14
            process.kill()
        self._pool.shutdown(wait=False, cancel_futures=True)


def _new_pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _settle_in)


def _settle_in() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(10)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
