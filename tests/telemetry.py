"""An application that reports through OpenTelemetry's own SDK."""

from base64 import b64decode

from google.protobuf.json_format import MessageToDict
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

EVENT = "gen_ai.evaluation.result"


class Application:
    """Keeps what it records, for a test to export."""

    def __init__(self, name="helpdesk", **attributes):
        resource = Resource({"service.name": name, **attributes})
        self._spans, self._logs = InMemorySpanExporter(), InMemoryLogRecordExporter()
        tracers = TracerProvider(resource=resource, shutdown_on_exit=False)
        tracers.add_span_processor(SimpleSpanProcessor(self._spans))
        loggers = LoggerProvider(resource=resource, shutdown_on_exit=False)
        loggers.add_log_record_processor(SimpleLogRecordProcessor(self._logs))
        self._tracer, self.logger = tracers.get_tracer("test"), loggers.get_logger("test")

    @property
    def spans(self):
        return self._spans.get_finished_spans()

    @property
    def logs(self):
        return self._logs.get_finished_logs()

    def span(self, attributes=None, linked_to=None):
        links = [trace.Link(linked_to.get_span_context())] if linked_to else None
        return self._tracer.start_as_current_span("work", attributes=attributes, links=links)

    def chat(self, model, attributes=None):
        usual = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}
        return self.span(usual | (attributes or {}))

    def evaluate(self, name, value=None, label=None, attributes=None, **record):
        self.logger.emit(
            event_name=EVENT, attributes=event(name, value, label) | (attributes or {}), **record
        )

    def requests(self):
        """Its export requests of logs and of traces, as protobuf messages."""
        return [encode_logs(self.logs), encode_spans(self.spans)]


def event(name, value=None, label=None):
    fields = {"name": name, "score.value": value, "score.label": label}
    return {f"gen_ai.evaluation.{key}": each for key, each in fields.items() if each is not None}


def inferred(prefix, *results):
    """Results as OpenInference flattens them, under a prefix such as `trace.annotations`."""
    form = prefix.rpartition(".")[2].removesuffix("s")
    return {
        f"{prefix}.{index}.{form}.{field}": value
        for index, result in enumerate(results)
        for field, value in result.items()
    }


def as_json(request):
    """OTLP's JSON, which differs from protobuf's own in its ids and its enumerations."""

    def with_hex_ids(value):
        if isinstance(value, list):
            return [with_hex_ids(each) for each in value]
        if not isinstance(value, dict):
            return value
        ids = ("traceId", "spanId", "parentSpanId")
        return {
            key: b64decode(each).hex() if key in ids else with_hex_ids(each) for key, each in value.items()
        }

    return with_hex_ids(MessageToDict(request, use_integers_for_enums=True))


def trace_id(span):
    return f"{span.get_span_context().trace_id:032x}"
