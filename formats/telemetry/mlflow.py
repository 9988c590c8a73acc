"""MLflow's traces with their assessments: as JSON, and as the tables of `search_traces` and `evaluate`."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from ogive.formats.text.cells import digest

from .attributes import APPLICATION, CONVERSATION, MODEL, MODELS, flattened
from .evaluations import Evaluation
from .values import Record, json_object, json_objects, nested, new_evaluation, number_of, present, revision_of

# MLflow's judges answer "yes" for an output that passes, also where the criterion is named for the fault.
_VERDICTS = {"yes": "pass", "no": "fail"}
_UNNAMED_SOURCES = (None, "", "default")


def is_trace(names: Collection[str]) -> bool:
    if set(names) in ({"info", "data"}, {"info"}):
        return True
    return "trace_id" in names and any(name == "assessments" or name.endswith("/value") for name in names)


def is_page(names: Collection[str]) -> bool:
    return set(names) == {"traces", "next_page_token"}


def is_assessment(names: Collection[str]) -> bool:
    return "assessment_name" in names and "source" in names


def read_page(page: Record) -> Iterator[Evaluation]:
    for trace in json_objects(page.get("traces"), "traces"):
        yield from read_trace(trace)


def read_assessment(assessment: Record) -> Iterator[Evaluation]:
    return read_trace({"trace_id": assessment.get("trace_id"), "assessments": [assessment]})


def read_trace(record: Record) -> Iterator[Evaluation]:
    """Its feedback, without expectations. One that overrides another takes that one's place and id."""
    whole = json_object(record.get("trace")) or record
    info = json_object(whole.get("info")) or record
    spans = json_object(whole.get("data")).get("spans") or nested(record.get("spans"))
    spans = list(map(json_object, spans)) if isinstance(spans, list) else []
    trace_id = str(info.get("trace_id") or "")
    attributes = _attributes_of(info, spans)
    assessments = json_objects(info.get("assessments"), "assessments") or _assessments_in_columns(record)
    overridden = {
        str(each.get("assessment_id")): str(each["overrides"])
        for each in assessments
        if each.get("overrides")
    }
    milliseconds = number_of(info.get("execution_duration_ms", info.get("execution_duration")), "a duration")
    for assessment in assessments:
        if assessment.get("feedback") is None or str(assessment.get("valid")).lower() == "false":
            continue
        feedback = json_object(assessment["feedback"])
        value, label = _value_and_label(feedback.get("value"))
        error = json_object(feedback.get("error"))
        name = assessment.get("assessment_name")
        yield new_evaluation(
            name,
            value,
            label,
            error.get("error_code") or error.get("error_message"),
            id=_first_id(assessment.get("assessment_id"), overridden) or digest(trace_id, name),
            time=_time_of(info.get("request_time")) or assessment.get("create_time"),
            seconds=None if milliseconds is None else milliseconds / 1000,
            revision=revision_of(assessment.get("last_update_time")),
            trace_id=trace_id,
            attributes=attributes | _grader_of(assessment),
        )


def _assessments_in_columns(record: Record) -> list[Record]:
    """The table that `evaluate` returns has a column for the value of each scorer."""
    assessments = []
    for column in record:
        name, _, field = column.rpartition("/")
        if field == "value" or (field == "error_message" and f"{name}/value" not in record):
            feedback = {"value": record.get(f"{name}/value")}
            feedback["error"] = {"error_message": record.get(f"{name}/error_message")}
            assessments.append({"assessment_name": name, "feedback": feedback})
    return assessments


def _value_and_label(given: Any) -> tuple[float | None, Any]:
    if str(given).lower() != "none" or given is None:  # "none" is a label, as of the user's frustration
        with suppress(ValueError):
            return number_of(given, "a value"), None
    return None, _VERDICTS.get(str(given).lower(), given)


def _first_id(assessment_id: Any, overridden: dict[str, str]) -> str:
    first = str(assessment_id or "")
    for _ in overridden:  # an override may itself be overridden
        first = overridden.get(first, first)
    return first


def _time_of(request_time: Any) -> Any:
    """A table has it in milliseconds, and JSON in ISO 8601."""
    with suppress(ValueError):
        if milliseconds := number_of(request_time, "a time"):
            return milliseconds / 1000
    return request_time


def _attributes_of(info: Record, spans: list[Record]) -> Record:
    metadata = present(json_object(info.get("trace_metadata")))
    tags = present(json_object(info.get("tags")))
    models = {model for span in spans if (model := _model_of(span))}
    usual = {
        MODEL: models.pop() if len(models) == 1 else None,
        APPLICATION: tags.get("mlflow.traceName"),
        CONVERSATION: metadata.get("mlflow.trace.session"),
        "ogive.version": metadata.get("mlflow.modelId"),
    }
    if "mlflow.eval.requestId" in tags:  # a row of an evaluation's data set, which other runs ask again
        root = next((span for span in spans if not span.get("parent_span_id")), {})
        request = json_object(root.get("attributes")).get("mlflow.spanInputs")
        request = request or info.get("request_preview") or info.get("request")
        usual["ogive.item"] = request and digest(nested(request))
        usual["ogive.version"] = metadata.get("mlflow.sourceRun") or usual["ogive.version"]
    return metadata | tags | present(usual)


def _model_of(span: Record) -> str | None:
    """MLflow writes each attribute of a span as JSON."""
    attributes = json_object(span.get("attributes"))
    if "EMBEDDING" in str(attributes.get("mlflow.spanType")):
        return None
    for key in ("mlflow.llm.model", *MODELS):
        if model := attributes.get(key):
            with suppress(ValueError, TypeError):
                model = msgspec.json.decode(model)
            return str(model) if model else None
    return None


def _grader_of(assessment: Record) -> Record:
    source = json_object(assessment.get("source"))
    metadata = json_object(assessment.get("metadata"))
    attributes = flattened(metadata, "metadata.")
    if source.get("source_type") == "HUMAN":
        attributes["ogive.judge"] = source.get("source_id") or "human"
    elif source.get("source_type") == "LLM_JUDGE" and source.get("source_id") not in _UNNAMED_SOURCES:
        attributes["ogive.judge"] = source["source_id"]
    if version := metadata.get("mlflow.assessment.scorerVersion"):
        attributes["ogive.judge_version"] = version
    return attributes
