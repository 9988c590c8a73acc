"""What the recurrent model is told of a response beforehand. All of it comes from earlier rows."""

import numpy as np
from scipy.special import logit

from ogive.models.compiled import Array, kernel

from .log import Trace, TracingLog, mean_by_row, previous_rows

# How much of a running sum each response keeps: from the last response alone to all of them.
_SUBJECT_MEMORY = (0.0, 0.8, 0.97, 1.0)
_SKILL_MEMORY = (0.0, 0.6, 0.9, 1.0)
_ITEM_MEMORY = (0.0, 1.0)
_IMAGINED = 3.0  # responses with no surprise, which steady the mean of a few


def features_of(log: TracingLog, base: Trace) -> Array:
    """(n, features): the base prediction, and how it has fared on earlier responses like this one."""
    sd = np.zeros(len(log)) if base.sd is None else base.sd
    own = [logit(base.expected), base.expected, base.ability, sd, np.log1p(log.rows.gap)]
    return np.stack(own + _of_subject(log, base) + _of_others(log, base), axis=1, dtype=np.float32)


def _of_subject(log: TracingLog, base: Trace) -> list[Array]:
    """The subject's record in all, on this item and on its skills."""
    everything = np.arange(len(log))
    (rows, skills) = log.skill_pairs()
    columns = _record(log, base, everything, log.subject, _SUBJECT_MEMORY)
    position = _faded(log.previous, np.ones(len(log)), 1.0)
    for own, keys, memory in (
        (everything, log.subject * log.item_count + log.item, _ITEM_MEMORY),
        (rows, log.subject[rows] * log.skill_count + skills, _SKILL_MEMORY),
    ):
        found = _record(log, base, own, keys, memory) + _recency(keys, position[own], log.clock[own])
        columns += [mean_by_row(own, column) for column in found]
    return columns


def _of_others(log: TracingLog, base: Trace) -> list[Array]:
    """How often this item follows the subject's last one, and everybody's mean surprise on it after that item
    and after the same outcome. They tell of items that build on each other, such as the steps of a problem.

    Plain counts are left out: they grow along a log, so the network would read its place there from them.
    """
    everything = np.arange(len(log))
    is_first = log.previous < 0
    last_item = np.where(is_first, log.item_count, log.item[log.previous])
    last_outcome = np.where(is_first, 2, log.score[log.previous] > 0.5)
    (asked,) = _record(log, base, everything, log.item, ())
    (followed, _, after_item), (_, _, after_outcome) = (
        _record(log, base, everything, keys, (1.0,))
        for keys in (log.item * (log.item_count + 1) + last_item, log.item * 3 + last_outcome)
    )
    return [np.exp(followed - asked), after_item, after_outcome]


def _record(log: TracingLog, base: Trace, rows: Array, keys: Array, memory: tuple[float, ...]) -> list[Array]:
    """Among the earlier rows with the same key: their number, and the fading means of score and surprise."""
    previous = previous_rows(keys)
    score = log.score[rows]
    ones = np.ones(len(rows))
    columns = [np.log1p(_faded(previous, ones, 1.0))]
    for kept in memory:
        weight = _faded(previous, ones, kept) + _IMAGINED
        columns += [_faded(previous, score - centre, kept) / weight for centre in (0.5, base.expected[rows])]
    return columns


def _faded(previous: Array, values: Array, kept: float) -> Array:
    _fade(previous, values, kept, sums := np.empty(len(values)))
    return sums


def _recency(keys: Array, position: Array, clock: Array) -> list[Array]:
    previous = previous_rows(keys)
    return [np.log1p(np.where(previous < 0, 0, axis - axis[previous])) for axis in (position, clock)]


@kernel
def _fade(previous: Array, values: Array, kept: float, sums: Array) -> None:
    """sums[t] = values[s] + kept × sums[s], where s = previous[t]."""
    for row in range(len(sums)):
        before = previous[row]
        sums[row] = 0.0 if before < 0 else values[before] + kept * sums[before]
