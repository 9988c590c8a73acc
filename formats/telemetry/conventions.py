"""Finds the evaluations in OTLP, by the conventions of OpenTelemetry's GenAI and of OpenInference."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from ogive.formats.text.cells import digest, fitted
from ogive.schema.mapping import as_text

from .attributes import APPLICATION, MODELS, FieldFinder, flattened, model_in
from .evaluations import Attributes, Findings, Span
from .otlp import ScopeBatch, attributes_of, id_of, value_of
from .values import DIRECTIONS, annotation, json_object, new_evaluation, number_of

EVENT = "gen_ai.evaluation.result"

_GEN_AI = "gen_ai.evaluation."
_NAME = "gen_ai.evaluation.name"
_RESPONSE_ID = "gen_ai.response.id"
_OPERATION = "gen_ai.operation.name"
_KIND = "openinference.span.kind"
_READ_ON_SPANS = {_RESPONSE_ID, _OPERATION, _KIND, "metadata", "error.type"}
_RESULT_PREFIXES = (_GEN_AI, "ogive.", "evaluations.", "annotations.", "eval.", "trace", "session")
_LISTED_RESULT = re.compile(
    r"(?:(?P<scope>trace|session)\.)?(?P<form>evaluation|annotation)s\.(?P<key>\d+)\.(?P=form)\.(?P<field>\w+)"
)
_NAMED_RESULT = re.compile(  # Arize's own spelling
    r"(?:(?P<scope>trace|session)_)?(?P<form>eval)\.(?P<key>.+)\.(?P<field>score|label)"
)


def find_evaluations(batches: Iterable[ScopeBatch], finder: FieldFinder) -> Findings:
    """The evaluations and spans of one export request."""
    reader = _RequestReader(finder)
    for batch in batches:
        reader.read(batch)
    return reader.findings


class _RequestReader:
    def __init__(self, finder: FieldFinder) -> None:
        self.findings = Findings()
        self._finder = finder
        self._occurrences: Counter[str] = Counter()
        self._resource: Attributes = {}
        self._sender: list[Any] = []

    def read(self, batch: ScopeBatch) -> None:
        self._resource = self._finder.kept(batch.resource)
        self._sender = [batch.resource.get(APPLICATION), batch.resource.get("service.instance.id")]
        for read, messages in ((self._read_log_record, batch.log_records), (self._read_span, batch.spans)):
            for message in messages:
                before = len(self.findings.evaluations) + len(self.findings.faults)
                read(message)
                if len(self.findings.evaluations) + len(self.findings.faults) == before:
                    self.findings.others += 1

    def _read_log_record(self, record: Any) -> None:
        marks = attributes_of(record, (_NAME, "event.name").__contains__)
        if _NAME not in marks and EVENT not in (record.event_name, marks.get("event.name")):
            return
        attributes = flattened(value_of(record.body)) | attributes_of(record)
        nanoseconds = record.time_unix_nano or record.observed_time_unix_nano
        self._read_event(attributes, nanoseconds, id_of(record.trace_id), id_of(record.span_id), {})

    def _read_span(self, message: Any) -> None:
        attributes = attributes_of(message, self._is_read_on_spans)
        attributes = flattened(json_object(attributes.pop("metadata", None)), "metadata.") | attributes
        events = [event for event in message.events if event.name == EVENT]
        results = _results_in(attributes)
        is_operation = _KIND in attributes or _OPERATION in attributes or model_in(attributes) is not None
        # An ended span cannot change, so a later evaluation comes on a new span that links to it.
        has_results = bool(events or results or _NAME in attributes)
        is_evaluator = attributes.get(_KIND) == "EVALUATOR" or (
            has_results and not is_operation and len(message.links) == 1
        )
        span = self._span_of(message, attributes, is_evaluator)
        self.findings.spans.append(span)

        target = message.links[0] if is_evaluator and len(message.links) == 1 else message
        trace_id = id_of(target.trace_id)
        span_id = id_of(target.span_id)
        context = _as_grader(span.attributes) if is_evaluator else span.attributes
        for event in events:
            self._read_event(attributes_of(event), event.time_unix_nano, trace_id, span_id, context)
        if _NAME in attributes and not events:  # some tracers can only write an event as a span
            if not is_operation and not is_evaluator:
                span_id = span.parent_id or span_id
            own = {key: value for key, value in attributes.items() if key.startswith((_GEN_AI, "error."))}
            self._read_event(own, message.end_time_unix_nano, trace_id, span_id, context)
        for scope, form, result in results:
            self._read_result(result, scope, form, span, trace_id, span_id, context)

    def _is_read_on_spans(self, key: str) -> bool:
        return key in _READ_ON_SPANS or key.startswith(_RESULT_PREFIXES) or self._finder.wants(key)

    def _span_of(self, message: Any, attributes: Attributes, is_evaluator: bool) -> Span:
        kept = self._finder.kept(attributes)
        if attributes.get(_OPERATION) == "embeddings" or attributes.get(_KIND) in ("EMBEDDING", "RERANKER"):
            kept = {key: value for key, value in kept.items() if key not in MODELS}  # these write no answer
        return Span(
            trace_id=id_of(message.trace_id),
            span_id=id_of(message.span_id),
            parent_id=id_of(message.parent_span_id),
            response_id=fitted(as_text(attributes.get(_RESPONSE_ID, ""))),
            start=message.start_time_unix_nano / 1e9,
            end=message.end_time_unix_nano / 1e9,
            is_evaluator=is_evaluator,
            attributes=kept,
            resource=self._resource,
        )

    def _read_event(
        self, attributes: Attributes, nanoseconds: int, trace_id: str, span_id: str, context: Attributes
    ) -> None:
        """An event has no id of its own, so it is known by all that it says."""
        said = {key: as_text(value) for key, value in attributes.items()}
        identity = digest(self._sender, trace_id, span_id, nanoseconds, said)
        # Azure's evaluators state their range and direction in here.
        attributes = json_object(attributes.get("internal_properties")) | attributes
        try:
            evaluation = new_evaluation(
                attributes.get(_NAME),
                attributes.get(f"{_GEN_AI}score.value"),
                attributes.get(f"{_GEN_AI}score.label"),
                attributes.get("error.type"),
                id=self._numbered(identity),
                time=nanoseconds / 1e9,
                min_score=_bound(attributes, "min"),
                max_score=_bound(attributes, "max"),
                lower_is_better=DIRECTIONS.get(str(attributes.get(f"{_GEN_AI}desirable_direction"))),
                trace_id=trace_id,
                span_id=span_id,
                response_id=fitted(as_text(attributes.get(_RESPONSE_ID, ""))),
                attributes=context | self._finder.kept(attributes),
                resource=self._resource,
            )
        except ValueError as fault:
            self.findings.faults.append(str(fault))
        else:
            self.findings.evaluations.append(evaluation)

    def _read_result(
        self,
        result: dict[str, Any],
        scope: str,
        form: str,
        carrier: Span,
        trace_id: str,
        span_id: str,
        context: Attributes,
    ) -> None:
        """A result with an `identifier` replaces an earlier one of that target, name and identifier."""
        if scope != "span":
            span_id = ""
        target = context.get("session.id", trace_id) if scope == "session" else [trace_id, span_id]
        said = {field: as_text(value) for field, value in result.items()}
        if "identifier" in result:
            identity = digest(target, said.get("name"), said["identifier"])
        else:
            # Numbered within its form, since a sender may write one result in both forms.
            identity = self._numbered(digest(carrier.trace_id, carrier.span_id, scope, said), form)
        try:
            evaluation = annotation(
                result,
                id=identity,
                time=carrier.end,
                revision=round(carrier.end * 1e6) if "identifier" in result else 0,
                trace_id=trace_id,
                span_id=span_id,
                resource=self._resource,
            )
        except ValueError as fault:
            self.findings.faults.append(str(fault))
        else:
            evaluation.attributes = context | self._finder.kept(evaluation.attributes)
            self.findings.evaluations.append(evaluation)

    def _numbered(self, identity: str, among: str = "") -> str:
        """Equal evaluations in one request are several, and keep their numbers when it is sent again."""
        self._occurrences[identity + among] += 1
        return f"{identity}-{self._occurrences[identity + among]}"


def _results_in(attributes: Attributes) -> list[tuple[str, str, dict[str, Any]]]:
    """The scope, the form and the fields of each result that OpenInference has flattened into a span."""
    results: defaultdict[tuple[str, str, str], dict[str, Any]] = defaultdict(dict)
    for key, value in attributes.items():
        if found := _LISTED_RESULT.fullmatch(key) or _NAMED_RESULT.fullmatch(key):
            result = results[found["scope"] or "span", found["form"], found["key"]]
            result[found["field"]] = value
            if found["form"] == "eval":
                result["name"] = found["key"]
    return [(scope, form, result) for (scope, form, _), result in results.items()]


def _as_grader(attributes: Attributes) -> Attributes:
    """The model that an evaluator's span names is the judge, and not the subject."""
    others = {key: value for key, value in attributes.items() if key not in MODELS}
    judge = model_in(attributes)
    return {"ogive.judge": judge} | others if judge else others


def _bound(attributes: Attributes, end: str) -> float | None:
    key = f"ogive.{end}_score" if f"ogive.{end}_score" in attributes else f"{_GEN_AI}{end}_value"
    return number_of(attributes.get(key), f"`{key}`")
