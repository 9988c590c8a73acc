"""Checks a dashboard against Grafana's schema, from which the typed models of its SDK are generated."""

import json
from enum import Enum
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

register_default_plugins()

# The schema leaves an annotation's query to its data source.
OPEN_FIELDS = {"titleFormat", "step", "target"}


def faults_in(document):
    """The places of values of the wrong type, and of fields that the schema does not have."""
    marks = [
        {key: value for key, value in mark.items() if key not in OPEN_FIELDS}
        for mark in document["annotations"]["list"]
    ]
    document = document | {"annotations": {"list": marks}}
    model = Dashboard.from_json(document)
    return [*_mistyped(model, Dashboard, ""), *_lost(document, json.loads(JSONEncoder().encode(model)), "")]


def _mistyped(value, kind, place):
    origin, arguments = get_origin(kind), get_args(kind)
    if isinstance(value, dict) and hasattr(kind, "from_json"):  # the SDK leaves some lists unread
        value = kind.from_json(value)
    if origin in (Union, UnionType):
        yield from min(
            (list(_mistyped(value, each, place)) for each in _likeliest(value, arguments)), key=len
        )
    elif not _is_a(value, kind):
        yield f"{place}: {value!r} is no {kind}"
    elif origin is list:
        for index, each in enumerate(value):
            yield from _mistyped(each, arguments[0], f"{place}[{index}]")
    elif hasattr(value, "to_json") and not isinstance(value, Enum):
        for name, hint in get_type_hints(type(value)).items():
            yield from _mistyped(getattr(value, name), hint, f"{place}.{name}")


def _likeliest(value, kinds):
    return [kind for kind in kinds if _is_a(value, kind)] or kinds


def _is_a(value, kind):
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if get_origin(kind) in (Union, UnionType):
        return any(_is_a(value, each) for each in get_args(kind))
    kind = get_origin(kind) or kind or NoneType
    if issubclass(kind, Enum):
        return value in [member.value for member in kind]
    return isinstance(value, (int, float) if kind is float else kind)


def _lost(given, kept, place):
    """What did not survive being read into the models."""
    if isinstance(given, dict) and isinstance(kept, dict):
        for key, value in given.items():
            yield from _lost(value, kept.get(key), f"{place}.{key}")
    elif isinstance(given, list) and isinstance(kept, list):
        for index, pair in enumerate(zip(given, kept, strict=True)):
            yield from _lost(*pair, f"{place}[{index}]")
    elif given != kept:
        yield f"{place} is not in the schema"
