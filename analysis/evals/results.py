"""The responses of any number of eval runs, and how they divide into runs."""

import os
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from ogive.analysis.resent import as_corrected
from ogive.formats.eval_logs import RunInfo, is_eval_log, ragas
from ogive.formats.eval_logs.settings import RunNames
from ogive.formats.tables.evaluation_rows import holds_evaluations
from ogive.formats.tables.responses import configured_mapping
from ogive.formats.tables.whole_files import Origin, Origins, name_of, origins_in, read_table
from ogive.schema.column_names import Overrides
from ogive.schema.mapping import Mapping, Rule

Paths = Origins

RUN_FIELDS = ("scale", "subject", "version", "step")  # rows that agree in these are one run
CLUSTER_FIELDS = ("cluster", "session", "output")
NAMES = pl.List(pl.String)
_OPTIONAL: dict[str, Any] = {"step": pl.Float64, "revision": pl.Float64, "skill": NAMES, "tags": NAMES}
_OPTIONAL |= dict.fromkeys(("version", "error", "group", "id", "judge", "judge_version"), pl.String)
_OPTIONAL |= dict.fromkeys(("lower_is_better", "void", *CLUSTER_FIELDS), pl.String)
_UNNAMED_SUBJECT = "model"


@dataclass(frozen=True, eq=False)
class Results:
    """Rows as `read_table` gives them, with what their logs say of them."""

    place: str
    rows: pl.DataFrame
    logs: Sequence[RunInfo]

    @classmethod
    def read(
        cls,
        paths: Paths,
        overrides: Overrides | None = None,
        subject: str | None = None,
        measures: Sequence[str] = (),
    ) -> "Results":
        """`subject` names the subject of a table that has no such column. `measures` are columns to keep.

        In a table, the `metric` of `overrides` is the column of scores, and an empty score is unscored.
        """
        files = origins_in(paths)
        logs: list[RunInfo] = []
        tables = []
        for file in files:
            is_log = isinstance(file, str | os.PathLike) and is_eval_log(file)
            reading = dict(overrides or {}) if is_log else _table_options(file, overrides or {})
            try:
                tables.append(read_table(file, reading, logs.append, further=measures))
            except ValueError as error:
                lacks_subjects = "`subject`" in str(error) and "column" in str(error)
                if subject is None or len(files) > 1 or not lacks_subjects:
                    raise
                tables.append(read_table(file, reading | {"subject": subject}, further=measures))
        if not tables:
            raise ValueError("no file was given")
        rows = pl.concat(tables, how="diagonal_relaxed")
        rows = rows.with_columns(
            pl.lit(None, kind).alias(name) for name, kind in _OPTIONAL.items() if name not in rows
        )
        names = RunNames()
        for log in logs:
            names.claim(log)
        return cls(name_of(files), as_corrected(rows, within=RUN_FIELDS), logs)

    def values(self, column: str) -> list[Any]:
        return self.rows[column].unique(maintain_order=True).to_list()

    def where(self, **wanted: str | float | None) -> "Results":
        """Keeps the rows and logs with these values. None keeps all."""
        results = self
        for name, value in wanted.items():
            if value is None:
                continue
            present = [each for each in results.values(name) if each is not None]
            if not (matching := named_by(value, present)):
                others = f"it has {listed(present)}" if present else "it names none"
                raise ValueError(f"{self.place} has no {name} {listed([value])}; {others}")
            results = replace(
                results,
                rows=results.rows.filter(pl.col(name).is_in(matching)),
                logs=[log for log in results.logs if getattr(log, name, matching[0]) in matching],
            )
        return results

    def varying_fields(self) -> list[str]:
        """The `RUN_FIELDS` in which the rows differ. With none, they are one run."""
        fields = [name for name in RUN_FIELDS if self.rows[name].n_unique() > 1]
        # A tool that is started once for each task gives each a version, and together they are one run.
        releases = {(log.task, log.version) for log in self.logs}
        is_one_release = all(log.release is None for log in self.logs)
        if self.logs and is_one_release and len(releases) == len({task for task, _ in releases}):
            return [name for name in fields if name != "version"]
        return fields

    def require_one_run(self) -> None:
        for column in self.varying_fields():
            values = self.values(column)
            problem = f"{self.place} holds {len(values):,} {column}s ({listed(values)})"
            raise ValueError(f"{problem}: choose one with --{column}")


def named_by(wanted: Any, present: Sequence[Any]) -> list[Any]:
    """The value itself, or else those versions that are it with a hash of their settings."""
    if wanted in present:
        return [present[present.index(wanted)]]
    return [each for each in present if isinstance(each, str) and each.rpartition("+")[0] == wanted]


def listed(values: Iterable[object]) -> str:
    shown = (f"{value:.15g}" if isinstance(value, float) else repr(value) for value in values)
    return textwrap.shorten(", ".join(shown), 300, placeholder=" ...")


def metrics_of_table(path: Origin, overrides: Overrides) -> list[str]:
    """The columns of scores in a table of Ragas, unless a mapping names the score."""
    has_score = "score" in mapping_in(overrides).rules
    return [] if has_score or not isinstance(path, str | os.PathLike) else ragas.metrics_in(Path(path))


def mapping_in(overrides: Overrides) -> Mapping:
    return Mapping.parse(overrides["mapping"]) if "mapping" in overrides else configured_mapping()


def _table_options(path: Origin, overrides: Overrides) -> dict[str, Any]:
    options = dict(overrides)
    mapping = mapping_in(overrides)
    rules = dict(mapping.rules)
    metric = options.pop("metric", None)
    if of_ragas := metrics_of_table(path, overrides):
        if metric is None and len(of_ragas) > 1:
            raise ValueError(f"{path} has the metrics {listed(of_ragas)}: choose one with --metric")
        metric = metric or of_ragas[0]
        rules = {"subject": Rule(value=_UNNAMED_SUBJECT), "item": Rule(ragas.QUESTION)} | rules
        if ragas.is_lower_better(metric):
            options["lower_is_better"] = True
    if metric is not None and "score" not in rules and holds_evaluations(path):
        options["metric"] = metric  # an export has a row for each criterion, and no column
    elif metric is not None:
        rules["score"] = Rule(metric)
    return options | {"mapping": replace(mapping, rules=rules, keeps_unscored=True)}
