"""The Faust app: the agent that measures, and all the work that runs behind it.

On Kafka the app holds the consumer group. The embedded service runs the same app with no broker. To add
background work, write a coroutine that does one round of it, and give it a line in `add_timers`.
"""

import gc
import logging
from collections.abc import AsyncIterable
from typing import Any

from aiohttp import ClientSession

from .queries.queries import Queries
from .tasks.delivery import Alertmanager, Webhook
from .tasks.erasures import repeat_erasures
from .tasks.expiry import expire_idle_subjects
from .tasks.idle_runs import close_idle_runs
from .tasks.joint_solve import JointSolveTask
from .tasks.recompute import RecomputeTask
from .tasks.scale_merger import ScaleMerger
from .tasks.skill_survey import SkillSurvey
from .tasks.watchlist import WatchList
from .trajectories.smoother import Smoother
from .worker.faust_app import CONCURRENT_FETCHES, App
from .worker.worker import Worker

log = logging.getLogger("Ogive")

_ROWS_PER_SECOND = 30_000  # of scales stored or loaded, which keeps that work to a few percent of a core
_SMOOTHING_REST = 4  # seconds of rest for each second of smoothing, while responses are waiting


def add_agents(app: App, worker: Worker) -> None:
    @app.agent(app.fetches, name="ogive.measure", concurrency=CONCURRENT_FETCHES)
    async def measure(queued_fetches: AsyncIterable[Any]) -> None:
        async for fetch, committed in queued_fetches:
            try:
                is_committed = await worker.process(fetch)
            except Exception:
                log.exception("partition %d could not be processed", fetch.partition)
                is_committed = False
            if not committed.done():
                committed.set_result(is_committed)


def add_timers(
    app: App, worker: Worker, queries: Queries, smoother: Smoother, session: ClientSession
) -> None:
    settings = worker.settings
    merger = ScaleMerger(worker)

    # Estimates
    app.paced_timer(_merge_scales, merger)
    app.paced_timer(JointSolveTask(worker, merger).solve)
    app.paced_timer(RecomputeTask(worker, merger).run)
    app.paced_timer(_reload_scales, worker)
    app.paced_timer(_smooth_trajectories, smoother, worker)
    app.paced_timer(close_idle_runs, worker)

    # Erasure
    app.paced_timer(expire_idle_subjects, worker)
    app.paced_timer(repeat_erasures, worker, queries)

    # Metrics
    app.paced_timer(WatchList(worker, queries).refresh)
    app.paced_timer(SkillSurvey(worker, queries).refresh)

    # Other systems
    if settings.webhook:
        app.paced_timer(Webhook(worker, session, str(settings.webhook)).deliver)
    for url in settings.alertmanager:
        app.paced_timer(Alertmanager(worker, session, str(url)).reconcile)
    if settings.kafka and settings.source_topic:
        from .kafka.bridge import Bridge

        app.paced_timer(Bridge(worker).run)

    # Upkeep
    app.timer(interval=1)(worker.clear_outbox)
    app.timer(interval=30)(_collect_cycles)


async def _merge_scales(merger: ScaleMerger) -> float:
    rows = await merger.merge()
    return max(rows / _ROWS_PER_SECOND, 1.0)


async def _reload_scales(worker: Worker) -> float:
    rows = await worker.scales.refresh()
    return max(rows / _ROWS_PER_SECOND, 0.5)


async def _smooth_trajectories(smoother: Smoother, worker: Worker) -> float:
    seconds = await smoother.catch_up()
    if seconds is None:  # every trajectory is up to date
        return 1.0
    rest_seconds = _SMOOTHING_REST * seconds if worker.is_busy else 0.0
    return max(rest_seconds, 0.05)


async def _collect_cycles() -> None:
    """Python goes by the count of objects, and a few that a failure left can hold a whole fetch."""
    gc.collect()
