"""The JSON messages of a platform's topic as responses, by the same rules as the rows of a file."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from ogive.formats.platforms.outcomes import Reason
from ogive.schema.events import InvalidResponseError, parse_responses
from ogive.schema.mapping import Mapping

from .batches import ROW, json_batch
from .chunks import to_chunk
from .layout import Layout
from .records import open_records
from .responses import ResponseReader
from .times import TimeReader

log = logging.getLogger("Ogive")


class Converted(NamedTuple):
    responses: list[tuple[str, bytes]]  # each one's subject and JSON
    faults: list[tuple[int, InvalidResponseError]]  # with the position of the message
    skipped: Counter[Reason]
    voided: frozenset[str] = frozenset()  # the ids of xAPI statements


def convert_messages(
    values: Sequence[bytes], ids: Sequence[str], times: Sequence[float], mapping: Mapping
) -> Converted:
    """A response with no id or time takes its message's.

    >>> mapping = Mapping.parse({"subject": "by.name"})
    >>> convert_messages([b'{"by": {"name": "ada"}, "correct": true}'], ["m7"], [60.0], mapping).responses
    [('ada', b'{"subject":"ada","score":1.0,"id":"m7:0","time":60.0}')]
    """
    try:
        return _convert(values, ids, times, mapping)
    except MemoryError:
        raise
    except (Exception, pl.exceptions.PanicException):  # the same message would stall the topic for ever
        if len(values) <= 1:
            log.exception("message %s is rejected", ids[0])
            return Converted(
                [], [(0, InvalidResponseError("internal", None, "could not be read"))], Counter()
            )
    middle = len(values) // 2
    first, second = (
        convert_messages(values[half], ids[half], times[half], mapping)
        for half in (slice(middle), slice(middle, None))
    )
    faults = first.faults + [(middle + at, fault) for at, fault in second.faults]
    return Converted(
        first.responses + second.responses,
        faults,
        first.skipped + second.skipped,
        first.voided | second.voided,
    )


def _convert(
    values: Sequence[bytes], ids: Sequence[str], times: Sequence[float], mapping: Mapping
) -> Converted:
    layout, records = Layout(mapping), open_records(values, 0, mapping)
    # Which messages share a fetch is chance, so each statement is judged alone.
    for row in [row for row, report in records.reports.items() if report.is_echo]:
        del records.originals[row], records.translated[row]
        records.skipped["repeat"] += 1
    batch = layout.apply(json_batch(records, layout.usual_columns, mapping, 1.0))
    typed, bad = ResponseReader("", {"mapping": mapping}, TimeReader("", None)).convert(batch)

    starts, rows = np.asarray(records.starts), typed[ROW].to_numpy()
    messages = starts.searchsorted(rows, side="right") - 1
    derived = {
        "id": pl.Series(ids, dtype=pl.String)[messages]
        + ":"
        + pl.Series(rows - starts[messages]).cast(pl.String),
        "time": pl.Series(times, dtype=pl.Float64)[messages],
    }
    typed = typed.with_columns(
        (typed[name].fill_null(values) if name in typed else values).alias(name)
        for name, values in derived.items()
    )

    chunk = to_chunk(batch, typed, bad)
    responses, faults = parse_responses(chunk.lines)
    lines = [line for at, line in enumerate(chunk.lines) if at not in faults] if faults else chunk.lines
    return Converted(
        [(response.subject, line) for response, line in zip(responses, lines, strict=True)],
        [
            (
                int(starts.searchsorted(chunk.rows[at], side="right")) - 1,
                chunk.faults.get(chunk.rows[at], fault),
            )
            for at, fault in faults.items()
        ],
        batch.skipped,
        frozenset(batch.voided),
    )
