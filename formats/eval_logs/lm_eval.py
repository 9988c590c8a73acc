"""lm-evaluation-harness: `results_<stamp>.json` and, for each task, `samples_<task>_<stamp>.jsonl`."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from ogive.formats.text.cells import digest
from ogive.formats.text.json_documents import content_digest, open_log, read_document, read_lines, unix_time

from .lm_eval_metrics import TaskMetrics
from .names import Twins, identify
from .runs import Run
from .samples import Samples
from .settings import settings_of, without_addresses

_STAMP = r"(?P<stamp>\d{4}-\d\d-\d\dT\d\d[-:]\d\d[-:]\d\d(\.\d+)?)"
_SAMPLES_NAME = re.compile(rf"samples_(?P<task>.+?)(_{_STAMP})?\.jsonl(\.gz)?")
_RESULTS_NAME = re.compile(rf".*_{_STAMP}\.json(\.gz)?")
# Where the weights are named: the harness's own order, with the adapters and files of other backends.
_MODEL_ARGUMENTS = ("peft", "lora_local_path", "delta", "pretrained", "model", "path", "model_path", "engine")
# What a task's configuration says about the prompt, the sampling and what counts as right.
_TASK_SETTINGS = (
    *("num_fewshot", "fewshot_config", "fewshot_split", "description", "doc_to_text", "doc_to_choice"),
    *("gen_prefix", "target_delimiter", "fewshot_delimiter", "generation_kwargs", "output_type", "repeats"),
    *("doc_to_target", "filter_list"),
)
_BULK = frozenset(("doc", "target", "arguments", "resps", "filtered_resps", "prompt_hash", "target_hash"))
_HASH_LENGTH = 16
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class _Config(Struct):
    model: str = "model"
    model_args: str | dict[str, Any] | None = None
    limit: float | None = None
    gen_kwargs: str | dict[str, Any] | None = None


class _Count(Struct):
    original: int
    effective: int


class _Results(Struct):
    results: dict[str, dict[str, Any]] = {}
    configs: dict[str, dict[str, Any]] = {}
    config: _Config | None = None
    date: float | None = None
    counts: dict[str, _Count] = field(name="n-samples", default_factory=dict)
    higher_is_better: dict[str, dict[str, bool | None]] = {}
    shots: dict[str, Any] = field(name="n-shot", default_factory=dict)
    system_instruction: str | None = None
    chat_template: Any = None
    fewshot_as_multiturn: bool | None = None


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
    rules = TaskMetrics.of(results.configs.get(name, {}), results.higher_is_better.get(name, {}))
    by_filter = _read_samples(path, task, filters or ["none"], rules) if path.exists() else {}
    owners = {metric: samples for samples in by_filter.values() for metric in samples.metrics}
    metric = rules.choose(list(owners), wanted)
    samples = owners[metric] if metric else next(iter(by_filter.values()), Samples(name))

    notes = rules.notes(metric) if metric else []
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
        model=identify(model, revision, key),
        settings=_settings(results, name, model),
        time=results.date or (_stamp_time(stamp) if stamp else shown.stat().st_mtime),
        metric=metric,
        metrics=tuple(owners),
        meaning=rules.meaning(metric) if metric else None,
        planned=count.effective if count else None,
        limited=count.effective < count.original if count else bool(results.config and results.config.limit),
        notes=tuple(notes),
    )


def _read_samples(path: Path, task: str | None, filters: list[str], rules: TaskMetrics) -> dict[str, Samples]:
    """The harness logs every question once for each filter."""
    by_filter: dict[str, Samples] = defaultdict(lambda: Samples(task or "samples"))
    seen: Counter[int | str] = Counter()
    twins = Twins()

    def take(line: bytes) -> None:
        fields, doc = _small_fields(line)
        sample = msgspec.convert(fields, _Sample)
        if (name := sample.filter) is None:  # older versions give no name, and log them in order
            turn = seen[sample.doc_id]
            seen[sample.doc_id] += 1
            name = filters[turn] if turn < len(filters) else f"filter {turn + 1}"
        suffix = "" if name == "none" else f",{name}"
        metrics = sample.metrics or [key for key in fields if key not in _Sample.__struct_fields__]
        scores = {metric + suffix: rules.score(metric, fields.get(metric)) for metric in metrics}
        question = twins.name(_question(sample, doc), sample.doc_id)
        item = f"{task}/{question}" if task else question  # a renamed file no longer names its task
        by_filter[name].add(item, task, scores, sample_id=sample.doc_id)

    read_lines(path, take)
    return by_filter


def _small_fields(line: bytes) -> tuple[Any, bytes]:
    """A line's members other than its prompts and answers, and the JSON of its document."""
    try:
        members = _decode_members(line)
        small = {key: msgspec.json.decode(raw) for key, raw in members.items() if key not in _BULK}
        return small, bytes(members.get("doc", b""))
    except msgspec.DecodeError:  # NaN, which only the slower standard parser takes
        fields = msgspec.convert(json.loads(line), dict[str, Any])
        doc = json.dumps(fields["doc"]).encode() if "doc" in fields else b""
        return {key: value for key, value in fields.items() if key not in _BULK}, doc


def _question(sample: _Sample, doc: bytes) -> str:
    """The hash of the document. `doc_id` is only its place in the data set, which a shuffle changes."""
    if b"<PIL." in doc:  # an image is hashed with its address in memory, and its pixels are not logged
        return digest(without_addresses(doc.decode()), sample.doc_id)
    if sample.doc_hash:
        return sample.doc_hash[:_HASH_LENGTH]
    if doc and (content := json.loads(doc)):  # older versions: hashed here as later ones do
        text = json.dumps(content, indent=2, ensure_ascii=False)
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_HASH_LENGTH]
    return str(sample.doc_id)


def _model(config: _Config | None, samples: Path) -> tuple[str, object]:
    """The log's own `model_name` is random for a model without a name, so it is not used."""
    if config is None:
        return samples.resolve().parent.name.replace("__", "/") or "model", None
    arguments = _options(config.model_args)
    name = next((arguments[key] for key in _MODEL_ARGUMENTS if arguments.get(key)), config.model)
    parts = [name, arguments.get("subfolder"), arguments.get("gguf_file")]
    return "/".join(str(part) for part in parts if part), arguments.get("revision")


def _settings(results: _Results, task: str, model: str) -> dict[str, str]:
    config = results.config or _Config()
    of_task = results.configs.get(task, {})
    arguments = _options(config.model_args)
    return settings_of(
        {key: value for key, value in arguments.items() if not _is_name(key, value, model)},
        {
            "backend": config.model,
            "generation_kwargs": _options(config.gen_kwargs),
            "num_fewshot": results.shots.get(task),
            "system_instruction": results.system_instruction,
            "chat_template": results.chat_template,
            "fewshot_as_multiturn": results.fewshot_as_multiturn or None,
        },
        {key: of_task.get(key) for key in _TASK_SETTINGS},
    )


def _is_name(key: str, value: object, model: str) -> bool:
    """Whether the argument is already part of the subject's name."""
    return key in ("subfolder", "gguf_file") or (key in _MODEL_ARGUMENTS and model.startswith(str(value)))


def _options(given: str | dict[str, Any] | None) -> dict[str, Any]:
    if isinstance(given, str):
        return dict(re.findall(r"([^,=\s]+)=([^,]*)", given))
    return given or {}


def _stamp_time(stamp: str) -> float:
    return unix_time(stamp[:11] + stamp[11:].replace("-", ":"))
