"""The service's own page."""

from importlib.resources import files

from aiohttp import web
from jinja2 import Environment

from .http import route
from .queries import Queries
from .stored_alerts import find_alerts


class HomeRoutes:
    def __init__(self, queries: Queries) -> None:
        self._queries = queries

    @route("GET", "/", result="text/html")
    async def home(self, request: web.Request, _: None) -> web.Response:
        """The scales, the latest alerts and the routes."""
        template = Environment(autoescape=True).from_string(
            files(__package__).joinpath("home.html").read_text("utf-8")
        )
        scales, alerts = (
            await self._queries.scales(),
            await find_alerts(self._queries._worker, lambda _: True),
        )
        page = template.render(scales=scales, alerts=alerts[:20], routes=[])
        return web.Response(text=page, content_type="text/html")
