"""The cells of a file as typed columns, one for each field of a response."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import polars as pl

from ogive.formats.eval_logs import is_eval_log
from ogive.formats.platforms.outcomes import Reason, in_words
from ogive.formats.platforms.quizzes import advice_on
from ogive.formats.text.cells import ABSENT, FURTHER, split_names, to_number, to_score
from ogive.formats.text.delimited import Header
from ogive.formats.text.source import FileError, Source, StrPath, open_bytes, open_source
from ogive.models.bank import ScoreType
from ogive.schema.column_names import (
    LIST_FIELDS,
    NUMBER_FIELDS,
    OPTIONS,
    RESPONSE_COLUMNS,
    Overrides,
    explain_missing,
    misspelling,
)
from ogive.schema.events import InvalidResponseError
from ogive.schema.mapping import Mapping, Rule

from . import frames
from .batches import ROW, Batch, map_distinct, read_batches
from .battles import battle_columns, scored_battles
from .eval_rows import OnRun, log_batches
from .evaluation_rows import EvaluationRows, exported_columns, is_own_table, is_protobuf
from .frames import Table
from .layout import Layout
from .ordering import in_order
from .similar_names import SimilarNames
from .times import TimeReader
from .wide.moodle_quizzes import MoodleQuizzes
from .wide.table import WideTable

log = logging.getLogger("Ogive")

Further = Sequence[str] | Literal["few"]  # the columns to keep beside the fields

NO_ERROR = ("false", "no", "0", *ABSENT)  # what people write under `error` when there was none

_COUNTS = ("step", "length", "opponent_length")  # often in the thousands
WORDS: dict[str, dict[str, str | None]] = {
    "error": dict.fromkeys(NO_ERROR),
    "feedback": dict.fromkeys(("true", "yes", "1"), "true") | dict.fromkeys(("false", "no", "0"), "false"),
    "void": dict.fromkeys(("true", "yes", "1"), "true") | dict.fromkeys(("false", "no", "0", *ABSENT)),
    "lower_is_better": dict.fromkeys(("true", "yes", "1"), "true")
    | dict.fromkeys(("false", "no", "0"), "false")
    | dict.fromkeys(ABSENT),
    "score_type": {word: word for word in get_args(ScoreType)},
}


class ResponseReader:
    """Gives the text cells of one file, or of one table in memory, their types."""

    def __init__(
        self,
        origin: StrPath | Table,
        overrides: Overrides,
        times: TimeReader | None = None,
        further: Further = (),
        quizzes: MoodleQuizzes | None = None,
    ) -> None:
        """The readers of files that are measured together share their `quizzes`."""
        self._parquet = frames.as_parquet(origin) if frames.is_table(origin) else None
        self.name = str(origin) if self._parquet is None else frames.NAME
        self._quizzes = quizzes
        self._options = overrides
        self._overrides = {field: value for field, value in overrides.items() if field not in OPTIONS}
        if unknown := self._overrides.keys() - RESPONSE_COLUMNS.keys():
            raise ValueError(f"`{min(unknown)}` is not a field of a response")
        self._mapping = (
            Mapping.parse(overrides["mapping"]) if "mapping" in overrides else configured_mapping()
        )
        self.voided: set[str] = set()  # the ids of the xAPI statements that the file voids
        self._keeps_further = further == "few"
        self._further = () if further == "few" else further
        if further != "few":
            named = {FURTHER + name: Rule(name) for name in further if name not in RESPONSE_COLUMNS}
            self._mapping = replace(self._mapping, rules=self._mapping.rules | named)
        self._times = times or TimeReader(self.name, self._scan_times)
        self._doubtful: tuple[str, ...] = _COUNTS  # where 1.200 may be 1200, in a file of semicolons

    def batches(self, on_run: OnRun | None, may_be_wide: bool = False) -> Iterator[Batch]:
        if self._parquet is None and is_eval_log(self.name):
            yield from log_batches(self.name, self._options, on_run, self._further)
            return
        skipped: Counter[Reason] = Counter()
        with self._open() as source:
            cells = map(self._with_quiz_named, self._cells(source, may_be_wide))
            for batch in in_order(cells, self._times):
                skipped += batch.skipped
                self.voided |= batch.voided
                for note in batch.notes:
                    log.warning("%s: %s", self.name, note)
                if len(batch.cells) or batch.unreadable:
                    yield batch
        if skipped:
            log.warning("%s: skipped %s (%s)", self.name, f"{skipped.total():,}", in_words(skipped))

    def typed_batches(
        self, on_run: OnRun | None, may_be_wide: bool = False, names: SimilarNames | None = None
    ) -> Iterator[tuple[Batch, pl.DataFrame, pl.DataFrame]]:
        """Each batch with what `convert` makes of it. A caller that gives `names` reports them itself."""
        seen = names or SimilarNames()
        for batch in self.batches(on_run, may_be_wide):
            typed, bad = self.convert(batch)
            seen.add(typed)
            yield batch, typed, bad
        if names is None:
            seen.report(self.name)

    def _with_quiz_named(self, batch: Batch) -> Batch:
        if not batch.items_named_by_place or "item" in self._overrides:
            return batch
        if self._quizzes:
            return self._quizzes.named_apart(self.name, batch)
        if "scale" in self._overrides:
            return batch
        note = "Moodle names a question only by its place, so give each quiz a scale of its own (--as-scale)"
        return replace(batch, notes=[*batch.notes, note])

    def _open(self) -> AbstractContextManager[Source]:
        return open_source(self.name) if self._parquet is None else open_bytes(self.name, self._parquet)

    def _cells(self, source: Source, may_be_wide: bool) -> Iterator[Batch]:
        evaluations = EvaluationRows(source, self._options)
        if is_protobuf(source.name):
            return evaluations.of_protobuf()
        return evaluations.among(map(scored_battles, self._cells_as_saved(source, may_be_wide)))

    def _cells_as_saved(self, source: Source, may_be_wide: bool) -> Iterator[Batch]:
        layout = Layout(self._mapping, self._keeps_further)

        def choose_keys(header: Header) -> dict[str, int]:
            return _tool_columns(layout, header) or layout.usual_columns(header)

        if source.kind in ("json", "document"):  # there a missing field is the fault of one record
            return map(layout.apply, read_batches(source, {}, choose_keys, self._mapping))
        wide = WideTable(
            source, partial(self._choose, source, layout), self._overrides, self._mapping, may_be_wide
        )

        def choose_columns(header: Header) -> dict[str, int]:
            try:
                if columns := _tool_columns(layout, header):
                    return layout.mapped_columns(header) | columns
            except InvalidResponseError as error:
                raise source.error(header.line, str(error)) from None
            return wide.choose(header)

        return wide.lengthen(
            read_batches(source, layout.vocabulary, choose_columns, self._mapping), layout.apply
        )

    def _choose(self, source: Source, layout: Layout, header: Header) -> dict[str, int]:
        try:
            columns = layout.mapped_columns(header) | layout.usual_columns(header)
        except InvalidResponseError as error:
            raise source.error(header.line, str(error)) from None
        source.is_lenient = layout.is_export
        given = columns.keys() | self._overrides.keys() | layout.rules.keys()
        required = ["subject", "error" if "error" in given else "score"]
        if "item" not in given and misspelling("item", header.names, RESPONSE_COLUMNS):
            required.append("item")
        if missing := next((name for name in required if name not in given), None):
            problem = explain_missing(missing, header.names, RESPONSE_COLUMNS)
            advice = "the setting `mapping` can name any column"
            if missing == "score" and "item" not in given:
                advice += "; a column for each item suits only `calibrate`, `diagnose` and the like"
            raise source.error(header.line, f"{problem} ({advice_on(header.names) or advice})")
        return columns

    def convert(self, batch: Batch) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The typed fields, and the text of each cell that would not take its type."""
        texts = batch.cells.with_columns(
            pl.lit(value).cast(pl.String).alias(name) for name, value in self._overrides.items()
        )
        if batch.header.decimal_comma:
            if any(column.str.contains(",").any() for column in batch.cells if column.name in NUMBER_FIELDS):
                self._doubtful = NUMBER_FIELDS
            texts = texts.with_columns(
                pl.col(name).str.replace(r"^[1-9][0-9]{0,2}\.[0-9]{3}$", "$0 (thousands or decimals?)")
                for name in self._doubtful
                if name in batch.cells and name not in self._overrides
            )
        if self._mapping.keeps_unscored:
            texts = _with_unscored(texts)
        typed, bad = [], []
        for column in texts:
            values = self._convert(column, batch.header.decimal_comma)
            if values.dtype == pl.Float64:
                values = pl.select(pl.when(values.is_finite()).then(values)).to_series().alias(column.name)
                if values.null_count() > column.null_count():
                    failed = values.is_null() & ~column.str.to_lowercase().is_in(ABSENT)
                    bad.append(pl.select(pl.when(failed).then(column)).to_series().alias(column.name))
            typed.append(values)
        return pl.DataFrame(typed), pl.DataFrame(bad)

    def _convert(self, texts: pl.Series, decimal_comma: bool) -> pl.Series:
        name = texts.name
        if name in NUMBER_FIELDS:
            return _numbers(
                texts, partial(to_score if name == "score" else to_number, decimal_comma=decimal_comma)
            )
        if name == "time":
            return self._times.seconds(texts, decimal_comma)
        if name in LIST_FIELDS and (name != "skill" or texts.str.contains(r"[;|]|^\[").any()):
            return map_distinct(texts, lambda text: split_names(text) or None, pl.List(pl.String))
        if name in WORDS:
            return map_distinct(texts, lambda text: WORDS[name].get(text.lower(), text), pl.String)
        return texts

    def _scan_times(self) -> Iterator[pl.DataFrame]:
        if "time" in self._overrides:
            yield pl.DataFrame({ROW: [None], "time": [str(self._overrides["time"])]})
            return
        if self._parquet is None and not Path(self.name).is_file():
            raise FileError(self.name, None, "its times need a second reading, which a pipe does not allow")
        with self._open() as source:
            for batch in self._cells(source, may_be_wide=True):
                if "time" in batch.cells:
                    yield batch.cells


def _with_unscored(texts: pl.DataFrame) -> pl.DataFrame:
    """Gives each row without a score an `error` that says so, unless it has one."""
    absent = (pl.lit(None, pl.String).alias(name) for name in ("score", "error") if name not in texts)
    is_empty = pl.col("score").str.to_lowercase().is_in(("", "nan", *ABSENT)).fill_null(True)
    has_no_error = pl.col("error").str.to_lowercase().is_in(("", *WORDS["error"])).fill_null(True)
    return texts.with_columns(absent).with_columns(
        score=pl.when(~is_empty).then("score"),
        error=pl.when(is_empty & has_no_error)
        .then(pl.lit("unscored: the score is empty"))
        .otherwise("error"),
    )


def _tool_columns(layout: Layout, header: Header) -> dict[str, int]:
    """Of an arena's battles or an observability tool's export, unless the scores are named already."""
    if "score" in layout.rules or is_own_table(header):
        return {}
    if battle := battle_columns(header):
        usual = layout.usual_columns(header)
        return {name: at for name, at in usual.items() if at not in battle.values()} | battle
    return exported_columns(header)


def _numbers(texts: pl.Series, convert: Callable[[str], float | None]) -> pl.Series:
    numbers = texts.cast(pl.Float64, strict=False)
    if numbers.null_count() > texts.null_count():
        left = (numbers.is_null() & texts.is_not_null()).arg_true()
        numbers.scatter(left, map_distinct(texts.gather(left), convert, pl.Float64))
    return numbers


def configured_mapping() -> Mapping:
    """The mapping in the `OGIVE_MAPPING` variables, or in the file that `OGIVE_CONFIG` names."""
    if not any(name.upper().startswith(("OGIVE_MAPPING", "OGIVE_CONFIG")) for name in os.environ):
        return Mapping()
    from ogive.schema.settings import load_settings  # Pydantic is slow to import

    return load_settings().mapping or Mapping()
