"""Who graded a promptfoo result, and whether the grader itself failed."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from .samples import GraderFailure
from .settings import settings_of

_BY_A_MODEL = re.compile(
    r"rubric|model-graded|g-eval|factuality|relevance|context-|similar|classifier|moderation|select-best"
    r"|goal-success|redteam"
)
# Only some graders mark their failures with `graderError`. The others give such a reason.
_FAILURE = re.compile(
    r"(?i)(\w+ )?API (call |response )?error|No output|No embedding|Embedding not found"
    r"|Unknown error fetching|Could not (extract JSON|perform remote grading)|Error parsing output"
    r"|[\w-]+ produced malformed response"
)


class Grading(Struct, rename="camel"):
    """The outcome of one assertion, or of all in `component_results`."""

    reason: Any = None
    assertion: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    component_results: "list[Grading | None] | None" = None


def scores_of(logged: dict[str, Any], grading: Grading | None) -> dict[str, Any]:
    """promptfoo scores a grader's failure as 0. It spoils the totals, and the named score that it feeds."""
    scores = dict(logged)
    for failed in _failures(grading):
        spoiled = ["pass", "score", (failed.assertion or {}).get("metric")]
        scores |= {name: GraderFailure(str(failed.reason)) for name in spoiled if isinstance(name, str)}
    return scores


def _failures(grading: Grading | None) -> Iterator[Grading]:
    if grading is None:
        return
    is_marked = (grading.metadata or {}).get("graderError")
    if is_marked or (_is_by_a_model(grading.assertion or {}) and _FAILURE.match(str(grading.reason))):
        yield grading
    for part in grading.component_results or ():
        yield from _failures(part)


def grader_of(assertions: list[dict[str, Any]], options: dict[str, Any], metric: str | None) -> str | None:
    """The graders that a test names for `metric`. promptfoo's default grader is not named in its output."""
    checks = list(_flattened(assertions))
    feeding = [check for check in checks if metric and check.get("metric") == metric] or checks
    providers = [
        check.get("provider") or options.get("provider") for check in feeding if _is_by_a_model(check)
    ]
    return " + ".join(sorted({name for provider in providers for name in _names(provider)})) or None


def _flattened(assertions: object) -> Iterator[dict[str, Any]]:
    for check in assertions if isinstance(assertions, list) else ():
        if isinstance(check, dict):
            yield check
            yield from _flattened(check.get("assert"))


def _is_by_a_model(check: dict[str, Any]) -> bool:
    return bool(_BY_A_MODEL.search(str(check.get("type"))))


def _names(provider: object) -> Iterator[str]:
    """A provider is an id, options with an id, or one of those for each kind of grading."""
    if isinstance(provider, str):
        yield provider
    elif isinstance(provider, dict):
        if name := provider.get("id") or provider.get("modelName") or provider.get("label"):
            config = provider.get("config")
            settings = sorted(settings_of(config if isinstance(config, dict) else None).items())
            yield " ".join([str(name), *(f"{key}={value}" for key, value in settings)])
        else:
            for kind in ("text", "embedding", "classification", "moderation"):
                yield from _names(provider.get(kind))
