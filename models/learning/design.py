"""The population's mean ability at each response, as a sum of columns.

Every curve is a line plus a logarithm, so that it may flatten. Practice and position have the same two
shapes. Otherwise the shapes alone would seem to tell them apart in a log that cannot.

Items of unknown difficulty also get each column's mean over the item's responses, with a coefficient of its
own (Mundlak's device). Whatever lines up with an item's place in the curriculum is then put down to the item,
and effects come only from meeting one item at different stages.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from ogive.models.compiled import Array

from .log import PracticeLog, means_by

Effect = Literal["start", "practice", "skill", "repeat", "position", "drift", "difficulty"]
GAINS: tuple[Effect, ...] = ("practice", "skill", "repeat")

PRIOR_LOGITS = 2.0  # the prior deviation of a column's effect on a typical response
_BEND = 10.0  # responses until a general curve starts to flatten; a skill's does so at once


class Column(NamedTuple):
    effect: Effect
    values: Array
    rise: Array | None = None  # for each row (each tag, for a skill): what practice there would add
    kind: int | None = None  # the only kind of feedback that does add it


@dataclass(frozen=True, eq=False)
class LearningDesign:
    values: Array  # (rows, columns)
    effects: Array  # (columns,) of `Effect`
    prior_sd: Array
    columns: list[Column]  # those of ability, which come before those of difficulty
    mirrored: Array  # which column of ability each one of difficulty is the item's mean of

    @classmethod
    def of(cls, log: PracticeLog) -> "LearningDesign":
        columns = [Column("start", np.ones(len(log))), *_gains(log), *_positions_and_drift(log)]
        # Errors cause repeats, so an item's mean count of them would give its own scores away.
        mirrored = [at for at, each in enumerate(columns) if each.effect != "repeat" and log.is_learned.any()]
        values = np.empty((len(columns) + len(mirrored), len(log)), np.float32)
        for at, column in enumerate(columns):
            values[at] = column.values
        for at, source in enumerate(mirrored, len(columns)):
            values[at] = means_by(log.item, values[source])[log.item] * log.is_learned
        sizes = np.array([np.sqrt(np.mean(np.square(each.values))) or 1.0 for each in columns])
        if log.is_learned.all():
            values[0] = 0  # with no item to set the scale, the mean ability at the start is its zero
        values = np.ascontiguousarray(values.T)
        return cls(
            values,
            np.array([each.effect for each in columns] + ["difficulty"] * len(mirrored)),
            PRIOR_LOGITS / np.concatenate([sizes, sizes[mirrored]]),
            [each._replace(values=values[:, at]) for at, each in enumerate(columns)],
            np.array(mirrored, np.intp),
        )

    def part(self, *effects: Effect) -> Array:
        return np.isin(self.effects, effects)

    @cached_property
    def of_difficulty(self) -> Array:
        return self.part("difficulty")

    def times(self, coefficients: Array) -> Array:
        return np.asarray(self.values @ coefficients.astype(np.float32), np.float64)


def shapes(count: Array, bend: float = _BEND) -> tuple[Array, Array]:
    return count, np.log1p(count / bend)


def rises(count: Array, bend: float = _BEND) -> list[Array]:
    """What one more response adds to each shape."""
    return [after - now for now, after in zip(shapes(count, bend), shapes(count + 1, bend), strict=True)]


def skill_rises(log: PracticeLog) -> list[Array]:
    return rises(log.by_skill.before(log.teaches[log.tag_row] * 1.0), 1.0)


def _gains(log: PracticeLog) -> Iterator[Column]:
    general = rises(log.by_subject.before(log.teaches * 1.0))
    of_skill = skill_rises(log)
    for kind in range(log.kind.max() + 1):
        given = log.kind == kind
        for rise in general:
            yield Column("practice", log.by_subject.before(rise * given), rise, kind)
        for rise in of_skill if log.skills > 1 else ():
            yield Column("skill", log.over_skills(log.by_skill.before(rise * given[log.tag_row])), rise, kind)
    if (repeats := log.by_item.before(log.teaches * 1.0)).any():
        yield Column("repeat", np.log2(1 + repeats))


def _positions_and_drift(log: PracticeLog) -> Iterator[Column]:
    if log.position.any():
        for values, rise in zip(shapes(log.position), rises(log.position), strict=True):
            yield Column("position", values, rise)
    if log.gap.any():
        yield Column("drift", log.elapsed)
