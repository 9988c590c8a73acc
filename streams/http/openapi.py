"""What a route declares of itself, and the OpenAPI description that is made of those declarations."""

from collections.abc import Awaitable, Callable, Iterable
from importlib.metadata import version
from typing import Any, NamedTuple

import msgspec
from aiohttp import web
from msgspec import Struct

from ogive.schema.access import Right
from ogive.schema.events import Problem


class Route(NamedTuple):
    """`body` and `result` are a type that travels as JSON, or the name of another media type.

    A token for some scales gets in only if the query's `scale` is one of them. Where it names none, the
    route must send, through `submit`, or say that it `minds_scales`: that it keeps to `grant_of(request)`.
    """

    method: str
    path: str
    handler: Callable[..., Awaitable[web.Response]]
    query: type[Struct] | None  # the path's parts and the query's parameters
    body: Any
    result: Any
    status: int
    right: Right | None  # None: open to all
    minds_scales: bool
    headers: tuple[tuple[str, str], ...]  # of every reply, refusals too

    @property
    def summary(self) -> str:
        return self.handler.__doc__ or ""


def parameters_of(each: Route) -> Iterable[tuple[str, dict[str, Any], bool]]:
    for field in msgspec.structs.fields(each.query) if each.query else ():
        yield field.encode_name, msgspec.json.schema(field.type), field.required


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

    schemes = {scheme: {"type": "http", "scheme": scheme} for scheme in ("bearer", "basic")}
    paths: dict[str, dict[str, Any]] = {}
    for each in routes:
        paths.setdefault(each.path, {})[each.method.lower()] = {
            "operationId": each.handler.__name__,
            "summary": each.summary,
            "security": [{scheme: [each.right]} for scheme in schemes if each.right],
            "parameters": [
                {
                    "name": name,
                    "in": "path" if f"{{{name}}}" in each.path else "query",
                    "required": required,
                    "schema": schema,
                }
                for name, schema, required in parameters_of(each)
            ],
            **({"requestBody": content(each.body)} if each.body else {}),
            "responses": {
                str(each.status): {"description": "Done.", **content(each.result)},
                "default": {"description": "Refused, or not done.", **content(Problem)},
            },
        }
    info = {"title": "Ogive", "version": version("ogive")}
    shared = {"schemas": components, "securitySchemes": schemes}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": shared}
