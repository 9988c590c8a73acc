"""Langfuse's scores: exported from its table of scores or to blob storage, or as pages of its API."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from ogive.formats.text.cells import digest
from ogive.schema.column_names import plain_name

from .attributes import APPLICATION, CONVERSATION, ENVIRONMENT, MODEL, PLAIN_TAGS, flattened
from .evaluations import Evaluation
from .values import Record, json_object, json_objects, nested, new_evaluation, present, revision_of

_NOT_SCORES = ("TEXT", "CORRECTION")


def is_score(names: Collection[str]) -> bool:
    plain = set(map(plain_name, names))
    return {"name", "value"} <= plain and ("datatype" in plain or {"traceid", "source"} <= plain)


def is_page(names: Collection[str]) -> bool:
    return set(names) == {"data", "meta"}


def read_page(page: Record) -> Iterator[Evaluation]:
    for score in json_objects(page.get("data"), "data"):
        if not is_score(score):
            raise ValueError("`data` holds other things than Langfuse's scores")
        yield from read_score(score)


def read_score(record: Record) -> Iterator[Evaluation]:
    """Nothing for a text, or for the score of a whole experiment, which is an aggregate."""
    score = present({plain_name(key): _unquoted(value) for key, value in record.items()})
    score |= _target_of(json_object(score.get("subject")))
    kind = str(score.get("datatype", "NUMERIC")).upper()
    is_aggregate = "datasetrunid" in score and "traceid" not in score
    if kind in _NOT_SCORES or is_aggregate:
        return
    value = score.get("value")
    label = score.get("stringvalue") if kind == "CATEGORICAL" else None
    if kind == "CATEGORICAL" and label is None:  # version 3 of the API has the category as the value
        label = value
        value = None
    evaluation = new_evaluation(
        score.get("name"),
        value,
        label,
        id=str(score.get("id") or digest(score)),
        time=score.get("timestamp"),
        revision=revision_of(score.get("updatedat")),
        trace_id=str(score.get("traceid", "")),
        span_id=str(score.get("observationid", "")),
        attributes=present(record) | _attributes_of(score),
    )
    evaluation.has_placeholder = kind == "CATEGORICAL" and evaluation.value == 0
    yield evaluation


def _unquoted(value: Any) -> Any:
    """Some versions write each cell of a CSV file as JSON, so that text has quotes of its own."""
    if isinstance(value, str) and value.startswith('"'):
        with suppress(ValueError):
            return msgspec.json.decode(value)
    return value


def _target_of(subject: Record) -> Record:
    """Version 3 of the API names the target in one object, which it calls the subject."""
    columns = {
        "trace": "traceid",
        "observation": "observationid",
        "session": "sessionid",
        "experiment": "datasetrunid",
    }
    if (column := columns.get(str(subject.get("kind")))) is None:
        return {}
    return present({"traceid": subject.get("traceId"), column: subject.get("id")})


def _attributes_of(score: Record) -> Record:
    metadata = json_object(score.get("metadata"))
    trace = json_object(score.get("trace"))
    judge = score.get("evaluatorid")
    if score.get("source") == "ANNOTATION":
        judge = score.get("authoruserid", "human")
    usual = {
        MODEL: score.get("model") or metadata.get("model"),
        APPLICATION: score.get("tracename"),
        CONVERSATION: score.get("sessionid") or trace.get("sessionId"),
        ENVIRONMENT: score.get("environment"),
        PLAIN_TAGS: nested(score.get("tracetags")) or trace.get("tags"),
        "ogive.judge": judge,
    }
    return flattened(metadata, "metadata.") | present(usual)
