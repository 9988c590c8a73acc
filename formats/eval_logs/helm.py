"""HELM: a folder for each run, with `run_spec.json`, `per_instance_stats.json` and `scenario_state.json`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ogive.formats.text.cells import digest, fitted
from ogive.formats.text.json_documents import content_digest, open_log, read_document
from ogive.formats.text.source import FileError
from ogive.schema.events import LATEST_TIME, iso_time

from .helm_metrics import derived_stats, is_by_reference, main_metrics, meaning_of
from .names import Model, Twins, step_in, subject_area, task_name
from .runs import Run
from .samples import GraderFailure, Samples
from .settings import settings_of

FILES = ("run_spec.json", "per_instance_stats.json", "scenario_state.json", "stats.json", "scenario.json")

_MAIN_SPLIT = "test"  # where a run has it
# Of an adapter's options, those that name the model or say how much is run.
_NOT_SETTINGS = frozenset(("model", "max_eval_instances", "num_train_trials", "num_trials", "eval_splits"))


class _Object(Struct):
    """A scenario, a metric or an annotator."""

    class_name: str
    args: dict[str, Any] = {}


class _Adapter(Struct):
    model: str
    method: str = ""
    max_eval_instances: int | None = None


class _Spec(Struct):
    name: str
    scenario_spec: _Object
    adapter_spec: _Adapter
    metric_specs: list[_Object] = []
    annotators: list[_Object] | None = None
    groups: list[str] = []


class _Name(Struct):
    name: str
    split: str | None = None


class _Stat(Struct):
    name: _Name
    mean: float | None = None


class _InstanceStats(Struct):
    instance_id: str
    stats: list[_Stat]
    train_trial_index: int = 0
    perturbation: Any = None


class _Instance(Struct):
    id: str
    input: Any = None
    references: list[dict[str, Any]] = []
    split: str | None = None
    perturbation: Any = None


class _Result(Struct):
    success: bool = True
    error: str | None = None
    request_time: float | None = None
    request_datetime: float | None = None


class _Request(Struct):
    instance: _Instance
    train_trial_index: int = 0
    result: _Result | None = None
    annotations: dict[str, Any] | None = None


class _Outcome(Struct):
    """All that a run's files say of one trial of one instance."""

    question: str | None = None
    split: str | None = None
    scores: dict[str, float | None] = {}
    error: str | None = None
    grader_failed: bool = False
    seconds: float | None = None


_Trial = tuple[int, str]  # the trial's index and the instance's id


def read(paths: list[Path], metric: str | None) -> Iterator[Run]:
    """A model's runs in one suite are one version. It carries a time, as suites are often overwritten."""
    suites: dict[tuple[Path, str], list[Run]] = defaultdict(list)
    for folder in dict.fromkeys(path.parent for path in paths):
        run, place = _read_run(folder, metric), folder.resolve()
        in_suite = "model=" in place.name or place.parent.parent.name == "runs"
        if in_suite:
            suites[place.parent, run.info.subject].append(run)
        else:
            yield run
    for (suite, _), runs in suites.items():
        version = fitted(f"{suite.name}@{max(runs, key=lambda run: run.info.time).info.version}")
        step = step_in(suite.name)
        release = None if step is None else suite.name
        for run in runs:
            yield replace(run, info=replace(run.info, version=version, step=step, release=release))


def _read_run(folder: Path, wanted: str | None) -> Run:
    spec_file, stats_file, state_file = (folder / name for name in FILES[:3])
    if not spec_file.exists():
        raise FileError(
            str(folder), None, "has no run_spec.json, which names a HELM run's model and scenario"
        )
    with open_log(spec_file) as file:
        fields = read_document(file, dict)
        spec = msgspec.convert(fields, _Spec)
    scenario, adapter = spec.scenario_spec, spec.adapter_spec
    scenario_name = scenario.class_name.rsplit(".", 1)[-1].removesuffix("Scenario").lower()
    task = task_name(scenario_name, scenario.args)  # the run's name also holds the model and its settings

    outcomes: dict[_Trial, _Outcome] = defaultdict(_Outcome)
    notes = []
    if stats_file.exists() and _read_stats(stats_file, outcomes):
        notes.append("perturbed copies of instances are left out")
    finished = _read_requests(state_file, outcomes) if state_file.exists() else None
    limited = len({instance for _, instance in outcomes}) == adapter.max_eval_instances
    main = {trial: each for trial, each in outcomes.items() if each.split == _MAIN_SPLIT} or outcomes
    if len(main) < len(outcomes):
        notes.append(f"only the {_MAIN_SPLIT} split is read, as on HELM's leaderboards")

    samples = _samples(task, subject_area(scenario.args) or task, main)
    names = [*spec.groups, spec.name.split(":")[0], scenario_name]
    juries = {each.args.get("metric_name") for each in spec.metric_specs if "Jury" in each.class_name}
    usual = main_metrics(names, adapter.method)
    metric = samples.choose([wanted, *usual])
    content = content_digest(stats_file if stats_file.exists() else spec_file)
    return samples.run(
        tool="HELM",
        path=folder,
        key=f"{spec.name} {finished} {content}",
        model=Model(adapter.model, iso_time(finished) if finished else content, None),
        settings=settings_of({k: v for k, v in fields["adapter_spec"].items() if k not in _NOT_SETTINGS}),
        time=finished or spec_file.stat().st_mtime,
        metric=metric,
        meaning=meaning_of(metric, metric in juries) if metric else None,
        judge=_graders(spec) if metric and not is_by_reference(metric) else None,
        metrics=tuple(sorted(samples.metrics, key=lambda name: name not in usual)),
        planned=len(main) if state_file.exists() else None,
        status="finished" if stats_file.exists() else "unfinished",
        limited=limited,
        notes=tuple(notes),
    )


def _samples(task: str, skill: str, outcomes: dict[_Trial, _Outcome]) -> Samples:
    twins = Twins()
    samples = Samples(task)
    for (_, instance), outcome in outcomes.items():
        scores: dict[str, object] = (
            {} if outcome.error else {**derived_stats(outcome.scores), **outcome.scores}
        )
        if outcome.grader_failed:  # HELM then logs the lowest score
            failure = GraderFailure("no annotator gave a grade")
            scores |= {metric: failure for metric in scores if not is_by_reference(metric)}
        item = f"{task}/{twins.name(outcome.question or instance, instance)}"
        samples.add(item, skill, scores, outcome.error, instance, seconds=outcome.seconds)
    return samples


def _graders(spec: _Spec) -> str | None:
    def models(options: Any) -> Iterator[str]:
        for name, value in options.items() if isinstance(options, dict) else ():
            if name in ("model", "model_name") and isinstance(value, str):
                yield value
            yield from models(value)

    return (
        " + ".join(sorted({model for each in spec.annotators or () for model in models(each.args)})) or None
    )


def _read_stats(path: Path, outcomes: dict[_Trial, _Outcome]) -> bool:
    """An instance has one entry for each class of metrics. Tells whether any instance was perturbed."""
    perturbed = False

    def take(fields: object) -> None:
        nonlocal perturbed
        entry = msgspec.convert(fields, _InstanceStats)
        if entry.perturbation:
            perturbed = True
            return
        outcome = outcomes[entry.train_trial_index, entry.instance_id]
        for stat in entry.stats:
            outcome.scores[fitted(stat.name.name)] = stat.mean
            outcome.split = stat.name.split or outcome.split

    with open_log(path) as file:
        read_document(file, list, take)
    return perturbed


def _read_requests(path: Path, outcomes: dict[_Trial, _Outcome]) -> float | None:
    """An instance may take several requests. Gives the time of the run's last."""
    times: set[float] = set()

    def take(fields: object) -> None:
        request = msgspec.convert(fields, _Request)
        instance, result = request.instance, request.result or _Result()
        times.add(result.request_datetime or 0)
        if instance.perturbation:
            return
        outcome = outcomes[request.train_trial_index, instance.id]
        outcome.split = instance.split or outcome.split
        outcome.grader_failed |= any(map(_has_no_grade, (request.annotations or {}).values()))
        if instance.input:
            answers = sorted(digest(reference) for reference in instance.references)  # in any order
            outcome.question = digest(_stated(instance.input), answers)
        if not result.success:
            outcome.error = result.error or "the request failed"
        if result.request_time is not None:
            outcome.seconds = (outcome.seconds or 0) + result.request_time

    with open_log(path) as file:
        read_document(file, dict, {"request_states": take})
        if times and not 0 <= max(times) < LATEST_TIME:
            raise ValueError("`request_datetime` is not in Unix seconds")
    return max(times, default=0) or None


def _stated(fields: object) -> object:
    return {name: value for name, value in fields.items() if value} if isinstance(fields, dict) else fields


def _has_no_grade(annotation: object) -> bool:
    """Whether graders were asked, and all of them failed. Their reasons may be logged without a grade."""
    if not isinstance(annotation, dict) or not annotation.get("prompt_text"):
        return False
    return all(
        value is None for name, value in annotation.items() if not name.endswith(("_text", "reasoning"))
    )
