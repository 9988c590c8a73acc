"""The service's own page, and the lists that it is made of."""

from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlencode

from aiohttp import web
from msgspec import Meta, Struct

from ogive.models.likelihood import Z95
from ogive.reports.layout.templates import templates
from ogive.schema.events import Name
from ogive.schema.listings import Order, ScaleList, SubjectList
from ogive.streams.queries.queries import NotFoundError, Queries
from ogive.streams.queries.ranking import Ranking
from ogive.streams.queries.stored_alerts import needs_attention

from .application import json_reply, route
from .guard import grant_of
from .page.views import PageQuery, Search, Views

# Plots and bars are placed by style attributes, which can load nothing under this policy.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline';"
    " connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'"
)
_PAGE_HEADERS = ("Content-Security-Policy", _POLICY), ("Referrer-Policy", "same-origin")


class OfAsset(Struct):
    name: Literal["page.css", "live.css", "live.js"]


class ListQuery(Struct, kw_only=True):
    search: Search = ""
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


class SubjectsQuery(ListQuery):
    scale: Name
    order: Order = "highest"


class HomeRoutes:
    def __init__(self, queries: Queries) -> None:
        self._queries, self._ranking = queries, Ranking(queries.worker, queries)
        self._views = Views(queries.worker, queries, self._ranking)
        self._templates = templates(Path(__file__).with_name("page"))
        self._templates.globals |= {"link": _link, "needs_attention": needs_attention, "z95": Z95}

    @route("GET", "/", query=PageQuery, result="text/html", minds_scales=True, headers=_PAGE_HEADERS)
    async def home(self, request: web.Request, query: PageQuery) -> web.Response:
        """A live page of all scales, of one `scale`, or of one `subject` on it."""
        grant, views, status = grant_of(request), self._views, 200
        if query.subject and not query.scale:
            raise ValueError("`subject` needs its `scale`")
        feed = await views.alerts(query, grant)
        alerts = feed.alerts if feed else []
        try:
            if query.scale is None:
                template, values = "overview.html", await views.overview(query, grant)
            elif query.subject is None:
                template, values = "scale.html", await views.scale(query.scale, query, alerts)
            else:
                template, values = "subject.html", await views.subject(query.scale, query.subject, alerts)
        except NotFoundError as error:
            template, values, status = "live.html", {"title": "Not found", "problem": str(error)}, 404
        page = self._templates.get_template(template).render(
            values, query=query, feed=feed, may_accept=grant.has("administer"), has_metrics=not grant.scales
        )
        return web.Response(text=page, status=status, content_type="text/html")

    @route("GET", "/assets/{name}", query=OfAsset, result="text/*", minds_scales=True)
    async def asset(self, _: web.Request, query: OfAsset) -> web.Response:
        """The page's styles and its script."""
        kind = "text/css" if query.name.endswith(".css") else "text/javascript"
        return web.Response(text=self._templates.get_template(query.name).render(), content_type=kind)

    @route("GET", "/v1/scales", query=ListQuery, result=ScaleList, minds_scales=True)
    async def scales(self, request: web.Request, query: ListQuery) -> web.Response:
        """The scales by name, as last merged."""
        grant = grant_of(request)
        return json_reply(await self._queries.scales(grant, query.search, query.offset, query.limit))

    @route("GET", "/v1/scales/{scale}/subjects", query=SubjectsQuery, result=SubjectList)
    async def subjects(self, _: web.Request, query: SubjectsQuery) -> web.Response:
        """A scale's subjects in order of ability. `search` finds any part of a name, in either case."""
        return json_reply(
            await self._ranking.standings(
                query.scale, query.search, query.order, query.offset, query.limit, waits=True
            )
        )


def _link(**query: str | int | None) -> str:
    """Relative, so that it also holds behind a proxy that adds a path."""
    return f"./?{urlencode({name: value for name, value in query.items() if value})}".removesuffix("?")
