"""promptfoo: what `promptfoo eval -o` writes as JSON or JSON Lines, a result for each test and column."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from ogive.formats.text.cells import digest
from ogive.formats.text.json_documents import content_digest, open_log, read_document, read_lines, unix_time

from .names import Model, subject_area
from .promptfoo_grading import Grading, grader_of, scores_of
from .runs import Run
from .samples import GraderFailure, Samples
from .settings import settings_of

_PROVIDER_ERROR = 2  # of `failureReason`; a failed assertion is 1, and fills `error` too
_LABEL_LENGTH = 40
_ROW_NUMBER = re.compile(r"Row #\d+")  # the description that promptfoo gives to a test from a file


class _Prompt(Struct):
    label: str = ""


class _Reply(Struct):
    cached: bool | None = None
    error: Any = None
    output: Any = None


class _Provider(Struct):
    id: str = "provider"
    label: str | None = None


class _Test(Struct):
    description: str | None = None
    vars: dict[str, Any] | None = None
    assertions: list[dict[str, Any]] | None = field(name="assert", default=None)
    metadata: dict[str, Any] | None = None
    options: dict[str, Any] | None = None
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
    grading_result: Grading | None = None
    prompt: _Prompt = field(default_factory=_Prompt)
    prompt_id: str | None = None
    response: _Reply | None = None
    latency_ms: float | None = None
    cost: float | None = None


class _Summary(Struct):
    timestamp: str | None = None


class _Config(Struct):
    description: str | None = None
    tests: Any = None
    providers: Any = None


class _Output(Struct, rename="camel"):
    eval_id: str | None = None
    results: _Summary = field(default_factory=_Summary)
    config: _Config = field(default_factory=_Config)
    runtime_options: dict[str, Any] = {}


class _Outcome(NamedTuple):
    position: int
    item: str
    area: str | None
    scores: dict[str, Any]
    error: str | GraderFailure | None
    details: dict[str, Any]


class _Column(NamedTuple):
    """One provider with one prompt, as in promptfoo's table."""

    number: int
    provider: str
    label: str | None
    prompt: str


def read(paths: list[Path], metric: str | None) -> Iterator[Run]:
    for path in paths:
        yield from _read_output(path, metric)


def _read_output(path: Path, wanted: str | None) -> Iterator[Run]:
    """A run for each column. Tests that a filter left out leave no trace, and the rest are numbered anew."""
    columns: dict[_Column, list[_Outcome]] = defaultdict(list)
    first_results: dict[tuple[int, str, str | None], _Column] = {}
    selective = False  # whether some test is meant for only some columns

    def take(fields: object) -> None:
        nonlocal selective
        result = msgspec.convert(fields, _Result)
        selective |= bool(result.test_case.providers or result.test_case.prompts)
        place = result.prompt_idx, result.provider.id, result.provider.label or None
        column = _Column(*place, result.prompt.label or result.prompt_id or "")
        columns[first_results.setdefault(place, column)].append(_outcome(result, wanted))

    output, time = _Output(), path.stat().st_mtime
    if ".jsonl" in path.suffixes:
        read_lines(path, lambda line: take(json.loads(line)))
    else:
        with open_log(path) as file:
            output = read_document(file, _Output, {"results": {"results": take}})
            time = unix_time(output.results.timestamp) if output.results.timestamp else time
    version = output.eval_id or output.results.timestamp or content_digest(path)
    tests = 1 + max((each.position for outcomes in columns.values() for each in outcomes), default=-1)
    listed = len(output.config.tests) if isinstance(output.config.tests, list) else 0

    for column, settings in _settings(list(columns), output.config, version).items():
        samples = Samples(output.config.description or "tests")
        for outcome in sorted(columns[column], key=lambda outcome: outcome.position):
            skill = outcome.area or output.config.description
            samples.add(outcome.item, skill, outcome.scores, outcome.error, **outcome.details)
        yield samples.run(
            tool="promptfoo",
            path=path,
            key=version,
            # Each eval is a release, so a prompt that was edited is a new version of the same subject.
            model=Model(column.label or column.provider, version, None, release=version),
            settings=settings,
            time=time,
            metric=samples.choose([wanted, "pass"]),
            planned=None if selective else tests or None,
            limited=0 < tests < listed or "filterRange" in output.runtime_options,
        )


def _settings(columns: list[_Column], config: _Config, version: str) -> dict[_Column, dict[str, str]]:
    """What each column is. Results name their provider, and only the config has its options."""
    listed = config.providers if isinstance(config.providers, list) else [config.providers]
    providers = [options for entry in listed for options in _provider_options(entry)]
    alike: dict[tuple[str, str | None, str], list[_Column]] = defaultdict(list)
    for column in sorted(columns, key=lambda column: column.number):
        alike[column.provider, column.label, column.prompt].append(column)

    found = {}
    for (provider, label, prompt), twins in alike.items():
        entries = [
            each for each in providers if (each.get("id"), each.get("label") or None) == (provider, label)
        ]
        if len(entries) != len(twins):
            entries = [{}] * len(twins)
        own = [settings_of(each.get("config"), {"provider": provider, "prompt": prompt}) for each in entries]
        for column, settings in zip(twins, own, strict=True):
            # Where nothing tells twins apart, their place does, but it is matched with no other eval's.
            place = {"column": f"{column.number + 1} of {version}"} if own.count(settings) > 1 else {}
            found[column] = settings | place
    return found


def _provider_options(entry: object) -> list[dict[str, Any]]:
    """A config lists a provider as its id, as options with an `id`, or as options under their id."""
    if isinstance(entry, str):
        return [{"id": entry}]
    if not isinstance(entry, dict):
        return []
    if "id" in entry:
        return [entry]
    return [{"id": name} | options for name, options in entry.items() if isinstance(options, dict)]


def _outcome(result: _Result, wanted: str | None) -> _Outcome:
    if result.failure_reason is None:  # older versions
        failed = bool(result.error) and not result.grading_result
    else:
        failed = result.failure_reason == _PROVIDER_ERROR
    logged = (result.named_scores or {}) | {"pass": result.success, "score": result.score}
    test = result.test_case
    details: dict[str, Any] = {"judge": grader_of(test.assertions or [], test.options or {}, wanted)}
    if not (result.response and result.response.cached):  # a reply from the cache takes no time or money
        details["seconds"] = None if result.latency_ms is None else max(result.latency_ms, 0) / 1000
        details["cost"] = result.cost
    return _Outcome(
        position=-1 if result.test_idx is None else result.test_idx,
        item=_item(result),
        area=subject_area(test.metadata),
        scores={} if failed else scores_of(logged, result.grading_result),
        error=_failure(result) if failed else None,
        details=details,
    )


def _failure(result: _Result) -> str | GraderFailure:
    """An assertion that throws is logged like a provider's failure, but beside the provider's answer."""
    cause = result.error or "the provider failed"
    has_answer = result.response and result.response.output is not None and not result.response.error
    return GraderFailure(cause) if has_answer else cause


def _item(result: _Result) -> str:
    """Tests have no ids and move when one is added, so an item is what a test asks and what it checks."""
    test = result.test_case
    given = result.vars or test.vars or {}
    asked = {key: value for key, value in given.items() if not key.startswith("_") and key != "sessionId"}
    checks = [(check.get("type"), check.get("value")) for check in test.assertions or ()]
    description = None if _ROW_NUMBER.fullmatch(test.description or "") else test.description
    label = description or (str(asked[min(asked)]) if asked else "test")
    return f"{' '.join(label[:_LABEL_LENGTH].split())}/{digest(description, asked, checks)}"
