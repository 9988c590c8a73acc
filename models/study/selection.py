"""What a selector is given, and what it gives back."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ogive.models.compiled import Array

from .loss import AnswerMatrix
from .response import ResponseModel

_BLOCK_CELLS = 2**20
_CELLS_PER_CANDIDATE = 8  # beside its gradient


class SelectionState(NamedTuple):
    """Subjects in the middle of a test. Each has a candidate left."""

    model: ResponseModel
    theta: Array  # (subjects, dimensions)
    answers: AnswerMatrix
    candidates: Array  # (subjects or 1, most candidates), with the answered ones; rows end in -1 as padding

    def is_open(self) -> Array:
        """Subjects x candidates."""
        is_open = np.repeat(self.candidates >= 0, len(self.theta) // len(self.candidates), axis=0)
        for asked in self.answers.items.T:
            is_open &= self.candidates != asked[:, None]
        return is_open

    def blocks(self, rows: Array) -> Iterator[tuple[Array, "SelectionState"]]:
        """These subjects in groups whose candidates fit the cache. Those with about as many go together."""
        counts = np.broadcast_to((self.candidates >= 0).sum(axis=1), len(self.theta))
        waiting = rows[np.argsort(-counts[rows], kind="stable")]
        while len(waiting):
            width = counts[waiting[0]]
            size = _BLOCK_CELLS // (width * (self.model.dimensions + _CELLS_PER_CANDIDATE))
            rows, waiting = np.split(waiting, [max(size, 1)])
            candidates = self.candidates if len(self.candidates) == 1 else self.candidates[rows, :width]
            yield rows, SelectionState(self.model, self.theta[rows], self.answers.subset(rows), candidates)

    def choose(self, value: Callable[["SelectionState"], Array]) -> Array:
        """Each subject's open candidate of highest `value`, which is called on one block at a time."""
        items = np.empty(len(self.theta), np.intp)
        for rows, block in self.blocks(np.arange(len(items))):
            items[rows] = best_of(block.candidates, np.where(block.is_open(), value(block), -np.inf))
        return items


Selector = Callable[[SelectionState, Generator], Array]


def best_of(items: Array, values: Array) -> Array:
    """Each row's item of highest value. Ties go to the first, and padding never wins."""
    places = np.where(items >= 0, values, -np.inf).argmax(axis=1)
    return np.take_along_axis(items, places[:, None], axis=1)[:, 0]
