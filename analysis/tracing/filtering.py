"""One pass of the service's own filter over a table, as `ogive replay` makes it."""

import numpy as np
import polars as pl

from ogive.engine.engine import Engine
from ogive.models.tracing.log import Trace, TracingLog, clip_probabilities
from ogive.schema.events import Response, check_responses, parse_responses

_BATCH = 8192
_UNUSED = ("scale", "id", "error", "candidates")  # settled before the table gets here


def filtered(table: pl.DataFrame, log: TracingLog) -> Trace:
    """`table` holds the log's rows with all their fields, since the filter also reads versions and judges."""
    engine = Engine(selects=False, lower_is_better=False)
    expected, theta, se = found = np.empty((3, len(table)))
    done = 0
    for part in table.iter_slices(_BATCH):
        waiting = _responses(part)
        while waiting:
            size = engine.batch_size(waiting)
            outcomes = engine.step("default", waiting[:size], np.full(size, np.nan)).results.outcomes
            found[:, done : done + size] = [outcomes[name] for name in ("expected", "theta", "se")]
            done = done + size
            waiting = waiting[size:]
    # The engine reports ability after a response, and a trace the ability before it.
    is_new = log.previous < 0
    return Trace(
        clip_probabilities(expected),
        np.where(is_new, 0.0, theta[log.previous]),
        np.where(is_new, 1.0, se[log.previous]),
    )


def _responses(table: pl.DataFrame) -> list[Response]:
    fields = table.select(
        name for name in Response.__struct_fields__ if name in table and name not in _UNUSED
    )
    responses, faults = parse_responses(fields.write_ndjson().encode().splitlines())
    if faults:
        responses = check_responses(fields.iter_rows(named=True))  # which names the fault
    if "feedback" in table:  # a table holds it as text
        for response in responses:
            if response.feedback in ("true", "false"):
                response.feedback = response.feedback == "true"
    return responses
