"""The settings that make two runs of one model different things, and the names that keep them apart."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ogive.formats.text.cells import digest, fitted
from ogive.formats.text.source import FileError

from .runs import Run, RunInfo

_LONGEST_VALUE = 40
# These change how fast a run goes and where, but not its answers. Seeds make repeats of one thing.
_PLUMBING = re.compile(
    r"(.*_)?(retries|timeout|connections|concurrent|concurrency|seed|device|devices|batch_size)"
    r"|batch|cache|cache_\w+|use_cache|device_map\w*|parallelize|\w+_parallel_size|gpu_memory_utilization"
    r"|max_(cpu_|gpu_)?memory\w*|offload_folder|swap_space|enforce_eager|trust_remote_code|verify_certificate"
    r"|port|revision|delay|tokenized_requests"
)
_SECRET = re.compile(r"(?i)(key|secret|password|credentials?|headers?|authorization|(^|_|auth|access)token)$")
_URL_SECRETS = re.compile(r"(?<=://)[^/@\s]*@|\?\S*=\S*")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # in the text of a Python object


def settings_of(*sources: Mapping[str, Any] | None) -> dict[str, str]:
    """Flattens a log's options into short texts. Later sources win.

    >>> settings_of({"api_key": "x", "timeout": 3, "body": {"effort": "low"}}, {"shots": 5, "top_p": None})
    {'body.effort': 'low', 'shots': '5'}
    """
    return {name: text for source in sources for name, text in _flattened(source or {}, "")}


def _flattened(options: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for name, value in options.items():
        if value in (None, "", [], {}) or _PLUMBING.fullmatch(name) or _SECRET.search(name):
            continue
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, _short_text(value)


def _short_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = without_addresses(value if isinstance(value, str) else json.dumps(value, sort_keys=True))
    if "://" in text:
        text = _URL_SECRETS.sub("", text)
    if len(text) <= _LONGEST_VALUE and text.isprintable():
        return text
    if not isinstance(value, str):  # a list may hold options of its own, secrets among them
        return digest(text)[:8]
    return f"{' '.join(text[: _LONGEST_VALUE - 9].split())}~{digest(text)[:8]}"


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def differing(settings: Sequence[Mapping[str, str]]) -> list[str]:
    """The names of the settings on which these runs do not all agree."""
    names = sorted({name for each in settings for name in each})
    return [name for name in names if len({each.get(name) for each in settings}) > 1]


def kept_apart(runs: list[Run], named: Mapping[str, Any]) -> list[Run]:
    """Names the runs so that no two different things share a subject, a version and a task.

    Where a model ran a task under several settings, each is a subject. If `named` gives all runs one subject,
    they are its versions instead.
    """
    runs = _labelled(runs, lambda run: (run.info.subject, run.info.release), _own_settings, "subject")
    identities = {run.key: {"subject": run.info.subject, **run.info.settings} for run in runs}
    runs = [replace(run, info=replace(run.info, **named)) for run in runs]
    apart = _labelled(
        runs, lambda run: (run.info.subject, run.info.version), lambda run: identities[run.key], "version"
    )
    for run, labelled in zip(runs, apart, strict=True):
        if "version" in named and labelled is not run:
            problem = f"ran {run.info.task!r} as another thing than a run beside it"
            raise FileError(run.info.path, None, f"{problem}, and one version for both would average them")
    return apart


class RunNames:
    """Each path is read alone, so two paths may give different things one name. This refuses the second."""

    def __init__(self) -> None:
        self._firsts: dict[tuple[object, ...], RunInfo] = {}

    def claim(self, run: RunInfo) -> None:
        first = self._firsts.setdefault((run.subject, run.version, run.step, run.task), run)
        if names := differing([{"model": each.model, **each.settings} for each in (first, run)]):
            problem = f"has the subject and version of {first.path}, and differs in {', '.join(names)}"
            raise FileError(run.path, None, f"{problem}; give one folder that holds both, to keep them apart")


def _own_settings(run: Run) -> Mapping[str, str]:
    return run.info.settings


def _labelled(
    runs: list[Run],
    group_of: Callable[[Run], Hashable],
    settings: Callable[[Run], Mapping[str, str]],
    field: str,
) -> list[Run]:
    """Adds to `field` the settings that differ among a group's runs of one task."""
    groups = defaultdict(list)
    for run in runs:
        groups[group_of(run), run.info.task].append(settings(run))
    differences = {group: differing(members) for group, members in groups.items()}

    def labelled(run: Run) -> Run:
        if not (names := differences[group_of(run), run.info.task]):
            return run
        label = ", ".join(f"{name}={settings(run).get(name, 'default')}" for name in names)
        changes: dict[str, Any] = {
            field: fitted(f"{getattr(run.info, field)} ({label})"),
            "notes": (*run.info.notes, f"runs that differ in {', '.join(names)} are kept apart as {field}s"),
        }
        return replace(run, info=replace(run.info, **changes))

    return list(map(labelled, runs))
