"""The samples of an Inspect log, from either of its formats."""

import re
import sys
import zlib
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec
from msgspec import Struct

from ogive.formats.eval_logs.names import subject_area
from ogive.formats.eval_logs.samples import GraderFailure
from ogive.formats.text.cells import digest
from ogive.formats.text.json_documents import read_document
from ogive.formats.text.source import FileError

from .header import Header
from .transcripts import Transcript, models_called

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_GRADER_FAULTS = ("grader_failed", "scoring_failed", "grade_parse_failure")
_NO_GRADE = "Grade not found in model output"  # older versions say only this, and score it as incorrect
_IN_A_SCORER = re.compile(r"inspect_ai[/\\]scorer[/\\]|, in score$", re.MULTILINE)  # of a traceback
_SHORTENED = ("...", "(content truncated)")  # how a summary's texts end
_REMOVED = "Key removed from summary (> 1k)"  # in place of long metadata
_KEPT_OF_METADATA = 800  # characters that a summary surely keeps of a text, with its spaces collapsed
_LONGEST_LABEL = 80
_TRANSCRIPTS_READ = 20  # to find the graders: a scorer may ask one only where a plain match fails
_PLAIN = (str, int, float)

SampleId = int | str


class _Score(Struct):
    value: Any = None
    explanation: str | None = None
    reason: str | None = None
    metadata: dict[str, Any] | None = None


class _Error(Struct):
    message: str = ""
    traceback: str = ""


class _Usage(Struct):
    total_cost: float | None = None


class _Sample(Struct):
    id: SampleId
    epoch: int = 1
    input: str | list[dict[str, Any]] = ""
    target: Any = None
    choices: list[str] | None = None
    scores: dict[str, _Score] | None = None
    metadata: dict[str, Any] | None = None
    error: str | _Error | None = None
    uuid: str | None = None
    total_time: float | None = None
    model_usage: dict[str, _Usage] | None = None
    completed: bool | None = None  # only in a summary that has all we need


class _Reduced(Struct):
    sample_id: SampleId | None = None
    value: Any = None


class _Reduction(Struct):
    scorer: str
    reducer: str | None = None
    samples: list[_Reduced] = []


class Outcome(NamedTuple):
    """One epoch of one sample."""

    wording: str  # a hash of what was asked
    area: str | None
    labels: dict[str, str]  # its plain metadata, with long texts hashed
    scores: dict[str, object]
    error: str | GraderFailure | None
    output: str | None
    seconds: float | None
    cost: float | None


class Log(NamedTuple):
    header: Header
    outcomes: dict[tuple[int, SampleId], Outcome]  # by epoch and id; a sample run again replaces the first
    reduced: dict[tuple[str, str, SampleId | None], object]  # Inspect's own, by metric, reducer and id
    called: dict[str, set[str]]  # the models that each scorer called


def read_log(path: Path, file: IO[bytes]) -> Log:
    is_archive = file.read(2) == b"PK"
    file.seek(0)
    return _read_archive(path, file) if is_archive else _read_json(file)


def _read_json(file: IO[bytes]) -> Log:
    outcomes = {}
    transcripts: list[Transcript] = []

    def keep(fields: object) -> None:
        sample = msgspec.convert(fields, _Sample)
        if sample.scores and len(transcripts) < _TRANSCRIPTS_READ:
            transcripts.append(msgspec.convert(fields, Transcript))
        outcomes[sample.epoch, sample.id] = _outcome(sample)

    fields = read_document(file, dict, {"samples": keep})
    reductions = msgspec.convert(fields.get("reductions") or [], list[_Reduction])
    return Log(msgspec.convert(fields, Header), outcomes, _reduced(reductions), models_called(transcripts))


def _read_archive(path: Path, file: IO[bytes]) -> Log:
    if sys.version_info >= (3, 14):
        import zipfile

        from compression.zstd import ZstdError
    else:
        from backports.zstd import ZstdError, zipfile

    try:
        with zipfile.ZipFile(file) as archive:
            names = dict.fromkeys(archive.namelist())
            start = "header.json" if "header.json" in names else "_journal/start.json"
            if start not in names:
                raise ValueError("it has no header.json")
            header = read_document(archive.open(start), Header)
            outcomes = _summarised(archive, names) if "summaries.json" in names else {}
            known = {_member(*key) for key in outcomes}
            for name in names:
                if name.startswith("samples/") and name.endswith(".json") and name not in known:
                    sample = read_document(archive.open(name), _Sample)
                    outcomes[sample.epoch, sample.id] = _outcome(sample)
            scored = (_member(*key) for key in outcomes if outcomes[key].scores and _member(*key) in names)
            called = models_called(
                read_document(archive.open(name), Transcript) for name in islice(scored, _TRANSCRIPTS_READ)
            )
            reductions = []
            if "reductions.json" in names and header.reducers() != ["mean"]:
                reductions = read_document(archive.open("reductions.json"), list[_Reduction])
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, RuntimeError) as error:
        raise FileError(str(path), None, f"the archive is damaged or cut short ({error})") from None
    return Log(header, outcomes, _reduced(reductions), called)


def _member(epoch: int, sample_id: SampleId) -> str:
    return f"samples/{sample_id}_epoch_{epoch}.json"


def _summarised(archive: Any, names: dict[str, None]) -> dict[tuple[int, SampleId], Outcome]:
    """Summaries spare reading every transcript. Those that lack a part of what is needed are passed over."""
    outcomes = {}

    def keep(fields: object) -> None:
        summary = msgspec.convert(fields, _Sample)
        is_whole = _member(summary.epoch, summary.id) not in names or not _is_shortened(summary)
        if summary.completed is not None and is_whole:
            outcomes[summary.epoch, summary.id] = _outcome(summary)

    read_document(archive.open("summaries.json"), list, keep)
    first = next(iter(outcomes), None)
    if first and _member(*first) in names:  # some versions leave the choices out of every summary
        sample = read_document(archive.open(_member(*first)), _Sample)
        if _outcome(sample).wording != outcomes[first].wording:
            return {}
    return outcomes


def _is_shortened(summary: _Sample) -> bool:
    if summary.error:  # it lacks the traceback
        return True
    texts = [summary.input] if isinstance(summary.input, str) else [m.get("content") for m in summary.input]
    texts += summary.target if isinstance(summary.target, list) else [summary.target or ""]
    return any(not isinstance(text, str) or text.endswith(_SHORTENED) for text in texts)


def _outcome(sample: _Sample) -> Outcome:
    scores: dict[str, object] = {}
    for scorer, score in (sample.scores or {}).items():
        own = _by_metric(scorer, score.value)
        if cause := _grader_fault(score):
            own = dict.fromkeys(own, GraderFailure(cause))
        scores |= own
    metadata = (sample.metadata or {}).items()
    labels = {
        name: _label(value) for name, value in metadata if isinstance(value, _PLAIN) and value != _REMOVED
    }
    costs = [
        usage.total_cost for usage in (sample.model_usage or {}).values() if usage.total_cost is not None
    ]
    return Outcome(
        wording=_wording(sample),
        area=subject_area(sample.metadata),
        labels=labels,
        scores=scores,
        error=_failure(sample.error),
        output=sample.uuid,
        seconds=sample.total_time,
        cost=sum(costs) if costs else None,
    )


def _failure(error: str | _Error | None) -> str | GraderFailure | None:
    """A grader that is out of reach raises in its scorer, which Inspect logs like the model's own error."""
    if not isinstance(error, _Error):
        return error
    return GraderFailure(error.message) if _IN_A_SCORER.search(error.traceback) else error.message


def _label(value: object) -> str:
    text = " ".join(str(value).split())[:_KEPT_OF_METADATA]
    return sys.intern(text if len(text) <= _LONGEST_LABEL else digest(text))


def _wording(sample: _Sample) -> str:
    """Messages get new ids each run, and shuffled choices change the target."""
    asked = sample.input if isinstance(sample.input, str) else [_content(each) for each in sample.input]
    return digest(asked, sorted(sample.choices) if sample.choices else sample.target)


def _content(message: dict[str, Any]) -> object:
    content = message.get("content")
    if not isinstance(content, list):
        return content
    return [part.get(part.get("type")) if isinstance(part, dict) else part for part in content]


def _grader_fault(score: _Score) -> str | None:
    reason = score.reason or (score.metadata or {}).get("unscored_reason")
    if reason in _GRADER_FAULTS or (score.explanation or "").startswith(_NO_GRADE):
        return score.explanation or str(reason)
    return None


def _reduced(reductions: list[_Reduction]) -> dict[tuple[str, str, SampleId | None], object]:
    return {
        (metric, reduction.reducer, sample.sample_id): value
        for reduction in reductions
        if reduction.reducer and reduction.reducer != "mean"
        for sample in reduction.samples
        for metric, value in _by_metric(reduction.scorer, sample.value).items()
    }


def _by_metric(scorer: str, value: object) -> dict[str, object]:
    if isinstance(value, dict):
        return {sys.intern(f"{scorer}.{key}"): _number(each) for key, each in value.items()}
    return {sys.intern(scorer): _number(value)}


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
