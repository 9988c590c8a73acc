"""Phoenix's annotations of spans, traces and sessions, and the runs of its experiments."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from ogive.formats.text.cells import digest

from .attributes import APPLICATION, CONVERSATION, MODEL, flattened
from .evaluations import Evaluation
from .values import Record, annotation, json_object, json_objects, number_of, present, revision_of

_TARGETS = {"span_id", "context.span_id", "trace_id", "context.trace_id", "session_id"}
_RESULT_COLUMN = re.compile(r"annotation_(?P<name>.+?)_(?P<field>label|score|metadata|annotator_kind|error)")


def is_annotation(names: Collection[str]) -> bool:
    """The client's data frame renames `name`. Before annotations, evaluations had no `annotator_kind`."""
    is_marked = "annotation_name" in names or (
        "name" in names and ("annotator_kind" in names or ("context.span_id" in names and "label" in names))
    )
    return is_marked and not _TARGETS.isdisjoint(names)


def is_page(names: Collection[str]) -> bool:
    return set(names) == {"data", "next_cursor"}


def is_run(names: Collection[str]) -> bool:
    return {"example_id", "repetition_number", "reference_output"} <= set(names)


def read_page(page: Record) -> Iterator[Evaluation]:
    for record in json_objects(page.get("data"), "data"):
        if not is_annotation(record):
            raise ValueError("`data` holds other things than Phoenix's annotations")
        yield from read_annotation(record)


def read_annotation(record: Record) -> Iterator[Evaluation]:
    """Nothing for a note. Columns of the spans' data frame count too, if they were joined to it."""
    columns = flattened(record | {"result": json_object(record.get("result"))})
    result = {key.removeprefix("result."): value for key, value in columns.items()}
    result["name"] = columns.get("annotation_name") or columns.get("name")
    result["metadata"] = record.get("metadata")
    if result["name"] == "note":
        return
    trace_id = str(columns.get("trace_id") or columns.get("context.trace_id") or "")
    span_id = str(columns.get("span_id") or columns.get("context.span_id") or "")
    session_id = columns.get("session_id")
    attributes = {key.removeprefix("attributes."): value for key, value in columns.items()}
    attributes |= present({CONVERSATION: session_id, MODEL: columns.get("model")})
    # Phoenix keeps one annotation for each target, name and identifier, and overwrites it.
    target = [span_id or trace_id or session_id, str(columns.get("document_position", ""))]
    yield annotation(
        result,
        id=digest(target, result["name"], columns.get("identifier")),
        time=columns.get("start_time") or columns.get("created_at"),
        revision=revision_of(columns.get("updated_at")),
        trace_id=trace_id,
        span_id=span_id,
        attributes=attributes,
    )


def read_run(run: Record) -> Iterator[Evaluation]:
    """The results of one example. A run that failed has none, and gives one evaluation with no name."""
    attributes = flattened(json_object(run.get("metadata")), "metadata.")
    attributes |= {APPLICATION: "experiment", "ogive.item": run.get("example_id")}
    identity = [run.get("example_id"), str(run.get("repetition_number")), run.get("start_time")]
    latency = number_of(run.get("latency_ms"), "`latency_ms`")
    shared: Record = {
        "time": run.get("start_time"),
        "seconds": None if latency is None else latency / 1000,
        "trace_id": str(run.get("trace_id") or ""),
    }
    results = json_objects(run.get("annotations"), "annotations") or _results_in_columns(run)
    for result in results:
        yield annotation(result, id=digest(identity, result.get("name")), attributes=attributes, **shared)
    if run.get("error") and not results:
        yield Evaluation(
            id=digest(identity), name="", error=str(run["error"]), attributes=attributes, **shared
        )


def _results_in_columns(run: Record) -> list[Record]:
    results: defaultdict[str, Record] = defaultdict(dict)
    for column, value in present(run).items():
        if found := _RESULT_COLUMN.fullmatch(column):
            results[found["name"]] |= {"name": found["name"], found["field"]: value}
    return list(results.values())
