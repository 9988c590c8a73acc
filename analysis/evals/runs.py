"""One subject's results by item, from files or from a running service."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from ogive.analysis.whole_tables import IS_LOWER_BETTER, SHARE
from ogive.formats.eval_logs import RunInfo
from ogive.formats.tables.whole_files import Origin, name_of
from ogive.models.dynamics.reruns import Vector
from ogive.models.evals.clusters import components
from ogive.schema.column_names import Overrides
from ogive.schema.events import UNSCORED

from .results import CLUSTER_FIELDS, NAMES, RUN_FIELDS, Paths, Results, listed, named_by
from .service import Service

_COLUMNS: dict[str, Any] = {
    "item": pl.String,
    "score": pl.Float64,
    "samples": pl.Int64,
    "errored": pl.Int64,
    "unscored": pl.Int64,
    "lower_is_better": pl.Boolean,
    "skill": NAMES,
    "tag": NAMES,
}
_GRADES: dict[str, Any] = dict.fromkeys(("run", "item", "output", "judge"), pl.String)
_GRADES |= {"sample": pl.Int64, "score": pl.Float64}
_CLUSTERS = dict.fromkeys(("item", "cluster"), pl.String)
_ERROR = pl.col("error")
UNNAMED_JUDGE = "(unnamed)"
_JUDGE = pl.concat_str(
    pl.col("judge").fill_null(UNNAMED_JUDGE), "judge_version", separator=" @ ", ignore_nulls=True
)


@dataclass(frozen=True, eq=False)
class Run:
    """One subject's results on one scale. `read_run`, `find_runs` and `service_run` make these.

    Attributes:
        name: What reports call it.
        scale: The scale of its responses.
        items: A row for each item. `score` is the mean share of its scored samples, or null. Of its
            `samples`, some may be `errored` or `unscored`. `skill` and `tag` are lists, and
            `lower_is_better` is null where the responses do not say.
        logs: What the run's eval logs say of it.
        notes: What was left out in reading it.
        oriented: A service has already turned the scores so that higher is better.
        grades: A row for each output and judge.
        other_grades: The same for third runs, whose grades may link two judges.
        clusters: A row for each item and each cluster that it shares with another item.

    >>> from pathlib import Path
    >>> _ = Path("run.csv").write_text("subject,item,score\\nm,q1,1\\nm,q1,0")
    >>> read_run("run.csv").items.select("item", "score", "samples").rows()
    [('q1', 0.5, 2)]
    >>> Run.of(Results.read("run.csv"), "nightly").name
    'nightly'
    """

    name: str
    scale: str
    items: pl.DataFrame
    logs: Sequence[RunInfo] = ()
    notes: list[str] = field(default_factory=list)
    oriented: bool = False
    grades: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=_GRADES))
    other_grades: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=_GRADES))
    clusters: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=_CLUSTERS))

    @classmethod
    def of(cls, results: Results, name: str, others: Results | None = None) -> "Run":
        """Sums up responses by item.

        Args:
            results: The responses.
            name: What reports call the run.
            others: Responses of third runs, whose grades may link its judges.

        Returns:
            The run.

        Raises:
            ValueError: The responses are of several runs, or none has an item.
        """
        results.require_one_run()
        itemless = results.rows["item"].null_count()
        if itemless == len(results.rows):
            raise ValueError(f"{results.place} has no response with an `item`, and runs are compared by item")
        notes = [f"{name}: responses left out for having no item: {itemless:,}"] if itemless else []
        rows = results.rows.drop_nulls("item")
        run = cls(name, rows["scale"][0], _by_item(rows), results.logs, notes, clusters=_clusters(rows))
        run = replace(run, grades=_grades(rows))
        return replace(run, other_grades=_grades(others.rows.drop_nulls("item"))) if others else run

    def turned(self, items: pl.Series) -> "Run":
        """With the scores of these items mirrored."""
        is_turned = pl.col("item").is_in(items.implode())
        score = pl.when(is_turned).then(1 - pl.col("score")).otherwise("score").alias("score")
        tables = {
            name: getattr(self, name).with_columns(score) for name in ("items", "grades", "other_grades")
        }
        return replace(self, **tables)


def sample_ids(logs: Iterable[RunInfo]) -> dict[str, str]:
    """A log's items are hashes, so people are shown the tool's own ids. The last log that has one wins."""
    return {item: f"{log.task}/{sample_id}" for log in logs for item, sample_id in log.sample_ids.items()}


def cluster_numbers(items: pl.Series, *links: pl.DataFrame) -> Vector | None:
    """A number for each item, equal for those that any of the `links` puts in one cluster; else None."""
    places = items.to_frame("item").with_row_index("place")
    named = pl.concat(each.with_columns(source=pl.lit(number)) for number, each in enumerate(links))
    if named.is_empty():
        return None
    labels = pl.struct("source", "cluster").rank("dense").alias("label")
    place, label = named.join(places, "item").select("place", labels).to_numpy().astype(np.intp).T
    return components(len(items), place, label)


def _clusters(rows: pl.DataFrame) -> pl.DataFrame:
    """A label that ties the whole run together, such as one `session` for all of it, is no cluster."""
    found = [pl.DataFrame(schema=_CLUSTERS)]
    for name in CLUSTER_FIELDS:
        if not rows[name].count():
            continue
        items = rows["item"].unique()
        links = rows.select("item", cluster=name + ":" + pl.col(name)).drop_nulls().unique()
        links = links.filter(pl.col("cluster").is_duplicated())
        if (numbers := cluster_numbers(items, links)) is not None and numbers.any():
            found.append(links)
    return pl.concat(found)


def _is_judged(rows: pl.DataFrame) -> bool:
    return any(rows[name].count() for name in ("judge", "judge_version"))


def _with_samples(rows: pl.DataFrame) -> pl.DataFrame:
    """Without `output` ids, different judges' nth grades of an item are taken to be of one output."""
    nth = pl.int_range(pl.len()).over(*RUN_FIELDS, "item", "output", "judge", "judge_version")
    return rows.with_columns(sample=pl.when(pl.col("output").is_null()).then(nth))


def _grades(rows: pl.DataFrame) -> pl.DataFrame:
    if not _is_judged(rows):
        return pl.DataFrame(schema=_GRADES)
    graded = _with_samples(rows).filter(_ERROR.is_null())
    run = pl.struct(RUN_FIELDS).hash().cast(pl.String).alias("run")
    by = run, "item", "output", _JUDGE, "sample"
    return graded.group_by(by, maintain_order=True).agg(score=SHARE.mean()).cast(pl.Schema(_GRADES))


def by_unnamed_judge(run: Run) -> Run:
    """For a log whose tool used its default grader, beside one that names another."""
    scored = run.items.drop_nulls("score")
    grades = scored.select(
        run=pl.lit(""), item="item", output=None, judge=pl.lit(UNNAMED_JUDGE), sample=0, score="score"
    )
    return replace(run, grades=grades.cast(pl.Schema(_GRADES)))


def _by_item(rows: pl.DataFrame) -> pl.DataFrame:
    share = pl.when(_ERROR.is_null()).then(SHARE)
    samples = rows.select("item", "error", IS_LOWER_BETTER, share=share)
    if _is_judged(rows):  # several grades of one output are one sample
        samples = (
            _with_samples(rows)
            .group_by("item", "output", "sample", maintain_order=True)
            .agg(
                IS_LOWER_BETTER.max(),
                error=pl.when(_ERROR.is_not_null().all()).then(_ERROR.first()),
                share=share.mean(),
            )
        )
    unscored = _ERROR.str.starts_with(UNSCORED)
    items = samples.group_by("item", maintain_order=True).agg(
        score=pl.col("share").mean(),
        samples=pl.len(),
        errored=(~unscored).sum(),
        unscored=unscored.sum(),
        lower_is_better=pl.col("lower_is_better").max(),
    )
    tags = pl.concat([rows.select("item", tag="tags").explode("tag"), rows.select("item", tag="group")])
    for labels in rows.select("item", "skill").explode("skill"), tags:
        of_item = labels.drop_nulls().unique().group_by("item").agg(pl.all())
        items = items.join(of_item, "item", how="left", maintain_order="left")
    return items.cast(pl.Schema(_COLUMNS))


def read_run(path: Origin, overrides: Overrides | None = None, **chosen: Any) -> Run:
    """Reads the one run in a file or a folder of logs.

    Args:
        path: A table of responses, an eval log or a folder of logs.
        overrides: As for `read_table`. In a table, `metric` names the column of scores.
        **chosen: `scale`, `subject`, `version` or `step`, to choose among several runs.

    Returns:
        The run, named by its path.

    Raises:
        ValueError: The file cannot be read, or holds no such run or several.

    >>> from pathlib import Path
    >>> _ = Path("runs.csv").write_text("subject,item,score\\na,q1,1\\nb,q1,0")
    >>> read_run("runs.csv", subject="b").items["score"].to_list()
    [0.0]
    """
    return Run.of(Results.read(path, overrides, chosen.get("subject")).where(**chosen), name_of(path))


def find_runs(
    paths: Paths, old: str, new: str, overrides: Overrides | None = None, **chosen: Any
) -> list[Run]:
    """Finds two runs in files that hold several.

    Args:
        paths: Tables of responses, eval logs or folders of logs.
        old: A version, a step or a subject, tried in that order.
        new: Another of the same kind.
        overrides: As for `read_run`.
        **chosen: `scale`, `subject`, `version` or `step`, to narrow the search.

    Returns:
        The old run and the new.

    Raises:
        ValueError: The names are not found, or one of them stands for several runs.

    >>> from pathlib import Path
    >>> _ = Path("runs.csv").write_text("subject,version,item,score\\nm,v1,q1,1\\nm,v2,q1,0")
    >>> [run.items["score"].item() for run in find_runs("runs.csv", "v1", "v2")]
    [1.0, 0.0]
    """
    results = Results.read(paths, overrides, chosen.get("subject")).where(**chosen)
    before, after, others = divided(results, old, new)
    return [Run.of(before, old, others), Run.of(after, new, others)]


def divided(results: Results, old: str, new: str) -> tuple[Results, Results, Results]:
    """The results that `old` names, those that `new` names, and the rest on the same scales."""
    known = []
    for column in ("version", "step", "subject"):
        present = [value for value in results.values(column) if value is not None]
        wanted = pl.Series([old, new]).cast(results.rows[column].dtype, strict=False).to_list()
        if all(matching := [named_by(value, present) for value in wanted]):
            is_other = ~pl.col(column).is_in(matching[0] + matching[1]).fill_null(False)
            scales = results.rows.filter(~is_other)["scale"].unique().to_list()
            others = replace(results, rows=results.rows.filter(is_other, pl.col("scale").is_in(scales)))
            return results.where(**{column: wanted[0]}), results.where(**{column: wanted[1]}), others
        if present:
            known.append(f"{column}s {listed(present)}")
    problem = f"{old!r} and {new!r} are not two versions, steps or subjects of {results.place}"
    raise ValueError(f"{problem}, which has the {'; '.join(known)}")


def service_run(client: Service, subject: str, version: str, scale: str = "default") -> Run:
    """Fetches what a running service holds of one version or step.

    Args:
        client: A `Client` of the service.
        subject: Whose results to fetch.
        version: A version, or a training step as text.
        scale: The scale that they are on.

    Returns:
        The run. The service has turned its scores so that higher is better.

    Raises:
        ValueError: The service has no results by item for this version.
        ConnectionError: It is out of reach.

    >>> from unittest.mock import Mock
    >>> client = Mock(results=lambda *_, version: [Mock(item="q1", score=1, samples=2, errors=0, skill=None)])
    >>> service_run(client, "assistant", "v42").items.select("item", "samples").rows()
    [('q1', 2)]
    """
    rows = [
        {
            "item": one.item,
            "score": one.score,
            "samples": one.samples + one.errors,
            "errored": one.errors,
            "unscored": 0,
            "skill": [one.skill] if one.skill else None,
        }
        for one in client.results(subject, scale, version=version)
    ]
    return Run(version, scale, pl.DataFrame(rows, _COLUMNS), oriented=True)
