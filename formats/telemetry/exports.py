"""Tells which tool wrote a record, and gathers the evaluations of a whole file."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from ogive.formats.text.cells import digest
from ogive.schema.evaluation_settings import EvaluationSettings, ScoreSettings
from ogive.schema.events import InvalidResponseError

from . import langfuse, mlflow, otlp, phoenix
from .attributes import FieldFinder, model_in
from .conventions import find_evaluations
from .evaluations import Evaluation, Span
from .scores import Scorer, UnknownMeaningError
from .traces import SpanTree, by_key, completed
from .values import Record

OTLP = "otlp"
_EXPERIMENT_RUN = "phoenix run"
_OTLP_KEYS = ("resourceLogs", "resourceSpans")


class _Kind(NamedTuple):
    recognises: Callable[[Collection[str]], bool]
    read: Callable[[Record], Iterator[Evaluation]]


_KINDS = {
    "langfuse score": _Kind(langfuse.is_score, langfuse.read_score),
    "langfuse page": _Kind(langfuse.is_page, langfuse.read_page),
    _EXPERIMENT_RUN: _Kind(phoenix.is_run, phoenix.read_run),
    "phoenix annotation": _Kind(phoenix.is_annotation, phoenix.read_annotation),
    "phoenix page": _Kind(phoenix.is_page, phoenix.read_page),
    "mlflow assessment": _Kind(mlflow.is_assessment, mlflow.read_assessment),
    "mlflow trace": _Kind(mlflow.is_trace, mlflow.read_trace),
    "mlflow page": _Kind(mlflow.is_page, mlflow.read_page),
}


def kind_of(names: Collection[str]) -> str | None:
    """The kind of record that has these keys or columns, if it is one of the tools'."""
    if any(key in names for key in _OTLP_KEYS):
        return OTLP
    return next((name for name, kind in _KINDS.items() if kind.recognises(names)), None)


class Row(NamedTuple):
    number: int
    evaluation: Evaluation
    mapped: Record  # the fields that the user's own mapping gives


class Export:
    """Takes a file's records one by one, and at its end gives the responses.

    They wait for the end because a span may come after its evaluation, and a score after its correction.
    """

    def __init__(self, path: str, settings: EvaluationSettings, for_all: ScoreSettings) -> None:
        self._path = path
        self._finder = FieldFinder(settings)
        self._scorer = Scorer(settings, for_all)
        self._rows: dict[str, Row] = {}
        self._spans: list[Span] = []
        self._has_otlp = False
        self.faults: dict[int, str] = {}  # by row
        self.left_out: Counter[str] = Counter()  # evaluations that the settings do not explain, by the reason
        self.without_spans = 0  # evaluations that name no model, and whose spans are not in the file

    def add(self, number: int, kind: str, record: Record, mapped: Record) -> None:
        try:
            if kind == OTLP:
                members = ",".join(f'"{key}":{record[key]}' for key in _OTLP_KEYS if key in record)
                self.add_request(number, otlp.from_json(f"{{{members}}}"), mapped)
                return
            for evaluation in _KINDS[kind].read(record):
                evaluation.attributes = self._finder.kept(evaluation.attributes)
                if kind == _EXPERIMENT_RUN:  # only the name of its file tells one experiment from another
                    evaluation.attributes["service.version"] = Path(self._path.removesuffix(".gz")).stem
                self._keep(Row(number, evaluation, mapped))
        except ValueError as fault:
            self.faults[number] = str(fault)

    def add_request(self, number: int, batches: Iterable[otlp.ScopeBatch], mapped: Record) -> None:
        findings = find_evaluations(batches, self._finder)
        self._has_otlp = True
        self._spans += findings.spans
        for evaluation in findings.evaluations:
            self._keep(Row(number, evaluation, mapped))
        if findings.faults:
            self.faults[number] = findings.faults[0]

    def _keep(self, row: Row) -> None:
        known = self._rows.get(row.evaluation.id)
        if known is None or known.evaluation.revision <= row.evaluation.revision:
            self._rows[row.evaluation.id] = row

    @property
    def has_spans(self) -> bool:
        return bool(self._spans)

    def names(self) -> list[str]:
        return sorted({row.evaluation.name for row in self._rows.values()} - {""})

    def responses(self, name: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
        """The row and the fields of each response, of all criteria or of the one that is named."""
        rows = [row for row in self._named_rows() if name in (None, row.evaluation.name)]
        _drop_placeholders([row.evaluation for row in rows])
        self._scorer.survey(row.evaluation for row in rows)
        traces = {key: SpanTree(spans) for key, spans in by_key(self._spans).items()}
        for number, evaluation, mapped in rows:
            if described := completed(evaluation, traces):
                evaluation = described
            elif self._has_otlp and evaluation.span_id and not model_in(evaluation.attributes):
                self.without_spans += 1
            try:
                yield number, self._finder.fields(evaluation) | self._scorer.score(evaluation) | mapped
            except UnknownMeaningError as fault:
                self.left_out[str(fault)] += 1
            except InvalidResponseError as fault:
                self.faults[number] = str(fault)

    def _named_rows(self) -> Iterator[Row]:
        """A run that failed before it was graded is an error on every criterion."""
        names = self.names()
        for row in self._rows.values():
            if row.evaluation.name:
                yield row
                continue
            for name in names:
                yield row._replace(
                    evaluation=replace(row.evaluation, name=name, id=digest(row.evaluation.id, name))
                )


def _drop_placeholders(evaluations: list[Evaluation]) -> None:
    """Langfuse gives every category the value 0 until numbers are configured for them."""
    numbered = {each.name for each in evaluations if each.label and each.value}
    for evaluation in evaluations:
        if evaluation.has_placeholder and evaluation.name not in numbered:
            evaluation.value = None
