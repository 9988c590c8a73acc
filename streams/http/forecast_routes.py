"""The routes about the future, and the metrics of how past forecasts fared."""

import asyncio
from collections.abc import Iterator
from typing import Annotated
from weakref import WeakKeyDictionary

import msgspec
from aiohttp import web
from msgspec import Meta
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from ogive.engine.reads.forecast_inputs import forecast_inputs
from ogive.engine.reads.forecasts import forecast_of, future_of, plan_of, positions_of, score_curve
from ogive.engine.reads.parties import joint_posterior
from ogive.engine.reads.registered_forecasts import record_of, view_of
from ogive.engine.reads.subjects import history_of
from ogive.models.compiled import Array
from ogive.models.dynamics.forecast import Future
from ogive.schema.outputs import Forecast, ForecastRecord, Plan, RegisteredForecast
from ogive.state.scale.scale import Scale
from ogive.state.subject.packing import FORECASTS
from ogive.streams.queries.queries import Queries
from ogive.streams.worker.messages import Command
from ogive.streams.worker.metrics import counter, gauge
from ogive.streams.worker.pacing import viewed
from ogive.streams.worker.worker import Worker

from .application import json_reply, route
from .routes import SUBJECT_PATH, OfScale, OfSubject


class ForecastQuery(OfSubject):
    at: list[str] = msgspec.field(default_factory=list)
    ahead: list[str] = msgspec.field(default_factory=list)
    goal: float | None = None
    goal_score: float | None = None


class OneTimeQuery(OfSubject):
    at: str | None = None
    ahead: str | None = None

    def position(self, future: Future) -> float:
        if (self.at is None) == (self.ahead is None):
            raise ValueError("give one of `at` and `ahead`")
        return positions_of(future, self.at, self.ahead)[0]


class PlanQuery(OneTimeQuery, kw_only=True):
    budget: Annotated[int, Meta(ge=1)]


class ForecastRoutes:
    def __init__(self, worker: Worker, queries: Queries) -> None:
        self._worker, self._queries = worker, queries
        self._curves = WeakKeyDictionary[Scale, Array]()
        worker.metrics.registry.register(_RecordMetrics(worker))

    @route("GET", f"{SUBJECT_PATH}/forecast", query=ForecastQuery, result=Forecast)
    async def forecast(self, _: web.Request, query: ForecastQuery) -> web.Response:
        """Ability and expected score ahead, with 90% intervals, and when a goal will be reached."""
        future, curve = await self._future(query)
        found = await asyncio.to_thread(
            forecast_of,
            query.scale,
            query.subject,
            future,
            curve,
            positions_of(future, query.at, query.ahead),
            lower_is_better=self._worker.settings.of_scale(query.scale).lower_is_better,
            goal=query.goal,
            goal_score=query.goal_score,
        )
        return json_reply(found)

    @route("GET", f"{SUBJECT_PATH}/plan", query=PlanQuery, result=Plan)
    async def plan(self, _: web.Request, query: PlanQuery) -> web.Response:
        """When to ask a budget of items, so that the trajectory up to a time is best known."""
        future, curve = await self._future(query)
        return json_reply(
            await asyncio.to_thread(plan_of, future, curve, query.budget, query.position(future))
        )

    @route("POST", f"{SUBJECT_PATH}/forecasts", query=OneTimeQuery, result=RegisteredForecast, right="send")
    async def register(self, _: web.Request, query: OneTimeQuery) -> web.Response:
        """Writes a forecast down, to be scored when its time comes."""
        if await self._queries.is_contender(query.scale, query.subject):
            raise ValueError("forecasts of subjects that are judged or paired cannot be registered")
        record = await self._queries.load_history(query.scale, query.subject, [])
        scale = (await self._queries.processor(query.scale)).scale
        future = future_of(await viewed(history_of, *record, scale), scale)
        command = Command("promise", query.scale, query.subject, due=query.position(future))
        (answer,) = await self._worker.router.ask(
            [(query.subject, msgspec.json.encode(command))], is_command=True
        )
        return json_reply(msgspec.Raw(answer.body), answer.status)

    @route("GET", f"{SUBJECT_PATH}/forecasts", query=OfSubject, result=list[RegisteredForecast])
    async def registered(self, _: web.Request, query: OfSubject) -> web.Response:
        """A subject's registered forecasts, and how those that are due have fared."""
        subjects, slot = await self._queries.load_history(query.scale, query.subject, [FORECASTS])
        return json_reply(sorted(map(view_of, subjects.rows(slot, FORECASTS)), key=lambda each: each.time))

    @route("GET", "/v1/scales/{scale}/forecasts", query=OfScale, result=ForecastRecord)
    async def record(self, _: web.Request, query: OfScale) -> web.Response:
        """How all the scale's registered forecasts have fared."""
        return json_reply(record_of(await self._worker.scales.complete(query.scale)))

    async def _future(self, query: OfSubject) -> tuple[Future, Array]:
        scale = (await self._queries.processor(query.scale)).scale
        if scale not in self._curves:  # a scale is read anew after each merge
            self._curves[scale] = await asyncio.to_thread(score_curve, scale)
        joint_model = (
            await self._queries.joint_model(query.scale) if scale.joint_model.is_joint else scale.joint_model
        )
        joint = joint_posterior(joint_model, query.subject)
        past = joint or await self._queries.load_history(query.scale, query.subject, [])
        return forecast_inputs(past, joint_model.axis, scale, self._curves[scale])


class _RecordMetrics(Collector):
    def __init__(self, worker: Worker) -> None:
        self._metrics = worker.metrics

    def collect(self) -> Iterator[Metric]:
        records: dict[tuple[str, ...], ForecastRecord] = {
            (name,): record_of(scale) for name, scale in self._metrics.owned_scales().items()
        }
        for field, about in (
            ("registered", "Forecasts written down."),
            ("scored", "Forecasts whose time has come."),
            ("covered", "Scored forecasts whose 90% interval held."),
        ):
            counts = {label: getattr(record, field) for label, record in records.items()}
            yield counter(f"forecasts_{field}", about, ["scale"], counts)
        scores = {label: each.log_score for label, each in records.items() if each.log_score is not None}
        yield gauge("forecast_log_score", "The mean log density of scored forecasts.", ["scale"], scores)
