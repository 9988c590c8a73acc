"""Inspect: a JSON document, or an `.eval` archive with a header, a member for each sample, and summaries."""

import sys
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec
from msgspec import Struct, field

from ogive.formats.text.cells import digest
from ogive.formats.text.json_documents import Plan, open_log, read_document, unix_time
from ogive.formats.text.source import FileError

from .names import identify, subject_area, task_name
from .runs import Run, Samples, Status

_STATUSES: dict[str, Status] = {"success": "finished", "cancelled": "cancelled", "error": "failed"}
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
# Task arguments that select other questions, which may then reuse the same sample ids.
_DATA_ARGUMENTS = frozenset(
    (
        "dataset",
        "dataset_name",
        "file",
        "subset",
        "split",
        "subject",
        "subjects",
        "category",
        "language",
        "lang",
    )
)


class _Dataset(Struct):
    sample_ids: list[int | str] | None = None
    shuffled: bool | None = None


class _Config(Struct):
    limit: int | tuple[int, int] | None = None
    sample_id: Any = None
    epochs: int | None = None


class _Scorer(Struct):
    name: str
    scorer: str | None = None


class _Headline(Struct):
    scorer: str | None = None
    score: str | None = None


class _Spec(Struct):
    task: str
    model: str
    created: str
    run_id: str = ""
    task_id: str = ""
    eval_set_id: str | None = None
    task_args_passed: dict[str, Any] | None = None
    task_args: dict[str, Any] = {}
    model_args: dict[str, Any] = {}
    dataset: _Dataset = field(default_factory=_Dataset)
    config: _Config = field(default_factory=_Config)
    scorers: list[_Scorer] | None = None
    headline_metric: _Headline | None = None


class _Results(Struct):
    total_samples: int = 0
    scores: list[_Scorer] = []
    headline: _Headline | None = None


class _Header(Struct):
    eval: _Spec
    status: str = "started"
    invalidated: bool = False
    results: _Results | None = None


class _Score(Struct):
    value: Any = None


class _Error(Struct):
    message: str = ""


class _Sample(Struct):
    id: int | str
    epoch: int = 1
    input: str | list[dict[str, Any]] = ""
    target: Any = None
    choices: list[str] | None = None
    scores: dict[str, _Score] | None = None
    metadata: dict[str, Any] | None = None
    error: str | _Error | None = None
    completed: bool | None = None  # only in a summary that has all we need


class _Outcome(NamedTuple):
    question: str | None
    area: str | None
    scores: dict[str, object]
    error: str | None


_Outcomes = dict[tuple[int, int | str], _Outcome]  # by epoch and id; a sample run again replaces the first


def read(paths: list[Path], metric: str | None) -> Iterator[Run]:
    """A retry's log repeats the samples that had finished, so it replaces the log of the failed attempt."""
    logs = sorted(
        (_read_log(path, metric) for path in paths), key=lambda log: (log[1].info.time, log[1].info.scored)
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


def _read_log(path: Path, wanted: str | None) -> tuple[str, Run]:
    """The run, after an id that its retries share."""
    with open_log(path) as file:
        is_archive = file.read(2) == b"PK"
        file.seek(0)
        header, outcomes = _read_archive(path, file) if is_archive else _read_json(file)
        time = unix_time(header.eval.created)
    spec = header.eval
    name = spec.task.rsplit("/", 1)[-1]  # the same task has a prefix when it is run from a package
    arguments = spec.task_args if spec.task_args_passed is None else spec.task_args_passed
    task = task_name(name, {key: arguments[key] for key in arguments.keys() & _DATA_ARGUMENTS})
    by_question = _has_shuffled_ids(spec)
    samples = Samples()
    for epoch, sample_id in sorted(outcomes, key=lambda key: (key[0], isinstance(key[1], str), key[1])):
        question, area, scores, error = outcomes.pop((epoch, sample_id))
        samples.add(f"{task}/{question if by_question else sample_id}", area or name, scores, error)
    planned = len(spec.dataset.sample_ids or ()) * (spec.config.epochs or 1)
    run = spec.eval_set_id or spec.run_id or spec.created
    model = identify(spec.model, spec.model_args.get("revision"), run)
    task_id = digest(spec.task_id or spec.created, task, spec.model)
    return task_id, samples.run(
        tool="Inspect",
        path=path,
        key=f"{task_id} {run} {model.version}",
        task=task,
        model=model,
        time=time,
        metric=samples.choose([wanted, *_headlines(header), *sorted(samples.metrics)]),
        planned=(header.results and header.results.total_samples) or planned or None,
        status="unfinished" if header.invalidated else _STATUSES.get(header.status, "unfinished"),
        limited=spec.config.limit is not None or spec.config.sample_id is not None,
        notes=("some samples were invalidated",) if header.invalidated else (),
    )


def _has_shuffled_ids(spec: _Spec) -> bool:
    """Samples without ids are numbered after a shuffle, so a number means another question each run."""
    ids, limit = spec.dataset.sample_ids, spec.config.limit
    first = limit[0] + 1 if isinstance(limit, tuple) else 1
    return bool(spec.dataset.shuffled and ids and ids == list(range(first, first + len(ids))))


def _headlines(header: _Header) -> Iterator[str]:
    """The scores that Inspect would show first. Those of a scorer that gives several are `scorer.key`."""
    results = header.results or _Results()
    named = [(each.scorer, each.score) for each in (results.headline, header.eval.headline_metric) if each]
    named += [
        (each.scorer or each.name, each.name) for each in (*results.scores, *(header.eval.scorers or ()))
    ]
    for scorer, score in named:
        yield from (f"{scorer}.{score}", scorer or "")


def _read_json(file: IO[bytes]) -> tuple[_Header, _Outcomes]:
    outcomes: _Outcomes = {}
    plan: Plan = {
        "samples": lambda sample: _keep(outcomes, msgspec.convert(sample, _Sample)),
        "reductions": [{"samples": lambda _: None}],
    }
    return read_document(file, _Header, plan), outcomes


def _read_archive(path: Path, file: IO[bytes]) -> tuple[_Header, _Outcomes]:
    if sys.version_info >= (3, 14):
        import zipfile

        from compression.zstd import ZstdError
    else:
        from backports.zstd import ZstdError, zipfile

    outcomes: _Outcomes = {}

    def keep_summary(fields: object) -> None:
        if (summary := msgspec.convert(fields, _Sample)).completed is not None:
            _keep(outcomes, summary)

    try:
        with zipfile.ZipFile(file) as archive:
            names = dict.fromkeys(archive.namelist())
            start = "header.json" if "header.json" in names else "_journal/start.json"
            if start not in names:
                raise ValueError("it has no header.json")
            header = read_document(archive.open(start), _Header)
            # Summaries spare reading every transcript, but they shorten the question.
            if "summaries.json" in names and not _has_shuffled_ids(header.eval):
                read_document(archive.open("summaries.json"), list, keep_summary)
            if not outcomes:
                for name in names:
                    if name.startswith("samples/") and name.endswith(".json"):
                        _keep(outcomes, read_document(archive.open(name), _Sample))
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, RuntimeError) as error:
        raise FileError(str(path), None, f"the archive is damaged or cut short ({error})") from None
    return header, outcomes


def _keep(outcomes: _Outcomes, sample: _Sample) -> None:
    scores: dict[str, object] = {}
    for scorer, score in (sample.scores or {}).items():
        if isinstance(score.value, dict):
            scores |= {sys.intern(f"{scorer}.{key}"): _number(value) for key, value in score.value.items()}
        else:
            scores[sys.intern(scorer)] = _number(score.value)
    error = sample.error.message if isinstance(sample.error, _Error) else sample.error
    question = _question(sample) if sample.completed is None else None
    outcomes[sample.epoch, sample.id] = _Outcome(question, subject_area(sample.metadata), scores, error)


def _question(sample: _Sample) -> str:
    """Messages get new ids each run, and shuffled choices change the target."""
    text = sample.input if isinstance(sample.input, str) else [each.get("content") for each in sample.input]
    return digest(text, sorted(sample.choices) if sample.choices else sample.target)


def _number(value: object) -> object:
    return _text_number(value) if isinstance(value, str) else value


@lru_cache(maxsize=256)
def _text_number(text: str) -> float | None:
    """
    >>> [_text_number(text) for text in ("C", "P", "N", "Yes", "0.25", "unsure")]
    [1.0, 0.5, 0.0, 1.0, 0.25, None]
    """
    try:
        return float(text)
    except ValueError:
        return _GRADES.get(text, _WORDS.get(text.lower()))
