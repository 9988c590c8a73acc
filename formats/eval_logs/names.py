"""Names for subjects, versions, tasks and items that stay the same from run to run."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

_STEP = r"(?:global[-_]?step|steps?|checkpoint|ckpt|iter)[-_=]?(\d{1,15})(?![a-z0-9])"
_STEP_IN_NAME = re.compile(rf"(?<![a-z]){_STEP}", re.IGNORECASE)
_CHECKPOINT_FOLDER = re.compile(rf"(.+)[/\\]({_STEP}[^/\\]*)([/\\].*)?", re.IGNORECASE)
_MOVING_REVISIONS = (None, "", "main", "master", "latest")
_AREAS = ("skill", "subject", "category", "topic", "domain", "pluginId")


class Model(NamedTuple):
    subject: str
    version: str
    step: float | None
    release: str | None = None  # the revision or checkpoint, if the log names one


def identify(model: str, revision: object, run: str) -> Model:
    """The version is the revision or checkpoint where there is one, and otherwise the run's own name.

    >>> identify("EleutherAI/pythia-70m", "step1000", "monday")
    Model(subject='EleutherAI/pythia-70m', version='step1000', step=1000.0, release='step1000')
    >>> identify("out/sft/checkpoint-500/", None, "monday")
    Model(subject='out/sft', version='checkpoint-500', step=500.0, release='checkpoint-500')
    >>> identify("gpt2", "main", "monday")
    Model(subject='gpt2', version='monday', step=None, release=None)
    """
    if folder := _CHECKPOINT_FOLDER.fullmatch(model):
        model, revision = folder[1], folder[2]
    if revision in _MOVING_REVISIONS:
        return Model(model, run, None)
    return Model(model, str(revision), step_in(str(revision)), str(revision))


class Twins:
    """Names questions by a hash of their wording. A data set may hold one twice, and each copy is an item.

    >>> twins = Twins()
    >>> twins.name("a", 7), twins.name("a", 8), twins.name("a", 7)
    ('a', 'a-2', 'a')
    """

    def __init__(self) -> None:
        self._firsts: dict[str, object] = {}
        self._copies: dict[str, dict[object, int]] = defaultdict(dict)

    def name(self, wording: str, sample_id: object) -> str:
        if self._firsts.setdefault(wording, sample_id) == sample_id:
            return wording
        copies = self._copies[wording]
        return f"{wording}-{copies.setdefault(sample_id, len(copies) + 2)}"


def is_named(metric: str, wanted: str) -> bool:
    """`wanted` is a whole name like `metric,filter` or `scorer,reducer`, or either half of it."""
    return wanted in (metric, f"{metric},none", *metric.split(",", 1))


def step_in(name: str) -> float | None:
    found = _STEP_IN_NAME.search(name)
    return float(found[1]) if found else None


def task_name(name: str, arguments: Mapping[str, Any]) -> str:
    """
    >>> task_name("mmlu", {"subject": "anatomy"}), task_name("gsm8k", {})
    ('mmlu:subject=anatomy', 'gsm8k')
    """
    listed = ",".join(f"{key}={value}" for key, value in sorted(arguments.items()) if value is not None)
    return f"{name}:{listed}" if listed else name


def subject_area(metadata: Mapping[str, Any] | None) -> str | None:
    areas = map(metadata.get, _AREAS) if metadata else ()
    return next((area for area in areas if area and isinstance(area, str)), None)
