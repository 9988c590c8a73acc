"""The evaluations in OTLP and in other tools' exports as batches of cells, under the rules of every file."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import polars as pl

from ogive.formats.telemetry import otlp
from ogive.formats.telemetry.exports import Export, kind_of
from ogive.formats.text.cells import FURTHER, join_names
from ogive.formats.text.delimited import Header
from ogive.formats.text.source import Source, StrPath, open_bytes, open_source
from ogive.schema.column_names import Overrides
from ogive.schema.evaluation_settings import EvaluationSettings, ScoreSettings
from ogive.schema.events import InvalidResponseError
from ogive.schema.mapping import as_text

from .batches import ROW, Batch, read_batches
from .frames import NAME, Table, as_parquet, as_polars, is_table
from .records import Unreadable

log = logging.getLogger("Ogive")

PROTOBUF_SUFFIXES = (".pb", ".binpb", ".protobuf", ".otlp")
BATCH_ROWS = 20_000
# A record travels through the readers as cells named `PREFIX kind/key`, which may hold any JSON.
_PREFIX = f"{FURTHER}exported "


def is_protobuf(name: str) -> bool:
    return Path(name.lower().removesuffix(".gz")).suffix in PROTOBUF_SUFFIXES


def is_own_table(header: Header) -> bool:
    return "subject" in header.names and "score" in header.names


def exported_columns(header: Header) -> dict[str, int]:
    """All the columns, if they are those of a tool's export, and else none."""
    kind = None if is_own_table(header) else kind_of(header.names)
    return {f"{_PREFIX}{kind}/{quote(name)}": at for at, name in enumerate(header.names)} if kind else {}


def holds_evaluations(path: StrPath | Table) -> bool:
    """Whether a file begins as an export does. A pipe is never opened, since that would use it up."""
    if is_table(path):
        opened = open_bytes(NAME, as_parquet(as_polars(path).head(1)))
    elif is_protobuf(str(path)):
        return True
    elif Path(str(path)).is_file():
        opened = open_source(str(path))
    else:
        return False
    with opened as source:
        first = next(read_batches(source, {}, exported_columns), None)
    return first is not None and any(name.startswith(_PREFIX) for name in first.cells.columns)


class EvaluationRows:
    """Takes the exported records out of a file's batches, and adds their responses at its end."""

    def __init__(self, source: Source, overrides: Overrides) -> None:
        self._source = source
        self._metric = overrides.get("metric")
        bounds = {name: float(overrides[name]) for name in ("min_score", "max_score") if name in overrides}
        self._export = Export(
            source.name,
            _settings_in(overrides),
            ScoreSettings(bounds.get("min_score"), bounds.get("max_score")),
        )
        self._names_subjects = "subject" in overrides

    def of_protobuf(self) -> Iterator[Batch]:
        try:
            for number, request in enumerate(otlp.from_protobuf_file(self._source.bytes.read()), 1):
                self._export.add_request(number, request, {})
        except InvalidResponseError as fault:
            raise self._source.error(None, str(fault)) from None
        yield from self._batches()

    def among(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        is_export = False
        for batch in batches:
            if columns := [name for name in batch.cells.columns if name.startswith(_PREFIX)]:
                is_export = True
                is_exported = pl.any_horizontal(
                    pl.nth(batch.cells.get_column_index(name)).is_not_null() for name in columns
                )
                self._take(batch.cells.filter(is_exported))
                yield replace(batch, cells=batch.cells.filter(~is_exported).drop(columns), progress=0.0)
                continue
            if self._metric and not is_export and len(batch.cells):
                raise self._source.error(
                    None, "is a table, and --metric chooses among the metrics of an eval log"
                )
            yield batch
        if is_export:
            yield from self._batches()

    def _take(self, cells: pl.DataFrame) -> None:
        places = {}
        for column in cells.columns:
            if column.startswith(_PREFIX):
                kind, _, key = column.removeprefix(_PREFIX).partition("/")
                places[column] = kind, unquote(key)
        for row in cells.iter_rows(named=True):
            number = row.pop(ROW)
            filled = {column: cell for column, cell in row.items() if cell is not None}
            kind = next(places[column][0] for column in filled if column in places)
            record = {places[column][1]: cell for column, cell in filled.items() if column in places}
            mapped = {column: cell for column, cell in filled.items() if column not in places}
            self._export.add(number, kind, record, mapped)

    def _batches(self) -> Iterator[Batch]:
        export = self._export
        if self._metric and self._metric not in export.names():
            choices = "; ".join(export.names())
            raise self._source.error(None, f"has no metric {self._metric!r}; choose one of: {choices}")
        rows: list[dict[str, Any]] = []
        last_number = 0
        count = 0
        for number, fields in export.responses(self._metric):
            last_number = max(number, last_number + 1)  # a record may hold many, and each needs its own row
            rows.append({ROW: last_number} | {name: _cell(value) for name, value in fields.items()})
            count += 1
            if len(rows) == BATCH_ROWS:
                yield _batch_of(rows)
                rows = []
        if rows:
            yield _batch_of(rows)
        if export.faults:
            faults = {row: Unreadable(b"", problem) for row, problem in export.faults.items()}
            yield Batch(Header([]), pl.DataFrame(schema={ROW: pl.Int64}), 0.0, faults)
        elif not count:
            problem = "holds no evaluation with a score or a label"
            if export.has_spans:
                problem += "; if its spans describe the evaluations in a file of logs, join the two files"
            raise self._source.error(None, next(iter(export.left_out), problem))
        self._report()

    def _report(self) -> None:
        name = self._source.name
        for problem, count in self._export.left_out.items():
            log.warning("%s: left out %s scores: %s", name, f"{count:,}", problem)
        if self._export.without_spans and not self._names_subjects:
            log.warning(
                "%s: %s evaluations name no model and their spans are not in the file, so their subject is"
                " the application. Put the traces in the same file to measure each model.",
                name,
                f"{self._export.without_spans:,}",
            )


def _settings_in(overrides: Overrides) -> EvaluationSettings:
    """Those that were given, or else those in the variables, or in the file that `OGIVE_CONFIG` names."""
    if "evaluations" in overrides:
        return EvaluationSettings.parse(overrides["evaluations"])
    if not any(name.upper().startswith(("OGIVE_EVALUATIONS", "OGIVE_CONFIG")) for name in os.environ):
        return EvaluationSettings()
    from ogive.schema.settings import load_settings  # Pydantic is slow to import

    return EvaluationSettings.parse(load_settings().evaluations)


def _cell(value: Any) -> str:
    return join_names(value) if isinstance(value, list) else as_text(value)


def _batch_of(rows: list[dict[str, Any]]) -> Batch:
    names = dict.fromkeys(name for row in rows for name in row)
    cells = pl.DataFrame(rows, dict.fromkeys(names, pl.String) | {ROW: pl.Int64})
    return Batch(Header(cells.columns), cells, 0.0, is_unordered=True)
