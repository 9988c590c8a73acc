"""The HTTP plumbing: typed queries, errors as JSON, and the OpenAPI description."""

import logging
import re
from collections.abc import Awaitable, Callable, Iterable
from importlib.metadata import version
from ipaddress import ip_address
from typing import Any, NamedTuple, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import Struct
from yarl import URL

from ...state.format import StoreError
from ..access import Right
from ..events import MAX_REQUEST_BYTES, InvalidResponseError, Problem, explain_invalid
from ..settings import Settings
from .exchange import BusyError
from .queries import NotFoundError

log = logging.getLogger("Ogive")

Method = TypeVar("Method", bound=Callable[..., Awaitable[web.Response]])


class RefusalError(Exception):
    def __init__(self, status: int, problem: Problem) -> None:
        self.status, self.problem = status, problem


class Route(NamedTuple):
    """`body` and `result` are a type that travels as JSON, or the name of another media type."""

    method: str
    path: str
    handler: Callable[..., Awaitable[web.Response]]
    query: type[Struct] | None  # the path's parts and the query's parameters
    body: Any
    result: Any
    status: int
    right: Right | None  # None: open to all

    @property
    def summary(self) -> str:
        return self.handler.__doc__ or ""


def route(
    method: str,
    path: str,
    *,
    query: type[Struct] | None = None,
    body: Any = None,
    result: Any = None,
    status: int = 200,
    right: Right | None = "read",
) -> Callable[[Method], Method]:
    def mark(handler: Method) -> Method:
        handler.route = Route(method, path, handler, query, body, result, status, right)  # type: ignore[attr-defined]
        return handler

    return mark


def json_reply(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


def refusal(status: int, problem: Problem) -> web.Response:
    reply = json_reply(problem, status)
    if status in (429, 503):
        reply.headers["Retry-After"] = "1"
    return reply


def application(owners: Iterable[object], settings: Settings) -> web.Application:
    """Serves every method of these objects that is marked with `route`."""
    routes = {
        member.route: owner
        for owner in owners
        for member in vars(type(owner)).values()
        if hasattr(member, "route")
    }
    own_names = {"localhost", URL(settings.public_url).host} if _is_loopback(settings.host) else None

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if problem := _foreign_page(request, own_names):
            return refusal(403, Problem(problem))
        return await _explaining_errors(request, handler)

    async def describe(_: web.Request) -> web.Response:
        return json_reply(openapi(list(routes)))

    app = web.Application(middlewares=[guard], client_max_size=MAX_REQUEST_BYTES)
    for each, owner in routes.items():
        # By default a part of the path could not hold braces, which ids may.
        app.router.add_route(each.method, each.path.replace("}", ":[^/]+}"), _bound(owner, each))
    app.router.add_get("/openapi.json", describe)
    return app


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def _foreign_page(request: web.Request, own_names: set[str | None] | None) -> str | None:
    """Any page in a browser can reach loopback, directly or under a name that it points there."""
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2] != request.host:
        return "pages from other origins may not use this service"
    name = re.sub(r":\d*$", "", request.host).strip("[]").lower()
    if own_names and name not in own_names and not _is_loopback(name):
        return f"this service does not answer to the name {name!r}; set `url` to allow it"
    return None


async def _explaining_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RefusalError as error:
        return refusal(error.status, error.problem)
    except web.HTTPRequestEntityTooLarge:
        return refusal(413, Problem(f"a request may have {MAX_REQUEST_BYTES:,} bytes", "too_large"))
    except web.HTTPClientError as error:
        reply = refusal(error.status, Problem(f"{error.reason}: {request.method} {request.path}"))
        reply.headers.extend(("Allow", methods) for methods in error.headers.getall("Allow", ()))
        return reply
    except InvalidResponseError as error:
        return refusal(
            413 if error.cause == "too_large" else 400, Problem(str(error), error.cause, error.field)
        )
    except NotFoundError as error:
        return refusal(404, Problem(str(error)))
    except StoreError as error:
        return refusal(500, Problem(str(error)))
    except ValueError as error:
        return refusal(400, Problem(str(error)))
    except BusyError:
        return refusal(429, Problem("too many responses are waiting; try again"))
    except OSError as error:
        log.warning("%s %s failed: %r", request.method, request.match_info.route.resource, error)
        return refusal(503, Problem("no answer in time. It may have counted, so try again with the same ids"))
    except Exception:
        log.exception("%s %s failed", request.method, request.match_info.route.resource)
        return refusal(500, Problem("the service failed; its log has the cause"))


def _bound(owner: object, each: Route) -> Handler:
    lists = {name for name, schema, _ in _parameters(each) if "array" in repr(schema)}

    async def handle(request: web.Request) -> web.Response:
        given = {
            name: request.query.getall(name) if name in lists else request.query[name]
            for name in request.query
        }
        try:
            query = each.query and msgspec.convert({**given, **request.match_info}, each.query, strict=False)
        except msgspec.ValidationError as error:
            raise explain_invalid(error) from None
        return await each.handler(owner, request, query)

    return handle


def _parameters(each: Route) -> Iterable[tuple[str, dict[str, Any], bool]]:
    for field in msgspec.structs.fields(each.query) if each.query else ():
        yield field.name, msgspec.json.schema(field.type), field.required


def openapi(routes: list[Route]) -> dict[str, Any]:
    types = [
        Problem,
        *{kind for each in routes for kind in (each.body, each.result) if kind and type(kind) is not str},
    ]
    found, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(types, found, strict=True))

    def content(kind: Any) -> dict[str, Any]:
        if kind is None:
            return {}
        return {
            "content": {kind: {}} if type(kind) is str else {"application/json": {"schema": schemas[kind]}}
        }

    paths: dict[str, dict[str, Any]] = {}
    for each in routes:
        paths.setdefault(each.path, {})[each.method.lower()] = {
            "operationId": each.handler.__name__,
            "summary": each.summary,
            "parameters": [
                {
                    "name": name,
                    "in": "path" if f"{{{name}}}" in each.path else "query",
                    "required": required,
                    "schema": schema,
                }
                for name, schema, required in _parameters(each)
            ],
            **({"requestBody": content(each.body)} if each.body else {}),
            "responses": {
                str(each.status): {"description": "Done.", **content(each.result)},
                "default": {"description": "Refused, or not done.", **content(Problem)},
            },
        }
    info = {"title": "Ogive", "version": version("ogive")}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": {"schemas": components}}
