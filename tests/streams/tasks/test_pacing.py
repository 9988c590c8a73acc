"""The work behind decisions lets them through, and gives the same results for doing so."""

import asyncio
import itertools
import threading
from collections import Counter
from unittest.mock import AsyncMock, Mock

import msgspec
import numpy as np

from ogive.engine.reads.subjects import history_of
from ogive.schema.settings import Settings
from ogive.state.scale.scale import Scale
from ogive.state.stores import HOME, Table
from ogive.state.stores.redis import RedisStore
from ogive.streams import Engine, Response
from ogive.streams.tasks.joint_solve import JointSolveTask
from ogive.streams.tasks.scale_merger import BankOrder
from ogive.streams.worker import pacing
from tests.streams.harness import BANK, until


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now


def turns_of_a_chore(monkeypatch, others_take):
    """How many parts of 1.1 ms it does between the turns of another task."""
    monkeypatch.setattr(pacing, "time", clock := Clock())
    order = []

    async def others():
        while True:
            order.append("others")
            clock.now += others_take
            await asyncio.sleep(0)

    async def task():
        task = asyncio.create_task(others())
        async for _ in pacing.paced(range(48)):
            order.append("part")
            clock.now += 0.0011
        task.cancel()

    asyncio.run(task())
    return [len(list(run)) for who, run in itertools.groupby(order) if who == "part"]


def test_a_chore_takes_short_turns_and_longer_ones_beside_large_batches(monkeypatch):
    assert turns_of_a_chore(monkeypatch, 0.0) == [2] * 24
    assert turns_of_a_chore(monkeypatch, 0.05) == [2, 23, 23]


def test_a_long_record_is_viewed_in_another_thread_with_the_same_result():
    engine, scores = Engine(), np.random.default_rng(0).integers(2, size=1000).tolist()
    for version in range(6):
        engine.respond_many(Response("long", x, f"q{n}", version=str(version)) for n, x in enumerate(scores))
    engine.respond(Response("short", 1, "q0"))
    scale = engine.processor("default").scale

    def view(*record):
        return threading.current_thread(), history_of(*record).sites.tobytes()

    for slot, is_apart in (0, True), (1, False):
        thread, sites = asyncio.run(pacing.viewed(view, engine.subjects, slot, scale))
        assert (thread is not threading.current_thread()) == is_apart
        assert sites == history_of(engine.subjects, slot, scale).sites.tobytes()


def test_a_scale_that_is_stored_during_a_solve_does_not_pass_for_solved():
    engine, settings = Engine(), Settings()
    engine.respond_many(Response("ada", score, judge="gpt") for score in (0, 1))
    scale = engine.processor("default").scale
    worker = Mock(
        settings=settings, **{"router.ask": AsyncMock(side_effect=lambda sent, **_: [Mock()] * len(sent))}
    )
    solver = JointSolveTask(worker, Mock(owned={"default": scale}, changes=Counter()))

    async def store_meanwhile():
        solving = asyncio.create_task(solver.solve())
        await asyncio.sleep(0)
        stored = Scale.from_bytes(scale.to_bytes())
        await solving
        return stored.joint_model

    meanwhile = asyncio.run(store_meanwhile())
    assert not meanwhile.parties and meanwhile.solved_at < meanwhile.responses
    assert scale.joint_model.parties and scale.joint_model.solved_at == 2


def test_more_scales_than_one_read_holds_are_all_merged_smoothed_and_taken_over(embedded):
    worker, names = embedded.start(), [f"class-{number:03}" for number in range(300)]
    worker.client.send_many(Response(who, 1, "q0", name) for name in names for who in ("ada", "bo"))
    until(lambda: worker.metric("ogive_posteriors_total") == 600)
    until(lambda: worker.client.scales().total == len(names))
    worker.stop()

    worker = embedded.start()
    decisions = worker.client.send_many(Response("ada", 0, "q1", name) for name in names)
    assert {each.sequence for each in decisions} == {2}
    assert [(each.name, each.responses) for each in worker.client.scales(limit=1000).scales] == [
        (name, 3) for name in names
    ]


def test_a_bank_that_cannot_be_loaded_does_not_stop_the_merging(service):
    worker, order = service.start(), BankOrder("broken", b"item,b\nq0,hard\n")
    key = RedisStore(service.settings["redis"], service.name).key(HOME, Table.BANKS)
    service.redis.hset(key, "0", msgspec.msgpack.encode(order))
    assert worker.client.load_bank(BANK.encode(), "sound") == 1
