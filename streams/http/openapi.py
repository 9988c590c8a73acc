"""What a route declares of itself, and the OpenAPI description that is made of those declarations."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from importlib.metadata import version
from typing import Any, NamedTuple

import msgspec
from aiohttp import web
from msgspec import Struct, inspect

from ogive.schema.access import Right
from ogive.schema.events import Problem

_SCHEMES = ("bearer", "basic")


class Route(NamedTuple):
    """`body` and `result` are a type that travels as JSON, or else the name of a media type, or several.

    A token for some scales gets in only if the query's `scale` is one of them. Where it names none, the
    route must send, through `submit`, or say that it `minds_scales`: that it keeps to `grant_of(request)`.
    """

    method: str
    path: str
    handler: Callable[..., Awaitable[web.StreamResponse]]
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
    """The description, written so that generated clients require what the service does and no more."""
    bodies = [each.body for each in routes if _is_typed(each.body)]
    results = [Problem, *(each.result for each in routes if _is_typed(each.result))]
    types = list(dict.fromkeys([*bodies, *results]))
    found, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(types, found, strict=True))
    for component in components.values():
        _put_defaults_in_words(component)
    for struct in _structs_in(inspect.multi_type_info(results)):
        if not struct.__struct_config__.omit_defaults:
            components[struct.__name__]["required"] = list(struct.__struct_encode_fields__)
    _add_other_forms(components["Response"]["properties"])

    paths: dict[str, dict[str, Any]] = {}
    for each in routes:
        paths.setdefault(each.path, {})[each.method.lower()] = _operation(each, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Ogive", "version": version("ogive")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {scheme: {"type": "http", "scheme": scheme} for scheme in _SCHEMES},
        },
    }


def _operation(each: Route, schemas: dict[Any, Any]) -> dict[str, Any]:
    operation = {
        "operationId": each.handler.__name__,
        "summary": each.summary,
        "security": [{scheme: [each.right]} for scheme in _SCHEMES if each.right],
        "parameters": [
            {
                "name": name,
                "in": "path" if f"{{{name}}}" in each.path else "query",
                "required": required,
                "schema": schema,
            }
            for name, schema, required in parameters_of(each)
        ],
        "responses": {
            str(each.status): {"description": "Done.", **_content(each.result, schemas)},
            "default": {"description": "Refused, or not done.", **_content(Problem, schemas)},
        },
    }
    if each.body:
        operation["requestBody"] = {"required": True, **_content(each.body, schemas)}
    return operation


def _is_typed(kind: Any) -> bool:
    return kind is not None and not isinstance(kind, str | tuple)


def _content(kind: Any, schemas: dict[Any, Any]) -> dict[str, Any]:
    if kind is None:
        return {}
    if _is_typed(kind):
        return {"content": {"application/json": {"schema": schemas[kind]}}}
    media_types = [kind] if isinstance(kind, str) else kind
    return {"content": {name: {"schema": _untyped_schema(name)} for name in media_types}}


def _untyped_schema(media_type: str) -> dict[str, Any]:
    if media_type == "application/json":
        return {}
    return {"type": "string"} if media_type.startswith("text/") else {"type": "string", "format": "binary"}


def _put_defaults_in_words(component: dict[str, Any]) -> None:
    """Generators take a field that has a `default` to be always there, in what is sent as well."""
    if "description" in component:  # the rest of a docstring is about Python
        component["description"] = component["description"].partition("\n\n")[0]
    for field in component.get("properties", {}).values():
        if (default := field.pop("default", None)) not in (None, [], {}):
            field["description"] = f"By default {msgspec.json.encode(default).decode()}."


def _structs_in(types: Iterable[inspect.Type]) -> Iterator[type[Struct]]:
    for each in types:
        match each:
            case inspect.StructType():
                yield each.cls
                yield from _structs_in(field.type for field in each.fields)
            case inspect.UnionType():
                yield from _structs_in(each.types)
            case inspect.CollectionType():
                yield from _structs_in([each.item_type])
            case inspect.DictType():
                yield from _structs_in([each.value_type])


def _add_other_forms(fields: dict[str, Any]) -> None:
    """What `parse_response` takes beside the types of `Response`."""
    fields["score"]["anyOf"].append({"type": "boolean"})
    fields["tags"]["anyOf"].append({"type": "object", "additionalProperties": True})
