"""Which tool wrote a file, and all the runs that a file or a folder holds."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ogive.formats.text.json_documents import open_log
from ogive.formats.text.source import FileError, StrPath, explaining

from . import helm, inspect_ai, lm_eval, promptfoo
from .names import is_named
from .runs import Run, RunInfo
from .settings import kept_apart

Reader = Callable[[list[Path], str | None], Iterator[Run]]

_HEAD_BYTES = 256 * 1024
_SUFFIXES = (".json", ".jsonl", ".eval")
_KEY = re.compile(rb'"([\w-]{1,20})"\s*:')
_LM_EVAL_SAMPLES = re.compile(r"samples_.+_\d{4}-\d\d-\d\dT")


def is_eval_log(path: StrPath) -> bool:
    """Whether `read_runs` is the reader for it: true of every folder, and of no plain table."""
    return Path(path).is_dir() or _reader_of(Path(path)) is not None


def describe(path: StrPath, overrides: Mapping[str, Any] | None = None) -> list[RunInfo]:
    """Tells what `read_table` would read from a log or a folder of logs, without importing Polars.

    Args:
        path: A log of lm-evaluation-harness, Inspect, HELM or promptfoo, or a folder with such logs.
        overrides: `metric` chooses a metric. `subject`, `version` and `step` replace the logs' own.

    Returns:
        One entry for each subject's run of each task, oldest first. It is empty for a plain table.

    Raises:
        ValueError: A log is damaged, has no samples, or lacks the metric.

    >>> _ = Path("samples_sums_2026-03-01T09-00-00.jsonl").write_text('{"doc_id": 0, "acc": 1}')
    >>> [(run.task, run.metric, run.mean) for run in describe("samples_sums_2026-03-01T09-00-00.jsonl")]
    [('sums', 'acc', 1.0)]
    """
    return [run.info for run in read_runs(path, overrides)] if is_eval_log(path) else []


def read_runs(path: StrPath, overrides: Mapping[str, Any] | None = None) -> list[Run]:
    """The runs in a log, or in a folder and those below it, oldest first.

    `subject`, `version` and `step` in `overrides` replace the logs' own. `metric` chooses among the
    metrics of each run that has it.
    """
    overrides = overrides or {}
    wanted = overrides.get("metric")
    files: dict[Reader, list[Path]] = defaultdict(list)
    with explaining(str(path)):
        for file in _files(Path(path)):
            if reader := _reader_of(file):
                files[reader].append(file)
        runs = [run for reader, found in files.items() for run in reader(found, wanted)]
    if not files:
        raise FileError(str(path), None, "holds no log of lm-evaluation-harness, Inspect, HELM or promptfoo")
    if problem := _unusable([run.info for run in runs], wanted):
        raise FileError(str(path), None, problem)
    named = {field: overrides[field] for field in ("subject", "version", "step") if field in overrides}
    runs.sort(key=lambda run: run.info.time)
    return kept_apart(runs, named)


def _unusable(runs: list[RunInfo], wanted: str | None) -> str | None:
    if not any(run.responses for run in runs):
        notes = [note for run in runs for note in run.notes]
        return f"has no samples: {notes[0] if notes else 'the run ended early, or did not log them'}"
    metrics = "; ".join(dict.fromkeys(metric for run in runs for metric in run.metrics))
    used = [run.metric for run in runs if run.metric]
    if metrics and wanted and not any(is_named(metric, wanted) for metric in used):
        return f"has no metric {wanted!r}; choose one of: {metrics}"
    if metrics and not used:
        return f"has no usual metric; choose one with --metric: {metrics}"
    return None


def _files(path: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise FileError(error.filename, None, f"cannot be read: {error.strerror}")

    if not path.is_dir():
        yield path
        return
    for folder, below, names in os.walk(path, onerror=refuse):
        merged = {name.removesuffix(".eval") + ".shards" for name in names}  # Inspect keeps the parts too
        below[:] = sorted(name for name in below if not name.startswith(".") and name not in merged)
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def _reader_of(path: Path) -> Reader | None:
    """Tells by the keys that a file starts with. A pipe is never opened, since that would use it up."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in _SUFFIXES or not path.is_file():
        return None
    if suffix == ".eval":
        return inspect_ai.read
    with open_log(path) as file:
        head = file.read(_HEAD_BYTES)
    first_line, _, rest = head.partition(b"\n")
    if suffix == ".jsonl":
        keys = set(_KEY.findall(first_line))
        if _LM_EVAL_SAMPLES.match(path.name) or {b"doc_id", b"filtered_resps"} <= keys:
            return lm_eval.read
        return promptfoo.read if {b"promptIdx", b"testCase"} <= keys else None
    if first_line.rstrip().endswith(b"}") and rest.startswith(b"{"):  # JSON Lines under another suffix
        return None
    keys = set(_KEY.findall(head))
    if path.name in helm.FILES and (
        keys & {b"instance_id", b"adapter_spec"} or path.with_name(helm.FILES[0]).exists()
    ):
        return helm.read
    if re.match(rb'\W*("(version|status|invalidated)"[^,]*,\s*)*"eval"\s*:\s*\{', head):
        return inspect_ai.read
    if b"results" in keys and keys & {b"evalId", b"promptIdx", b"testPassCount"}:
        return promptfoo.read
    return lm_eval.read if b"results" in keys and keys & {b"alias", b"n-samples", b"n-shot"} else None
