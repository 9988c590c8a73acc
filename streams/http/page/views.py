"""Gathers what each of the page's three views shows."""

import asyncio
from typing import Annotated, Any

import numpy as np
from markupsafe import Markup
from msgspec import Meta, Struct

from ogive.models.dynamics.prior import AXES, DAY
from ogive.models.likelihood import Z95
from ogive.reports.layout.templates import Overlay
from ogive.schema.access import Grant
from ogive.schema.events import MAX_NAME_LENGTH, Name
from ogive.schema.listings import Order, ScaleOverview, SubjectRank
from ogive.schema.outputs import Alert, SubjectSummary
from ogive.streams.queries.queries import Queries
from ogive.streams.queries.ranking import Ranking
from ogive.streams.queries.stored_alerts import Digest, Heading, digest
from ogive.streams.queries.throttled_cache import ThrottledCache
from ogive.streams.worker.worker import Worker

from .figures import Frame, Line, about, draw_frames, draw_trajectory
from .parties import MOST_LISTED, Parties
from .shapes import FEWEST_IN_CROWD, Histogram, Ruler

_SCALES_A_PAGE, _SUBJECTS_A_PAGE, _LEADERS, _ALERTS, _SKILLS = 12, 20, 4, 20, 60
_PATIENCE = 0.5  # seconds for a plot, before the page goes without it or with the last one
_FORECAST_SHARE = 0.25  # of the span so far

Search = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]


class PageQuery(Struct):
    scale: Name | None = None
    subject: Name | None = None
    search: Search = ""
    order: Order = "highest"
    page: Annotated[int, Meta(ge=1, le=10**8)] = 1


class Views:
    """None of them starts a joint solve: they show the last one that the scale's owner made."""

    def __init__(self, worker: Worker, queries: Queries, ranking: Ranking) -> None:
        self._worker, self._queries, self._ranking = worker, queries, ranking
        self._digests = ThrottledCache[Digest]()
        self._overlays, self._trajectories = ThrottledCache[list[Overlay]](), ThrottledCache[Markup]()

    async def alerts(self, query: PageQuery, grant: Grant) -> Digest | None:
        def is_wanted(alert: Heading) -> bool:
            is_own = query.subject is None or (alert.role, alert.name) == ("subject", query.subject)
            return grant.covers(alert.scale) and query.scale in (None, alert.scale) and is_own

        key = query.scale, query.subject, grant.scales
        return await self._digests.get(key, lambda: digest(self._worker, is_wanted, _ALERTS), rest=10)

    async def overview(self, query: PageQuery, grant: Grant) -> dict[str, Any]:
        first = (query.page - 1) * _SCALES_A_PAGE
        found = await self._queries.scales(grant, query.search, first, _SCALES_A_PAGE)
        scales = await asyncio.gather(*map(self._card, found.scales))
        return {
            "title": "Scales",
            "scales": scales,
            "total": found.total,
            "ruler_for": Ruler.around,
            "per_page": _SCALES_A_PAGE,
        }

    async def scale(self, name: str, query: PageQuery, alerts: list[Alert]) -> dict[str, Any]:
        first = (query.page - 1) * _SUBJECTS_A_PAGE
        board = await self._ranking.standings(
            name, query.search, query.order, first, _SUBJECTS_A_PAGE, waits=False
        )
        state, histogram = (await self._queries.processor(name)).scale, await self._histogram(name)
        parties, overlays = Parties.of(state.joint_model), None
        if frames := parties.frames(state.joint_model, alerts):
            overlays = await self._overlays.get(
                (name, *(line.name for frame in frames for line in frame.lines)),
                lambda: asyncio.to_thread(draw_frames, frames, AXES[state.joint_model.axis]),
                rest=1,
                patience=_PATIENCE,
                version=(state.joint_model.solved_at, *(alert.id for alert in alerts)),
            )
        elif not histogram and state.responses:
            overlays = await self._follow_few(name, alerts, state.responses)
        else:
            overlays = []
        return {
            "title": name,
            "scale": await self._queries.overview(name),
            "histogram": histogram,
            "board": board,
            "per_page": _SUBJECTS_A_PAGE,
            "ruler": Ruler.around(board.subjects if board else []),
            "parties": parties,
            "most_listed": MOST_LISTED,
            "overlays": overlays,
        }

    async def subject(self, scale: str, name: str, alerts: list[Alert]) -> dict[str, Any]:
        state = (await self._queries.processor(scale)).scale
        summary = await self._summary(scale, name, Parties.of(state.joint_model))
        decision = await self._queries.next(scale, name, None, None)
        version = summary.responses, summary.theta, summary.se, *(alert.id for alert in alerts)
        plot = await self._trajectories.get(
            (scale, name),
            lambda: self._draw_subject(scale, name, alerts),
            rest=1,
            patience=_PATIENCE,
            version=version,
        )
        skills = sorted(summary.skills.items(), key=lambda each: each[1].se)[:_SKILLS]
        versions = list(summary.versions.items())[-_SKILLS:]
        ruler = Ruler.around([summary, *(estimate for _, estimate in [*skills, *versions])])
        return {
            "title": name,
            "subject": summary,
            "decision": decision,
            "plot": plot,
            "skills": sorted(skills, key=lambda each: -each[1].theta),
            "versions": versions,
            "ruler": Ruler.over([*ruler, *summary.estimates]),
            "histogram": await self._histogram(scale),
        }

    async def _card(self, scale: ScaleOverview) -> tuple[ScaleOverview, Histogram | None, list[SubjectRank]]:
        if histogram := await self._histogram(scale.name):
            return scale, histogram, []
        # Many cards are shown at once, so each rests for longer.
        board = await self._ranking.standings(scale.name, "", "highest", 0, _LEADERS, waits=False, rest=100)
        return scale, None, board.subjects if board else []

    async def _follow_few(self, scale: str, alerts: list[Alert], responses: int) -> list[Overlay] | None:
        """The subjects with the longest histories, on the axis of the first of them."""
        board = await self._ranking.standings(scale, "", "highest", 0, FEWEST_IN_CROWD, waits=False)
        names = sorted(row.subject for row in board.subjects) if board else []

        async def draw() -> list[Overlay]:
            found = [(await self._queries.outlook(scale, name, solves=False))([]) for name in names]
            found.sort(key=lambda each: -len(each.points))
            if not found or len(found[0].points) < 2:
                return []
            lines = [
                Line(each.subject, each.points, about(alerts, "subject", each.subject))
                for each in found
                if each.axis == found[0].axis and each.points
            ]
            frame = Frame.of("Ability", "logits", lines, len(names))
            return await asyncio.to_thread(draw_frames, [frame], found[0].axis)

        version = responses, *(alert.id for alert in alerts)
        return await self._overlays.get(
            (scale, tuple(names)), draw, rest=3, patience=_PATIENCE, version=version
        )

    async def _summary(self, scale: str, name: str, parties: Parties) -> SubjectSummary:
        try:
            return await self._queries.subject(scale, name, solves=False)
        except LookupError:
            if (rival := parties.contenders.get(name)) is None:
                raise
            theta, se = rival.ability.value, (rival.ability.high - rival.ability.value) / Z95
            return SubjectSummary(scale, name, rival.responses, 0, theta, se, [], {})  # only ever an opponent

    async def _draw_subject(self, scale: str, name: str, alerts: list[Alert]) -> Markup:
        with_forecast = await self._queries.outlook(scale, name, solves=False)
        if not (past := with_forecast([])).points:
            return Markup()
        first, last = past.points[0].time, past.points[-1].time
        reach = _FORECAST_SHARE * (last - first) or (DAY if past.axis == "time" else 1)
        ahead = last + reach * np.linspace(0, 1, 13)[1:] ** 2  # the band widens fastest at first
        return await asyncio.to_thread(draw_trajectory, with_forecast(ahead.tolist()), alerts)

    async def _histogram(self, scale: str) -> Histogram | None:
        return Histogram.of((await self._queries.processor(scale)).scale.population["subjects"][0])
