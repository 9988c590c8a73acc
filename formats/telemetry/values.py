"""Reads the loosely typed parts of a result, which a table holds as text and JSON as values."""

import ast
import math
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from ogive.formats.text.cells import ABSENT, fitted, to_number
from ogive.schema.events import GRADER_FAILED, UNSCORED
from ogive.schema.mapping import as_text

from .attributes import flattened
from .evaluations import Evaluation

Record = dict[str, Any]

# Whether lower is better, in the words of Phoenix and of Azure.
DIRECTIONS = {"minimize": True, "decrease": True, "maximize": False, "increase": False}
_NO_VERDICT = "NOT_PARSABLE"  # Phoenix's label for a grader's reply that it cannot read, often scored 0


def annotation(result: dict[str, Any], **fields: Any) -> Evaluation:
    """A result with OpenInference's fields, which are Phoenix's too. Raises `ValueError`."""
    metadata = json_object(result.get("metadata"))
    attributes = flattened(metadata, "metadata.")
    # Phoenix's evaluators note the model that judged, and which way their scores run.
    if judge := metadata.get("model"):
        attributes["ogive.judge"] = judge
    elif result.get("annotator_kind") == "HUMAN":
        attributes["ogive.judge"] = result.get("user_id") or "human"
    return new_evaluation(
        result.get("name"),
        result.get("score"),
        result.get("label"),
        result.get("error"),
        lower_is_better=DIRECTIONS.get(str(metadata.get("direction"))),
        attributes=attributes | fields.pop("attributes", {}),
        **fields,
    )


def new_evaluation(name: Any, value: Any, label: Any, error: Any = None, **fields: Any) -> Evaluation:
    """Checks a result's loosely typed parts. `error` is the grader's. No value and no label is unscored."""
    if name in (None, ""):
        raise ValueError("an evaluation has no name")
    number = number_of(value, f"the score of {as_text(name)[:80]!r}")
    if error or label == _NO_VERDICT:
        error = f"{GRADER_FAILED} {as_text(error or label)}"
    elif label in (None, "") and number is None:
        error = f"{UNSCORED} no value and no label"
    return Evaluation(
        name=fitted(as_text(name)),
        value=number,
        label=None if label in (None, "") else fitted(as_text(label)),
        error=fitted(error) if error else None,
        **fields,
    )


def number_of(value: Any, what: str) -> float | None:
    """None for an empty value, and for the NaN that graders give when they fail."""
    if isinstance(value, str):
        if value.strip().lower() in ("", "nan", *ABSENT):
            return None
        number = {"true": 1.0, "false": 0.0}.get(value.lower(), to_number(value, decimal_comma=False))
        if number is not None:
            return number
    elif value is None or value != value:
        return None
    elif isinstance(value, int | float) and math.isfinite(value):
        return float(value)
    raise ValueError(f"{what} is {str(value)[:40]!r}, which is not a number")


def nested(value: Any) -> Any:
    """An object or a list from a cell, where it is JSON, or Python's own notation if pandas saved it.

    >>> nested('{"a": null}'), nested("[{'a': None}]"), nested("[draft")
    ({'a': None}, [{'a': None}], '[draft')
    """
    if isinstance(value, str) and value.startswith(("{", "[")):
        for parse in (msgspec.json.decode, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(value)
    return value


def json_object(value: Any) -> Record:
    """For metadata, which says nothing unless it is an object."""
    found = nested(value)
    return found if isinstance(found, dict) else {}


def json_objects(value: Any, name: str) -> list[Record]:
    """For a list of records, which must be readable if it is there. Raises `ValueError`."""
    found = nested(value) or []
    members: list[Any] = list(map(nested, found)) if isinstance(found, list) else [None]
    if not all(isinstance(each, dict) for each in members):
        raise ValueError(f"`{name}` is not a list of objects")
    return members


def revision_of(updated: Any) -> int:
    """The time of the last change as a revision, so that an older export never undoes a newer one."""
    try:
        moment = datetime.fromisoformat(updated)
    except (TypeError, ValueError):
        return 0
    return max(round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6), 0)


def present(attributes: Record) -> Record:
    return {key: value for key, value in attributes.items() if value not in (None, "", [])}
