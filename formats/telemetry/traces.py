"""Completes an evaluation from the spans of its trace, which name the model and the conversation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from .attributes import MODELS, model_in
from .evaluations import Attributes, Evaluation, Span


def keys_of(record: Evaluation | Span) -> list[str]:
    """What an evaluation may share with the spans that describe it: its trace, and the id of a response."""
    keys = [record.trace_id] if record.trace_id else []
    if record.response_id:
        keys.append(_response_key(record))
    return keys


def _response_key(record: Evaluation | Span) -> str:
    return f"response {record.response_id}"


def by_key(spans: Iterable[Span]) -> dict[str, list[Span]]:
    found = defaultdict(list)
    for span in spans:
        for key in keys_of(span):
            found[key].append(span)
    return found


def completed(evaluation: Evaluation, traces: Mapping[str, "SpanTree"]) -> Evaluation | None:
    """The evaluation as its spans describe it. None if no span of its trace or its response is known.

    The id of a response comes first, since an evaluator that runs later reports in a trace of its own.
    """
    trace = traces.get(evaluation.trace_id)
    if not (trace and trace.has_response(evaluation.response_id)):
        trace = traces.get(_response_key(evaluation)) or trace
    return trace.complete(evaluation) if trace else None


class SpanTree:
    """The spans of one key, as far as they are known. The order in which they came does not matter."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._spans = {
            span.span_id: span for span in sorted(spans, key=lambda span: (span.start, span.span_id))
        }
        self._of_response = {span.response_id: span for span in self._spans.values() if span.response_id}
        self._children = defaultdict(list)
        for span in self._spans.values():
            self._children[span.parent_id if span.parent_id in self._spans else ""].append(span)

    def __len__(self) -> int:
        return len(self._spans)

    def has_response(self, response_id: str) -> bool:
        return response_id in self._of_response

    def complete(self, evaluation: Evaluation) -> Evaluation:
        """The evaluation with the attributes of the span that it is about, and with that span's time.

        An attribute comes from the nearest place that has it: the evaluation, that span, the one model call
        below it, and then its ancestors. Where several models worked below it, none of them is its model.
        """
        target = self._of_response.get(evaluation.response_id) or self._spans.get(evaluation.span_id)
        if target and not target.is_evaluator:
            tops = [target]
        elif target or not evaluation.span_id:
            tops = [span for span in self._children[""] if not span.is_evaluator]
        else:
            tops = []
        if not tops:
            return evaluation
        top = tops[0]
        calls = [call for each in tops for call in self._model_calls(each)]
        only_call = calls[-1:] if len({model_in(call.attributes) for call in calls}) == 1 else []
        own = [top] if len(tops) == 1 or not model_in(top.attributes) else []
        layers = [evaluation.attributes, *(span.attributes for span in [*own, *only_call, *self._above(top)])]
        described = replace(
            evaluation,
            attributes=_merged(layers),
            resource=evaluation.resource | top.resource,
            time=top.start or evaluation.time,
        )
        if self.has_response(evaluation.response_id):
            return replace(described, trace_id=top.trace_id, span_id=top.span_id)
        return described

    def _model_calls(self, top: Span) -> Iterator[Span]:
        """In order of time. Those of an evaluator are left out, as are any that began after `top` ended."""
        waiting = [top]
        seen = set()  # a damaged trace may have a cycle
        while waiting:
            span = waiting.pop()
            if span.is_evaluator or span.span_id in seen or span.start > max(top.end, top.start):
                continue
            seen.add(span.span_id)
            if model_in(span.attributes):
                yield span
            else:
                waiting += reversed(self._children[span.span_id])

    def _above(self, span: Span) -> list[Span]:
        ancestors: dict[str, Span] = {}
        while span.parent_id in self._spans and span.parent_id not in ancestors:
            span = self._spans[span.parent_id]
            ancestors[span.span_id] = span
        return [ancestor for ancestor in ancestors.values() if not ancestor.is_evaluator]


def _merged(layers: list[Attributes]) -> Attributes:
    """The first layer wins. One that names another model than the first to name any gives no version."""
    model = next(filter(None, map(model_in, layers)), None)
    merged: Attributes = {}
    for layer in reversed(layers):
        is_same_model = model in (layer.get(key) for key in MODELS)
        merged |= {key: value for key, value in layer.items() if is_same_model or key not in MODELS}
    return merged
