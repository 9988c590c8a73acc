"""What Ogive adds to a Faust app."""

import asyncio

import pytest

from ogive.streams.worker import faust_app
from ogive.streams.worker.faust_app import App
from tests.streams.harness import PATIENCE


def test_a_paced_timer_outlives_a_failed_round_and_the_app_ends_with_its_feed(monkeypatch, caplog):
    monkeypatch.setattr(faust_app, "_FIRST_RETRY_SECONDS", 0.01)

    async def take_one(outcomes, is_done):
        if not outcomes:
            is_done.set()
        elif outcomes.pop(0) == "fail":
            raise OSError("the server is away")
        return 0.01

    async def feed(is_done):
        await is_done.wait()
        raise LookupError("the feed has failed")

    async def run():
        app = App("paced", reads_kafka=False)
        is_done = asyncio.Event()
        app.paced_timer(take_one, ["work", "fail", "work"], is_done)
        await asyncio.wait_for(app.run(feed(is_done)), PATIENCE)

    with pytest.raises(LookupError, match="the feed has failed"):
        asyncio.run(run())
    assert caplog.text.count("take_one failed, and will be tried again: the server is away") == 1
