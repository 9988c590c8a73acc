"""Makes runs of Inspect's logs."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ogive.formats.eval_logs.names import Twins, identify, is_named, task_name
from ogive.formats.eval_logs.runs import Run, Status
from ogive.formats.eval_logs.samples import GraderFailure, Samples
from ogive.formats.text.cells import digest
from ogive.formats.text.json_documents import open_log, unix_time

from .header import DATA_ARGUMENTS, Grader, Header
from .outcomes import Log, Outcome, SampleId, read_log
from .reducers import reduce_epochs

_STATUSES: dict[str, Status] = {"success": "finished", "cancelled": "cancelled", "error": "failed"}


def read(paths: list[Path], metric: str | None) -> Iterator[Run]:
    """A retry's log repeats the samples that had finished, so it replaces the log of the failed attempt."""
    logs = sorted(
        (_read_run(path, metric) for path in paths), key=lambda log: (log[1].info.time, log[1].info.scored)
    )
    latest: dict[str, Run] = {}
    for task_id, run in logs:
        earlier = latest.get(task_id)
        if earlier and (earlier.info.shortfall or earlier.key == run.key):
            note = "where a task has a later log, from a retry or a copy, only that is read"
            run = replace(run, info=replace(run.info, notes=(*run.info.notes, note)))
        elif earlier:
            yield earlier
        latest[task_id] = run
    yield from latest.values()


def _read_run(path: Path, wanted: str | None) -> tuple[str, Run]:
    """The run, after an id that its retries share."""
    with open_log(path) as file:
        log = read_log(path, file)
        time = unix_time(log.header.eval.created)
    header = log.header
    spec = header.eval
    name = spec.task.rsplit("/", 1)[-1]  # the same task has a prefix when it is run from a package
    task = task_name(name, {key: header.arguments.get(key) for key in DATA_ARGUMENTS})

    metrics = _metrics(log)
    asked = [
        each for each in metrics if wanted and (is_named(each, wanted) or metrics[each] == _split(wanted))
    ]
    metric = next(iter(asked or metrics), None)
    score, reducer = metrics[metric] if metric else ("", "mean")
    named_grader = header.grader(score)
    grader = named_grader or _grader_called(log, score)

    outcomes = dict(sorted(log.outcomes.items(), key=lambda each: _in_order(*each[0])))
    rows = [(sample_id, outcome) for (_, sample_id), outcome in outcomes.items()]
    planned = _planned(header)
    if reducer != "mean":  # the mean needs no reducing: each epoch is a response of its own
        rows = _reduced(log, rows, score, reducer)
        planned = planned and math.ceil(planned / (spec.config.epochs or 1))

    questions = _questions(rows)
    cluster_key = next(iter(header.cluster_keys()), None)
    samples = Samples(task)
    for sample_id, outcome in rows:
        cluster = outcome.labels.get(cluster_key) if cluster_key else None
        samples.add(
            f"{task}/{questions[sample_id]}",
            outcome.area or name,
            {metric: outcome.scores.get(score)} if metric else {},
            outcome.error,
            sample_id,
            cluster=None if cluster is None else f"{task}/{cluster}",
            judge_version=grader and grader.version,
            output=outcome.output if grader else None,  # links two graders of one log that was scored again
            seconds=outcome.seconds,
            cost=outcome.cost,
        )

    run = spec.eval_set_id or spec.run_id or spec.created
    # A sweep shares its id, and its logs may be sent one at a time.
    version = f"{run}+{digest(passed)[:6]}" if (passed := header.passed_settings()) else run
    model = identify(header.model, spec.model_args.get("revision"), version)
    task_id = digest(spec.task_id or spec.created, task, header.model, passed, named_grader)
    return task_id, samples.run(
        tool="Inspect",
        path=path,
        key=f"{task_id} {run} {model.version}",
        model=model,
        settings=header.settings(),
        time=time,
        metric=metric,
        metrics=tuple(metrics),
        judge=grader and grader.models,
        planned=planned,
        status="unfinished" if header.invalidated else _STATUSES.get(header.status, "unfinished"),
        limited=spec.config.limit is not None or spec.config.sample_id is not None,
        notes=("some samples were invalidated",) if header.invalidated else (),
    )


def _grader_called(log: Log, score: str) -> Grader | None:
    """A model that grades its own answers is no judge beside it."""
    scorer = score.split(".", maxsplit=1)[0]
    models = log.called.get(scorer, set()) - {log.header.eval.model}
    return Grader(" + ".join(sorted(models)), None) if models else None


def _in_order(epoch: int, sample_id: SampleId) -> tuple[int, bool, SampleId]:
    return epoch, isinstance(sample_id, str), sample_id


def _questions(rows: list[tuple[SampleId, Outcome]]) -> dict[SampleId, str]:
    """A name for each sample that survives renumbering.

    An agent's tasks may all have one wording. Then their metadata tells them apart, and so does an id that
    is more than a number.
    """
    firsts: dict[SampleId, Outcome] = {}
    for sample_id, outcome in rows:
        firsts.setdefault(sample_id, outcome)
    uses = Counter(outcome.wording for outcome in firsts.values())
    twins = Twins()
    names = {}
    for sample_id, outcome in firsts.items():
        wording = outcome.wording
        if uses[wording] > 1:
            wording = digest(wording, outcome.labels, sample_id if isinstance(sample_id, str) else None)
        names[sample_id] = twins.name(wording, sample_id)
    return names


def _split(metric: str) -> tuple[str, str]:
    score, _, reducer = metric.partition(",")
    return score, reducer


def _metrics(log: Log) -> dict[str, tuple[str, str]]:
    """Each metric on offer with its score and its reducer, the headline first."""
    present = {
        name
        for outcome in log.outcomes.values()
        for name, value in outcome.scores.items()
        if isinstance(value, int | float | GraderFailure)
    }
    scores = [name for name in (*log.header.headlines(), *sorted(present)) if name in present]
    return {
        score if reducer == "mean" else f"{score},{reducer}": (score, reducer)
        for score in scores
        for reducer in log.header.reducers()
    }


def _planned(header: Header) -> int | None:
    listed = len(header.eval.dataset.sample_ids or ()) * (header.eval.config.epochs or 1)
    return (header.results and header.results.total_samples) or listed or None


def _reduced(
    log: Log, rows: list[tuple[SampleId, Outcome]], score: str, reducer: str
) -> list[tuple[SampleId, Outcome]]:
    """One outcome for each sample. Inspect's own value is taken, unless it counts a grader's failure."""
    epochs: dict[SampleId, list[Outcome]] = defaultdict(list)
    for sample_id, outcome in rows:
        epochs[sample_id].append(outcome)

    def reduced(sample_id: SampleId, own: list[Outcome]) -> Outcome:
        logged = [each.scores.get(score) for each in own]
        failure = next((each for each in logged if isinstance(each, GraderFailure)), None)
        numbers = [each for each in logged if isinstance(each, int | float) and not math.isnan(each)]
        value = None if failure else log.reduced.get((score, reducer, sample_id))
        if value is None and numbers:
            value = reduce_epochs(reducer, numbers)
        return own[0]._replace(
            scores={score: failure if value is None else value},
            error=next((each.error for each in own if each.error), None),
            seconds=_mean([each.seconds for each in own]),
            cost=_mean([each.cost for each in own]),
        )

    return [(sample_id, reduced(sample_id, own)) for sample_id, own in epochs.items()]


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
