"""One subject's results by item, from files or from a running service."""

import os
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from ogive.analysis.whole_tables import SHARE
from ogive.formats.eval_logs import RunInfo
from ogive.formats.tables.whole_files import read_table
from ogive.formats.text.source import StrPath
from ogive.schema.column_names import Overrides

from .service import Service

Paths = StrPath | Iterable[StrPath]

RUN_FIELDS = ("scale", "subject", "version", "step")  # rows that agree in these are one run
_NAMES = pl.List(pl.String)
_COLUMNS: dict[str, Any] = {
    "item": pl.String,
    "score": pl.Float64,
    "samples": pl.Int64,
    "errored": pl.Int64,
    "unscored": pl.Int64,
    "skill": _NAMES,
    "tag": _NAMES,
}
_GRADES: dict[str, Any] = dict.fromkeys(("run", "item", "output", "judge"), pl.String)
_GRADES |= {"sample": pl.Int64, "score": pl.Float64}
_ERROR = pl.col("error")
_JUDGE = pl.concat_str(
    pl.col("judge").fill_null("(unnamed)"), "judge_version", separator=" @ ", ignore_nulls=True
)


@dataclass(frozen=True, eq=False)
class Run:
    """`items` has a row for each item.

    Its `score` is the mean share of the scored samples, or null. Of its `samples`, some may be `errored` or
    `unscored`. `skill` and `tag` are lists. `grades` has a row for each output and judge, if any is named.
    """

    name: str
    scale: str
    items: pl.DataFrame
    logs: Sequence[RunInfo] = ()
    notes: list[str] = field(default_factory=list)
    oriented: bool = False  # a service has already turned the scores so that higher is better
    grades: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=_GRADES))
    other_grades: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=_GRADES))  # of third runs


@dataclass(frozen=True, eq=False)
class Results:
    """The responses of any number of runs, with what their logs say of them."""

    place: str
    rows: pl.DataFrame
    logs: Sequence[RunInfo]

    @classmethod
    def read(cls, paths: Paths, overrides: Overrides | None = None, subject: str | None = None) -> "Results":
        """`subject` names the subject of a table that has no such column."""
        files = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        logs: list[RunInfo] = []
        try:
            rows = read_table(files, overrides, logs.append)
        except ValueError as error:
            lacks_subjects = "`subject`" in str(error) and "column" in str(error)
            if subject is None or len(files) > 1 or not lacks_subjects:
                raise
            rows = read_table(files, {**(overrides or {}), "subject": subject})
        optional: dict[str, Any] = {"version": pl.String, "step": pl.Float64, "skill": _NAMES, "tags": _NAMES}
        optional |= dict.fromkeys(("error", "group", "id", "judge", "judge_version", "output"), pl.String)
        rows = rows.with_columns(
            pl.lit(None, kind).alias(name) for name, kind in optional.items() if name not in rows
        )
        first = pl.col("id").is_null() | pl.struct("id", *RUN_FIELDS).is_first_distinct()
        return cls(", ".join(map(str, files)), rows.filter(first) if rows["id"].count() else rows, logs)

    def where(self, **wanted: str | float | None) -> "Results":
        """Keeps the rows and logs with these values. None keeps all."""
        rows, logs = self.rows, self.logs
        for name, value in wanted.items():
            if value is None:
                continue
            if value not in (present := rows[name].drop_nulls().unique(maintain_order=True).to_list()):
                others = f"it has {listed(present)}" if present else "it names none"
                raise ValueError(f"{self.place} has no {name} {listed([value])}; {others}")
            rows = rows.filter(pl.col(name) == value)
            logs = [log for log in logs if getattr(log, name, value) == value]
        return Results(self.place, rows, logs)

    def one_run(self, name: str) -> Run:
        for column in RUN_FIELDS:
            if len(values := self.rows[column].unique(maintain_order=True)) > 1:
                problem = f"{self.place} holds {len(values):,} {column}s ({listed(values)})"
                raise ValueError(f"{problem}: choose one with --{column}")
        itemless = self.rows["item"].null_count()
        if itemless == len(self.rows):
            raise ValueError(f"{self.place} has no response with an `item`, and runs are compared by item")
        notes = [f"{name}: responses left out for having no item: {itemless:,}"] if itemless else []
        return Run(name, self.rows["scale"][0], self._by_item(), self.logs, notes, grades=self.grades())

    def scores(self) -> pl.DataFrame:
        """The `RUN_FIELDS`, `item` and mean `score` of each item that a run has a score for."""
        scored = self.rows.filter(_ERROR.is_null(), pl.col("item").is_not_null())
        return scored.group_by(*RUN_FIELDS, "item", maintain_order=True).agg(SHARE.mean().alias("score"))

    def grades(self) -> pl.DataFrame:
        if not self._is_judged:
            return pl.DataFrame(schema=_GRADES)
        graded = self._sampled().filter(_ERROR.is_null())
        run = pl.struct(RUN_FIELDS).hash().cast(pl.String).alias("run")
        by = run, "item", "output", _JUDGE, "sample"
        return graded.group_by(by, maintain_order=True).agg(score=SHARE.mean()).cast(pl.Schema(_GRADES))

    @property
    def _is_judged(self) -> bool:
        return any(self.rows[name].count() for name in ("judge", "judge_version"))

    def _sampled(self) -> pl.DataFrame:
        """Without `output` ids, different judges' nth grades of an item are taken to be of one output."""
        nth = pl.int_range(pl.len()).over(*RUN_FIELDS, "item", "output", "judge", "judge_version")
        return self.rows.drop_nulls("item").with_columns(sample=pl.when(pl.col("output").is_null()).then(nth))

    def _by_item(self) -> pl.DataFrame:
        rows = self.rows.drop_nulls("item")
        samples = rows.select("item", "error", share=pl.when(_ERROR.is_null()).then(SHARE))
        if self._is_judged:  # several grades of one output are one sample
            samples = (
                self._sampled()
                .group_by("item", "output", "sample", maintain_order=True)
                .agg(
                    error=pl.when(_ERROR.is_not_null().all()).then(_ERROR.first()),
                    share=pl.when(_ERROR.is_null()).then(SHARE).mean(),
                )
            )
        unscored = _ERROR.str.starts_with("unscored:")  # as the readers of logs word it
        items = samples.group_by("item", maintain_order=True).agg(
            score=pl.col("share").mean(),
            samples=pl.len(),
            errored=(~unscored).sum(),
            unscored=unscored.sum(),
        )
        tags = pl.concat([rows.select("item", tag="tags").explode("tag"), rows.select("item", tag="group")])
        for labels in rows.select("item", "skill").explode("skill"), tags:
            of_item = labels.drop_nulls().unique().group_by("item").agg(pl.all())
            items = items.join(of_item, "item", how="left", maintain_order="left")
        return items.cast(pl.Schema(_COLUMNS))


def listed(values: Iterable[object]) -> str:
    shown = (f"{value:.15g}" if isinstance(value, float) else repr(value) for value in values)
    return textwrap.shorten(", ".join(shown), 300, placeholder=" ...")


def read_run(path: StrPath, overrides: Overrides | None = None, **chosen: Any) -> Run:
    """The one run in a file or a folder of logs. `scale`, `subject`, `version` and `step` choose one."""
    return Results.read(path, overrides, chosen.get("subject")).where(**chosen).one_run(str(path))


def find_runs(
    paths: Paths, old: str, new: str, overrides: Overrides | None = None, **chosen: Any
) -> list[Run]:
    """The runs that `old` and `new` name: two versions, two steps or two subjects, tried in that order."""
    results = Results.read(paths, overrides, chosen.get("subject")).where(**chosen)
    known = []
    for column in ("version", "step", "subject"):
        present = results.rows[column].drop_nulls().unique(maintain_order=True)
        wanted = pl.Series([old, new]).cast(present.dtype, strict=False).to_list()
        if set(wanted) <= set(present):
            is_other = ~pl.col(column).is_in(wanted).fill_null(False)
            scales = results.rows.filter(~is_other)["scale"].unique().to_list()
            other_rows = results.rows.filter(is_other, pl.col("scale").is_in(scales))
            others = replace(results, rows=other_rows).grades()
            return [
                replace(results.where(**{column: value}).one_run(name), other_grades=others)
                for name, value in zip((old, new), wanted, strict=True)
            ]
        if len(present):
            known.append(f"{column}s {listed(present)}")
    problem = f"{old!r} and {new!r} are not two versions, steps or subjects of {results.place}"
    raise ValueError(f"{problem}, which has the {'; '.join(known)}")


def service_run(client: Service, subject: str, version: str, scale: str = "default") -> Run:
    """What a running service holds of one version or step."""
    rows = [
        (
            one.item,
            one.score,
            one.samples + one.errors,
            one.errors,
            0,
            [one.skill] if one.skill else None,
            None,
        )
        for one in client.results(subject, scale, version=version)
    ]
    return Run(version, scale, pl.DataFrame(rows, _COLUMNS, orient="row"), oriented=True)
