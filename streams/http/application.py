"""The HTTP plumbing: typed queries, access checks, and errors as JSON."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.log import server_logger
from aiohttp.typedefs import Handler
from msgspec import Struct

from ogive.schema.access import ForbiddenError, Grant, Right, UnknownTokenError
from ogive.schema.events import MAX_REQUEST_BYTES, InvalidResponseError, Problem, explain_invalid
from ogive.schema.settings import Settings
from ogive.state.format import StoreError
from ogive.streams.queries.queries import NotFoundError
from ogive.streams.worker.request_router import BusyError

from .guard import Guard, grant_of
from .openapi import Route, openapi, parameters_of

log = logging.getLogger("Ogive")

_PRIVATE = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Method = TypeVar("Method", bound=Callable[..., Awaitable[web.StreamResponse]])


class RefusalError(Exception):
    def __init__(self, status: int, problem: Problem) -> None:
        self.status, self.problem = status, problem


ROUTE = web.RequestKey("route", Route)


def route(
    method: str,
    path: str,
    *,
    query: type[Struct] | None = None,
    body: Any = None,
    result: Any = None,
    status: int = 200,
    right: Right | None = "read",
    minds_scales: bool = False,
    headers: tuple[tuple[str, str], ...] = (),
) -> Callable[[Method], Method]:
    def mark(handler: Method) -> Method:
        found = Route(method, path, handler, query, body, result, status, right, minds_scales, headers)
        handler.route = found  # type: ignore[attr-defined]
        return handler

    return mark


def json_reply(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


def refusal(status: int, problem: Problem) -> web.Response:
    reply = json_reply(problem, status)
    if status in (429, 503):
        reply.headers["Retry-After"] = "1"
    if status == 401:  # at Basic a browser asks its user
        reply.headers.add("WWW-Authenticate", 'Basic realm="Ogive"')
        reply.headers.add("WWW-Authenticate", 'Bearer realm="Ogive"')
    return reply


def application(owners: Iterable[object], settings: Settings) -> web.Application:
    """Serves every method of these objects that is marked with `route`."""
    routes = {
        member.route: owner
        for owner in owners
        for member in vars(type(owner)).values()
        if hasattr(member, "route")
    }
    guard = Guard(settings)

    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        guard.check_origin(request)
        return await handler(request)

    async def describe(_: web.Request) -> web.Response:
        return json_reply(openapi(list(routes)))

    app = web.Application(middlewares=[_explaining_errors, guarded], client_max_size=MAX_REQUEST_BYTES)
    app.on_response_prepare.append(_add_headers)
    server_logger.addFilter(_is_well_formed)
    for each, owner in routes.items():
        # By default a part of the path could not hold braces, which ids may.
        app.router.add_route(each.method, each.path.replace("}", ":[^/]+}"), _bound(owner, each, guard))
    app.router.add_get("/openapi.json", describe)
    return app


async def _add_headers(request: web.Request, reply: web.StreamResponse) -> None:
    for name, value in (_PRIVATE | dict(request[ROUTE].headers if ROUTE in request else ())).items():
        reply.headers.setdefault(name, value)


def _is_well_formed(record: logging.LogRecord) -> bool:
    """aiohttp would log the line at which a request is malformed, and that line may hold a token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


@web.middleware
async def _explaining_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RefusalError as error:
        return refusal(error.status, error.problem)
    except UnknownTokenError as error:
        return refusal(401, Problem(str(error)))
    except ForbiddenError as error:
        return refusal(403, Problem(str(error)))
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


def _bound(owner: object, each: Route, guard: Guard) -> Handler:
    names = {name for name, _, _ in parameters_of(each) if f"{{{name}}}" not in each.path}
    lists = {name for name, schema, _ in parameters_of(each) if "array" in repr(schema)}

    async def handle(request: web.Request) -> web.StreamResponse:
        request[ROUTE] = each
        if each.right:
            guard.admit(request, each.right)
        given = _parameters_in(request, names, lists)
        try:
            query = each.query and msgspec.convert({**given, **request.match_info}, each.query, strict=False)
        except msgspec.ValidationError as error:
            raise explain_invalid(error) from None
        if each.right:
            _check_scale(each, grant_of(request), getattr(query, "scale", None))
        return await each.handler(owner, request, query)

    return handle


def _parameters_in(request: web.Request, names: set[str], lists: set[str]) -> dict[str, str | list[str]]:
    """Refuses what it would otherwise have to ignore."""
    given: dict[str, str | list[str]] = {}
    for name in dict.fromkeys(request.query):
        if name not in names:
            known = f"it takes {', '.join(sorted(names))}" if names else "it takes none"
            raise InvalidResponseError(
                "invalid_field", name[:40], f"is not a parameter of this route; {known}"
            )
        values = request.query.getall(name)
        if len(values) > 1 and name not in lists:
            raise InvalidResponseError("invalid_field", name, "is given twice")
        given[name] = values if name in lists else values[0]
    return given


def _check_scale(each: Route, grant: Grant, scale: str | None) -> None:
    if scale is not None:
        grant.require(scale)
    elif grant.scales is not None and not (each.minds_scales or each.right == "send"):
        raise ForbiddenError(f"{each.path} needs a token for all scales")
