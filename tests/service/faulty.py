"""`ogive` with faults that a test can set off at an exact moment.

Usage: python faulty.py FILE ARGUMENTS. Once FILE holds a fault such as `SIGKILL after subjects`, the next
commit that writes to that table (with `-subjects`, that drops from it) has the worker signal itself.
With `HANG` for the signal, that commit never returns.
Measuring the subject `poison` always fails, and so does the trajectory of one that has reached step 666.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path


def add_faults(order):
    from ogive.state.stores.redis import RedisStore
    from ogive.state.stores.sqlite import SqliteStore
    from ogive.streams.service import admission, delivery, worker
    from ogive.streams.step.instrument import Instrument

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

    def poisoned_step(instrument, subjects, responses, *more, step=Instrument.step, **options):
        done = step(instrument, subjects, responses, *more, **options)  # so that memory has been changed
        if any(response.subject == "poison" for response in responses):
            raise ZeroDivisionError
        return done

    RedisStore.commit, SqliteStore.commit = with_faults(RedisStore.commit), with_faults(SqliteStore.commit)
    Instrument.step = poisoned_step
    delivery.REPLY_SECONDS, delivery.RESEND_SECONDS = 2.0, 2.0
    admission.DRAIN_SECONDS = 100


def poison_trajectories():
    from ogive.models.dynamics import kalman
    from ogive.streams.service import smoother

    # It is tested equal, and saves each of a hundred workers the import of torch. Other tests start theirs
    # without this file.
    sys.modules["ogive.models.dynamics.gp"] = kalman

    def poisoned(histories, dynamics, posteriors=smoother.posteriors):
        if any(666 in history.sites["position"] for history in histories):
            raise ZeroDivisionError
        return posteriors(histories, dynamics)

    smoother.posteriors = poisoned


if __name__ == "__mp_main__":
    poison_trajectories()
elif __name__ == "__main__":
    from ogive.cli.main import app

    add_faults(Path(sys.argv.pop(1)))
    app()
