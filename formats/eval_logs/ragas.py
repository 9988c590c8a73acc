"""Ragas saves a plain table: a row for each sample, and a column for each metric."""

import csv
import json
from contextlib import suppress
from pathlib import Path

from ogive.formats.text.json_documents import open_log
from ogive.schema.column_names import RESPONSE_COLUMNS, find_columns

QUESTION = "user_input"
_SAMPLE_FIELDS = (
    *(QUESTION, "response", "multi_responses", "reference", "rubrics", "reference_topics"),
    *("retrieved_contexts", "reference_contexts", "retrieved_context_ids", "reference_context_ids"),
    *("reference_tool_calls", "persona_name", "query_style", "query_length", "synthesizer_name"),
)
_LONGEST_LINE = 1 << 24


def metrics_in(path: Path) -> list[str]:
    """The metrics of a Ragas result in CSV or JSON Lines. Any other file has none."""
    names = _column_names(path)
    fields = find_columns(names, RESPONSE_COLUMNS)
    if QUESTION not in names or "score" in fields:
        return []
    taken = {*_SAMPLE_FIELDS, *(names[at] for positions in fields.values() for at in positions)}
    return [name for name in names if name and name not in taken and not name.startswith("Unnamed: ")]


def is_lower_better(metric: str) -> bool:
    return metric.startswith("noise_sensitivity")


def _column_names(path: Path) -> list[str]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in (".csv", ".jsonl") or not path.is_file():
        return []
    with suppress(ValueError, csv.Error, TypeError), open_log(path) as file:  # the table's reader explains
        line = file.readline(_LONGEST_LINE).decode("utf-8-sig")
        return [
            str(name) for name in (json.loads(line) if suffix == ".jsonl" else next(csv.reader([line]), []))
        ]
    return []
