"""`ogive serve` with faults that a test can set off at an exact moment.

Once the file `order` holds a fault such as `SIGKILL after subjects`, the next commit that writes to that
table (with `-subjects`, that drops from it) has the worker signal itself.
With `HANG` for the signal, that commit never returns.
Measuring the subject `poison` always fails, and so does the trajectory of one that has reached step 666.

The tests of chaos, the client, the guides and the stack run the command as it is.
"""

import asyncio
import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

from aiokafka import AIOKafkaConsumer

from ogive.cli.main import app
from ogive.engine.scale_processor import ScaleProcessor
from ogive.models.dynamics import kalman
from ogive.state.stores.redis import RedisStore
from ogive.state.stores.sqlite import SqliteStore
from ogive.streams.http import admission
from ogive.streams.kafka import consumer
from ogive.streams.tasks import delivery
from ogive.streams.trajectories import side_process, smoother
from ogive.streams.worker import worker


def serve(order):
    add_faults(order)
    poison_trajectories()
    adjust_waits()
    with fork_smoothing_process():
        threading.Thread(target=side_process._end_with_parent, daemon=True).start()
        app(["serve"])


def add_faults(order):
    async def strike(moment, changes):
        name, when, table = order.read_text().split() if order.exists() else (None, None, None)
        if when == moment and (changes.drops if table[0] == "-" else changes.puts).get(table.lstrip("-")):
            order.unlink()
            if name == "HANG":
                worker.STUCK_SECONDS = 1
                await asyncio.Event().wait()
            os.kill(os.getpid(), signal.Signals[name])

    def with_faults(commit):
        async def faulty_commit(store, partition, epoch, number, changes):
            await strike("before", changes)
            await commit(store, partition, epoch, number, changes)
            await strike("after", changes)

        return faulty_commit

    def poisoned_step(processor, subjects, responses, *more, step=ScaleProcessor.step, **options):
        done = step(processor, subjects, responses, *more, **options)  # so that memory has been changed
        if any(response.subject == "poison" for response in responses):
            raise ZeroDivisionError
        return done

    RedisStore.commit, SqliteStore.commit = with_faults(RedisStore.commit), with_faults(SqliteStore.commit)
    ScaleProcessor.step = poisoned_step


def poison_trajectories():
    sys.modules["ogive.models.dynamics.gp"] = kalman  # it is tested equal, and saves the import of torch

    def poisoned(histories, dynamics, posteriors=smoother.posteriors):
        if any(666 in history.sites["position"] for history in histories):
            raise ZeroDivisionError
        return posteriors(histories, dynamics)

    smoother.posteriors = poisoned


def adjust_waits():
    admission.DRAIN_SECONDS = 100
    delivery.REPLY_SECONDS, delivery.RESEND_SECONDS = 2.0, 2.0
    # A worker hears of a rebalance by its next heartbeat, which is late when the session is long.
    consumer.AIOKafkaConsumer = lambda **options: AIOKafkaConsumer(**options | {"heartbeat_interval_ms": 300})


def fork_smoothing_process():
    """Now, while there is no thread, socket or lock for it to inherit. It is the first one asked for."""
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"), side_process._settle_in)
    pool.submit(int)
    spare, spawning_pool = [pool], side_process._new_pool
    side_process._new_pool = lambda: spare.pop() if spare else spawning_pool()
    return pool
