"""HELM: a folder for each run, with `run_spec.json`, `per_instance_stats.json` and `scenario_state.json`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ogive.formats.text.cells import fitted
from ogive.formats.text.json_documents import content_digest, open_log, read_document
from ogive.formats.text.source import FileError
from ogive.schema.events import LATEST_TIME, iso_time

from .names import Model, step_in, subject_area, task_name
from .runs import Run, Samples

FILES = ("run_spec.json", "per_instance_stats.json", "scenario_state.json", "stats.json", "scenario.json")

# A run does not name its main metric. These are main in HELM's leaderboards, the most specific first.
_MAIN_METRICS = (
    *(
        "chain_of_thought_correctness",
        "math_equiv_chain_of_thought",
        "math_equiv",
        "final_number_exact_match",
    ),
    *("exact_match_indicator", "ifeval_strict_accuracy", "omni_math_accuracy", "wildbench_score_rescaled"),
    *("safety_score", "execution_accuracy", "program_accuracy", "f1_set_match", "f1_score"),
    *("quasi_exact_match", "exact_match", "accuracy", "rouge_2", "rouge_l", "bleu_4"),
)


class _Scenario(Struct):
    class_name: str
    args: dict[str, Any] = {}


class _Adapter(Struct):
    model: str
    method: str = ""
    max_eval_instances: int | None = None


class _Spec(Struct):
    name: str
    scenario_spec: _Scenario
    adapter_spec: _Adapter


class _Name(Struct):
    name: str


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
    perturbation: Any = None


class _Result(Struct):
    success: bool = True
    error: str | None = None
    request_datetime: float | None = None


class _Request(Struct):
    instance: _Instance
    train_trial_index: int = 0
    result: _Result | None = None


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
        for run in runs:
            yield replace(run, info=replace(run.info, version=version, step=step_in(suite.name)))


def _read_run(folder: Path, wanted: str | None) -> Run:
    spec_file, stats_file, state_file = (folder / name for name in FILES[:3])
    if not spec_file.exists():
        raise FileError(
            str(folder), None, "has no run_spec.json, which names a HELM run's model and scenario"
        )
    with open_log(spec_file) as file:
        spec = read_document(file, _Spec)
    scenario, adapter = spec.scenario_spec, spec.adapter_spec
    # Not the run's name, which also holds the model and its settings.
    task = task_name(scenario.class_name.rsplit(".", 1)[-1].removesuffix("Scenario").lower(), scenario.args)
    skill = subject_area(scenario.args) or task
    errors, finished = _read_requests(state_file) if state_file.exists() else ({}, None)
    scores, perturbed = _read_stats(stats_file) if stats_file.exists() else ({}, False)

    samples = Samples()
    trials = dict.fromkeys([*scores, *errors])
    for trial in trials:
        error = errors.get(trial)
        samples.add(f"{task}/{trial[1]}", skill, {} if error else scores.get(trial, {}), error)
    by_choice = "exact_match" if adapter.method.startswith("multiple_choice") else None
    content = content_digest(stats_file if stats_file.exists() else spec_file)
    return samples.run(
        tool="HELM",
        path=folder,
        key=f"{spec.name} {finished} {content}",
        task=task,
        model=Model(adapter.model, iso_time(finished) if finished else content, None),
        time=finished or spec_file.stat().st_mtime,
        metric=samples.choose([wanted, _MAIN_METRICS[0], by_choice, *_MAIN_METRICS]),
        metrics=tuple(sorted(samples.metrics, key=lambda name: name not in _MAIN_METRICS)),
        planned=len(errors) or None,
        status="finished" if stats_file.exists() else "unfinished",
        limited=len({instance for _, instance in trials}) == adapter.max_eval_instances,
        notes=("perturbed copies of instances are left out",) if perturbed else (),
    )


def _read_stats(path: Path) -> tuple[dict[_Trial, dict[str, float | None]], bool]:
    """An instance has one entry for each class of metrics. Also tells whether any was perturbed."""
    scores: dict[_Trial, dict[str, float | None]] = defaultdict(dict)
    perturbed = False

    def take(fields: object) -> None:
        nonlocal perturbed
        entry = msgspec.convert(fields, _InstanceStats)
        if entry.perturbation:
            perturbed = True
        else:
            found = {fitted(stat.name.name): stat.mean for stat in entry.stats}
            scores[entry.train_trial_index, entry.instance_id] |= found

    with open_log(path) as file:
        read_document(file, list, take)
    return scores, perturbed


def _read_requests(path: Path) -> tuple[dict[_Trial, str | None], float | None]:
    """Each trial with its error, if any, and the time of the last request."""
    errors: dict[_Trial, str | None] = {}
    times: set[float] = set()

    def take(fields: object) -> None:
        request = msgspec.convert(fields, _Request)
        result = request.result or _Result()
        times.add(result.request_datetime or 0)
        if not request.instance.perturbation:
            trial = request.train_trial_index, request.instance.id
            errors[trial] = errors.get(trial) if result.success else result.error or "the request failed"

    with open_log(path) as file:
        read_document(file, dict, {"request_states": take})
        if times and not 0 <= max(times) < LATEST_TIME:
            raise ValueError("`request_datetime` is not in Unix seconds")
    return errors, max(times, default=0) or None
