"""promptfoo: what `promptfoo eval -o` writes as JSON or JSON Lines, a result for each test and column."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from ogive.formats.text.cells import digest
from ogive.formats.text.json_documents import content_digest, open_log, read_document, read_lines, unix_time

from .names import Model, subject_area
from .runs import Run, Samples

_PROVIDER_ERROR = 2  # of `failureReason`; a failed assertion is 1, and fills `error` too
_LABEL_LENGTH = 40


class _Provider(Struct):
    id: str = "provider"
    label: str | None = None


class _Test(Struct):
    description: str | None = None
    vars: dict[str, Any] | None = None
    assertions: list[dict[str, Any]] | None = field(name="assert", default=None)
    metadata: dict[str, Any] | None = None
    providers: Any = None
    prompts: Any = None


class _Result(Struct, rename="camel"):
    success: bool
    provider: _Provider
    test_case: _Test = field(default_factory=_Test)
    vars: dict[str, Any] | None = None
    test_idx: int | None = None
    prompt_idx: int = 0
    score: float | None = None
    named_scores: dict[str, Any] | None = None
    error: str | None = None
    failure_reason: int | None = None
    grading_result: Any = None


class _Summary(Struct):
    timestamp: str | None = None


class _Config(Struct):
    description: str | None = None
    tests: Any = None


class _Output(Struct, rename="camel"):
    eval_id: str | None = None
    results: _Summary = field(default_factory=_Summary)
    config: _Config = field(default_factory=_Config)


class _Outcome(NamedTuple):
    position: int
    item: str
    area: str | None
    scores: dict[str, Any]
    error: str | None


def read(paths: list[Path], metric: str | None) -> Iterator[Run]:
    for path in paths:
        yield from _read_output(path, metric)


def _read_output(path: Path, wanted: str | None) -> Iterator[Run]:
    """A run for each column of promptfoo's table, which is a provider with a prompt."""
    columns: dict[str, dict[int, list[_Outcome]]] = defaultdict(lambda: defaultdict(list))
    selective = False  # whether some test is meant for only some columns

    def take(fields: object) -> None:
        nonlocal selective
        result = msgspec.convert(fields, _Result)
        selective |= bool(result.test_case.providers or result.test_case.prompts)
        columns[result.provider.label or result.provider.id][result.prompt_idx].append(_outcome(result))

    output, time = _Output(), path.stat().st_mtime
    if ".jsonl" in path.suffixes:
        read_lines(path, lambda line: take(json.loads(line)))
    else:
        with open_log(path) as file:
            output = read_document(file, _Output, {"results": {"results": take}})
            time = unix_time(output.results.timestamp) if output.results.timestamp else time
    version = output.eval_id or output.results.timestamp or content_digest(path)
    positions = (each.position for prompts in columns.values() for rows in prompts.values() for each in rows)
    listed = len(output.config.tests) if isinstance(output.config.tests, list) else 0
    planned = max(listed, max(positions, default=-1) + 1)

    for provider, prompts in columns.items():
        for number, index in enumerate(sorted(prompts), 1):
            samples = Samples()
            for outcome in sorted(prompts[index], key=lambda outcome: outcome.position):
                samples.add(
                    outcome.item, outcome.area or output.config.description, outcome.scores, outcome.error
                )
            # By position, so that a prompt that was edited is a new version of the same subject.
            subject = provider if len(prompts) == 1 else f"{provider} (prompt {number})"
            yield samples.run(
                tool="promptfoo",
                path=path,
                key=f"{version} {subject}",
                task=output.config.description or "tests",
                model=Model(subject, version, None),
                time=time,
                metric=samples.choose([wanted, "pass"]),
                planned=None if selective else planned or None,
            )


def _outcome(result: _Result) -> _Outcome:
    if result.failure_reason is None:  # older versions
        failed = bool(result.error) and not result.grading_result
    else:
        failed = result.failure_reason == _PROVIDER_ERROR
    scores = {} if failed else (result.named_scores or {}) | {"pass": result.success, "score": result.score}
    error = (result.error or "the provider failed") if failed else None
    position = -1 if result.test_idx is None else result.test_idx
    return _Outcome(position, _item(result), subject_area(result.test_case.metadata), scores, error)


def _item(result: _Result) -> str:
    """Tests have no ids and move when one is added, so an item is what a test asks and what it checks."""
    test = result.test_case
    given = result.vars or test.vars or {}
    asked = {key: value for key, value in given.items() if not key.startswith("_") and key != "sessionId"}
    checks = [(check.get("type"), check.get("value")) for check in test.assertions or ()]
    label = test.description or (str(asked[min(asked)]) if asked else "test")
    return f"{' '.join(label[:_LABEL_LENGTH].split())}/{digest(test.description, asked, checks)}"
