"""Pairwise comparisons as columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, hstack

from ogive.models.compiled import Array

_ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Games:
    """Pairwise comparisons, with one row for each grade. A party is whoever plays: a subject or an opponent.

    Attributes:
        parties: How many there are. Parties, judges and links are numbered from 0.
        first: The party that was listed first.
        second: Its opponent.
        score: The first party's, from 0 to 1. A tie is 0.5.
        count: How many games the score is the mean of; by default one.
        spread: The variance of those games' scores.
        link: A number that is equal for the grades of one output, which then count as one game.
        judge: Who graded, or -1.
        doublings: log2 of the first answer's length over the second's.
        cluster: A number that is equal for games that share their luck, such as those on one prompt.

    >>> import numpy as np
    >>> from ogive.models.pairs import Games
    >>> games = Games(2, first=np.zeros(4, int), second=np.ones(4, int), score=np.array([1, 1, 0.5, 0]))
    >>> games.by_party(games.weight).tolist()
    [4.0, 4.0]
    >>> games.tallied().score.tolist()
    [0.625]
    """

    parties: int
    first: Array
    second: Array
    score: Array
    count: Array | None = None
    spread: Array | None = None
    link: Array | None = None
    judge: Array | None = None
    doublings: Array | None = None
    cluster: Array | None = None

    @cached_property
    def share(self) -> Array:
        """Linked grades share one game between them."""
        return np.ones(len(self.score)) if self.link is None else 1 / np.bincount(self.link)[self.link]

    @cached_property
    def weight(self) -> Array:
        """How many games each row counts for."""
        return self.share if self.count is None else self.share * self.count

    @cached_property
    def contrasts(self) -> csr_array:
        """(rows, parties): +1 for the first party and -1 for the second."""
        rows = len(self.score)
        columns = np.column_stack([self.first, self.second]).ravel()
        cells = np.tile([1.0, -1.0], rows), columns, np.arange(0, 2 * rows + 1, 2)
        return csr_array(cells, (rows, self.parties))

    def by_party(self, values: Array) -> Array:
        """Sums a column for each party, over its rows on either side.

        Args:
            values: A number for each row.

        Returns:
            A sum for each party.
        """
        return np.bincount(self.first, values, self.parties) + np.bincount(self.second, values, self.parties)

    def tallied(self) -> "Games":
        """Merges the games of each pair, where that loses nothing and saves work.

        Returns:
            Games with one row for each pair that met, or else these games as they are.
        """
        size = self.parties
        details = self.count, self.link, self.judge, self.doublings, self.cluster
        if any(column is not None for column in details) or size**2 > len(self.score):
            return self
        moments = np.zeros((3, size * size))
        stride = max(_ROWS_AT_ONCE, size * size)  # so that temporaries stay in the cache
        for start in range(0, len(self.score), stride):
            part = slice(start, start + stride)
            cell = self.first[part].astype(np.intp) * size + self.second[part]
            score = self.score[part]
            for total, values in zip(moments, (None, score, score * score), strict=True):
                total += np.bincount(cell, values, size * size)
        first, second = np.triu_indices(size, 1)
        played, won, squared = moments[:, first * size + second]
        returns, lost, squared_lost = moments[:, second * size + first]
        count = played + returns
        met = count > 0
        mean = (won + returns - lost)[met] / count[met]
        square = (squared + returns - 2 * lost + squared_lost)[met] / count[met]
        return Games(size, first[met], second[met], mean, count[met], np.maximum(square - mean**2, 0))


class GameDesign:
    """X, with a row for each game: its contrast of two parties, and then the sparse columns of any biases."""

    def __init__(self, games: Games, biases: Sequence[csr_array] = ()) -> None:
        self._games = games
        self._biases = hstack(biases, "csr") if biases else None
        self._pairs = games.first.astype(np.intp) * games.parties + games.second
        self.columns: int = games.parties + sum(each.shape[1] for each in biases)

    @property
    def sparse(self) -> csr_array:
        contrasts = self._games.contrasts
        return contrasts if self._biases is None else hstack([contrasts, self._biases], "csr")

    def logits(self, values: Array) -> Array:
        """X values"""
        games = self._games
        leads: Array = values.take(games.first) - values.take(games.second)
        return leads if self._biases is None else leads + self._biases @ values[games.parties :]

    def totals(self, amounts: Array) -> Array:
        """X' amounts"""
        games = self._games
        size = self._games.parties
        own = np.bincount(games.first, amounts, size) - np.bincount(games.second, amounts, size)
        return own if self._biases is None else np.append(own, amounts @ self._biases)

    def gram(self, weight: Array) -> Array:
        """X' diag(weight) X, dense. The parties' block is the Laplacian of their meetings."""
        size = self._games.parties
        met = np.bincount(self._pairs, -weight, size * size).reshape(size, size)
        met = met + met.T
        met.flat[:: size + 1] -= met.sum(axis=1)
        if self._biases is None:
            return met
        weighted = self._biases.multiply(weight[:, None]).tocsr()
        cross = (self._games.contrasts.T @ weighted).toarray()
        return np.block([[met, cross], [cross.T, (self._biases.T @ weighted).toarray()]])
