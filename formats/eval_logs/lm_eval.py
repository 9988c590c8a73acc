"""lm-evaluation-harness: `results_<stamp>.json` and, for each task, `samples_<task>_<stamp>.jsonl`."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from ogive.formats.text.json_documents import content_digest, open_log, read_document, read_lines, unix_time

from .names import identify
from .runs import Run, Samples

_STAMP = r"(?P<stamp>\d{4}-\d\d-\d\dT\d\d[-:]\d\d[-:]\d\d(\.\d+)?)"
_SAMPLES_NAME = re.compile(rf"samples_(?P<task>.+?)(_{_STAMP})?\.jsonl(\.gz)?")
_RESULTS_NAME = re.compile(rf".*_{_STAMP}\.json(\.gz)?")
_MODEL_ARGUMENTS = ("peft", "delta", "pretrained", "model", "path", "engine")  # the harness's own order
_BULK = frozenset(("doc", "target", "arguments", "resps", "filtered_resps", "prompt_hash", "target_hash"))
_ACCURACY = re.compile(r"acc|match|pass|^em\b")
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class _Config(Struct):
    model: str = "model"
    model_args: str | dict[str, Any] | None = None
    limit: float | None = None


class _Count(Struct):
    original: int
    effective: int


class _Results(Struct):
    results: dict[str, dict[str, Any]] = {}
    configs: dict[str, Any] = {}
    config: _Config | None = None
    date: float | None = None
    counts: dict[str, _Count] = field(name="n-samples", default_factory=dict)
    higher_is_better: dict[str, dict[str, bool | None]] = {}


class _Sample(Struct):
    doc_id: int | str
    doc_hash: str = ""
    filter: str | None = None
    metrics: list[str] = []


def read(paths: list[Path], metric: str | None) -> Iterator[Run]:
    """A results file stands for all its tasks, and a samples file for its own."""
    listing, load = cache(lambda folder: sorted(folder.iterdir())), cache(_load_results)
    tasks: dict[Path, tuple[str | None, str | None, Path | None]] = {}
    for path in paths:
        if ".jsonl" in path.suffixes:
            named = _SAMPLES_NAME.fullmatch(path.name)
            task, stamp = (named["task"], named["stamp"]) if named else (None, None)
            beside = (each for each in reversed(listing(path.parent)) if _is_results_of(stamp, each))
            tasks.setdefault(path, (task, stamp, next(beside, None) if named else None))
            continue
        stamp = named["stamp"] if (named := _RESULTS_NAME.fullmatch(path.name)) else None
        for task in load(path).counts or load(path).configs:
            file = _samples_file(path, task, stamp, listing(path.parent))
            named = _SAMPLES_NAME.fullmatch(file.name)
            tasks[file] = task, (named and named["stamp"]) or stamp, path
    for file, (task, stamp, results_file) in tasks.items():
        yield _read_task(file, task, stamp, results_file, load(results_file), metric)


def _is_results_of(stamp: str | None, path: Path) -> bool:
    named = _RESULTS_NAME.fullmatch(path.name)
    return stamp in (None, named["stamp"]) if named else path.name == "results.json"


def _samples_file(results: Path, task: str, stamp: str | None, siblings: list[Path]) -> Path:
    """It need not exist. Where either file has lost its stamp, the latest one that fits is taken."""
    start = f"samples_{task}"
    for path in reversed(siblings):
        named = path.name.startswith(start) and _SAMPLES_NAME.fullmatch(path.name)
        if named and named["task"] == task and (stamp is None or named["stamp"] in (None, stamp)):
            return path
    return results.parent / (f"{start}_{stamp}.jsonl" if stamp else f"{start}.jsonl")


def _load_results(path: Path | None) -> _Results:
    if path is None:
        return _Results()
    with open_log(path) as file:
        return read_document(file, _Results)


def _read_task(
    path: Path,
    task: str | None,
    stamp: str | None,
    results_file: Path | None,
    results: _Results,
    wanted: str | None,
) -> Run:
    name = task or "samples"
    filters = list(dict.fromkeys(key.split(",", 1)[1] for key in results.results.get(name, {}) if "," in key))
    by_filter = _read_samples(path, task, filters or ["none"]) if path.exists() else {}
    owners = {metric: samples for samples in by_filter.values() for metric in samples.metrics}
    lower = {metric for metric, higher in results.higher_is_better.get(name, {}).items() if higher is False}
    metric = _choose(list(owners), wanted, lower)
    samples = owners[metric] if metric else next(iter(by_filter.values()), Samples())

    notes = []
    if not path.exists():
        notes.append("a samples file is missing; lm-eval writes them with --log_samples")
    if results_file is None:
        notes.append("no results file lies beside the samples, so their folder names the subject")
    count = results.counts.get(name)
    shown = path if path.exists() else results_file or path
    key = stamp or content_digest(shown)
    model, revision = _model(results.config, path)
    return samples.run(
        tool="lm-eval",
        path=shown,
        key=f"{key} {model} {revision}",
        task=name,
        model=identify(model, revision, key),
        time=results.date or (_stamp_time(stamp) if stamp else shown.stat().st_mtime),
        metric=metric,
        metrics=tuple(owners),
        lower_is_better=metric is not None and metric.split(",")[0] in lower,
        planned=count.effective if count else None,
        limited=count.effective < count.original if count else bool(results.config and results.config.limit),
        notes=tuple(notes),
    )


def _read_samples(path: Path, task: str | None, filters: list[str]) -> dict[str, Samples]:
    """The harness logs every question once for each filter."""
    by_filter: dict[str, Samples] = defaultdict(Samples)
    seen: Counter[int | str] = Counter()

    def take(line: bytes) -> None:
        fields = _small_fields(line)
        sample = msgspec.convert(fields, _Sample)
        if (name := sample.filter) is None:  # older versions give no name, and log them in order
            turn = seen[sample.doc_id]
            seen[sample.doc_id] += 1
            name = filters[turn] if turn < len(filters) else f"filter {turn + 1}"
        suffix = "" if name == "none" else f",{name}"
        metrics = sample.metrics or [key for key in fields if key not in _Sample.__struct_fields__]
        # A renamed file no longer says which task it is, but a question's hash is still its own.
        item = f"{task}/{sample.doc_id}" if task else sample.doc_hash[:16] or str(sample.doc_id)
        by_filter[name].add(item, task, {metric + suffix: fields.get(metric) for metric in metrics})

    read_lines(path, take)
    return by_filter


def _small_fields(line: bytes) -> Any:
    try:
        members = _decode_members(line)
        return {key: msgspec.json.decode(raw) for key, raw in members.items() if key not in _BULK}
    except msgspec.DecodeError:  # NaN, which only the slower standard parser takes
        fields = msgspec.convert(json.loads(line), dict[str, Any])
        return {key: value for key, value in fields.items() if key not in _BULK}


def is_named(metric: str, wanted: str) -> bool:
    """`wanted` is `metric`, `filter` or `metric,filter`."""
    return wanted in (metric, f"{metric},none", *metric.split(",", 1))


def _choose(metrics: list[str], wanted: str | None, lower: set[str]) -> str | None:
    """Names alone decide, so that every run of a task gets the same metric."""
    asked = [name for name in metrics if wanted and is_named(name, wanted)]

    def rank(name: str) -> tuple[bool, bool]:
        metric = name.split(",")[0]
        return metric in lower, not _ACCURACY.search(metric)

    return min(asked or metrics, key=rank, default=None)


def _model(config: _Config | None, samples: Path) -> tuple[str, object]:
    """The log's own `model_name` is random for a model without a name, so it is not used."""
    if config is None:
        return samples.resolve().parent.name.replace("__", "/") or "model", None
    arguments = config.model_args or {}
    if isinstance(arguments, str):
        arguments = dict(re.findall(r"([^,=\s]+)=([^,]*)", arguments))
    name = next((arguments[key] for key in _MODEL_ARGUMENTS if arguments.get(key)), config.model)
    return str(name), arguments.get("revision")


def _stamp_time(stamp: str) -> float:
    return unix_time(stamp[:11] + stamp[11:].replace("-", ":"))
