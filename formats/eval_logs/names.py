"""Names for subjects, versions, tasks and items that stay the same from run to run."""

import re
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


def identify(model: str, revision: object, run: str) -> Model:
    """The version is the revision or checkpoint where there is one, and otherwise the run's own name.

    >>> identify("EleutherAI/pythia-70m", "step1000", "monday")
    Model(subject='EleutherAI/pythia-70m', version='step1000', step=1000.0)
    >>> identify("out/sft/checkpoint-500/", None, "monday")
    Model(subject='out/sft', version='checkpoint-500', step=500.0)
    >>> identify("gpt2", "main", "monday")
    Model(subject='gpt2', version='monday', step=None)
    """
    if folder := _CHECKPOINT_FOLDER.fullmatch(model):
        model, revision = folder[1], folder[2]
    if revision in _MOVING_REVISIONS:
        return Model(model, run, None)
    return Model(model, str(revision), step_in(str(revision)))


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
