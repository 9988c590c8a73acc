"""A log of practice as arrays, and the running counts that learning depends on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ogive.models.bank import Bank
from ogive.models.compiled import Array

PROBE = -1


@dataclass(frozen=True, eq=False)
class PracticeLog:
    """Responses, sorted by subject and then by time. Everything is numbered from 0, with no number unused.

    A tag says that a row's item belongs to a skill. Tags are sorted by row.
    """

    subject: Array
    item: Array
    score: Array  # the share of the item's range
    kind: Array  # of feedback, or PROBE
    opens: Array  # whether the row is the first of a session
    gap: Array  # the length of the break before it; 0 inside a session
    tag_row: Array
    tag_skill: Array
    bank: Bank  # an entry for each item, with NaN for what is not known

    def __len__(self) -> int:
        return len(self.subject)

    @cached_property
    def start(self) -> Array:
        """Each subject's first row, and then the number of rows."""
        return np.searchsorted(self.subject, np.arange(self.subject[-1] + 2))

    @cached_property
    def teaches(self) -> Array:
        return np.asarray(self.kind != PROBE)

    @cached_property
    def session(self) -> Array:
        return np.asarray(np.cumsum(self.opens) - 1)

    @cached_property
    def position(self) -> Array:
        """How many responses of its session came before each."""
        return np.asarray(np.arange(len(self)) - np.flatnonzero(self.opens)[self.session])

    @cached_property
    def elapsed(self) -> Array:
        """The length of all the subject's breaks so far."""
        return np.asarray(self.by_subject.before(self.gap) + self.gap)

    @cached_property
    def is_learned(self) -> Array:
        """Whether the difficulty of the row's item has to come from the log."""
        return np.asarray(np.isnan(self.bank.b)[self.item])

    @cached_property
    def skills(self) -> int:
        return int(self.tag_skill.max(initial=-1)) + 1

    @cached_property
    def tag_share(self) -> Array:
        """An item draws equally on its skills."""
        return np.asarray(1 / np.bincount(self.tag_row)[self.tag_row])

    @cached_property
    def by_subject(self) -> "KeyGroups":
        return KeyGroups(self.subject)

    @cached_property
    def by_skill(self) -> "KeyGroups":
        """The tags of each subject and skill."""
        return KeyGroups(self.subject[self.tag_row].astype(np.int64) * self.skills + self.tag_skill)

    @cached_property
    def by_item(self) -> "KeyGroups":
        """The rows of each subject and item."""
        return KeyGroups(self.subject.astype(np.int64) * len(self.bank) + self.item)

    @cached_property
    def has_repeats(self) -> bool:
        return len(self.by_item.first) < len(self)

    def over_skills(self, values: Array) -> Array:
        """Each row's mean of a value of its tags."""
        return np.bincount(self.tag_row, values * self.tag_share, len(self))


class KeyGroups:
    """Entries that share a key. Runs are numbered in the order of their keys.

    >>> KeyGroups(np.array([7, 3, 7, 7])).before(np.array([1.0, 5, 2, 4])).tolist()
    [0.0, 0.0, 1.0, 3.0]
    """

    def __init__(self, keys: Array) -> None:
        self._order = np.argsort(keys, kind="stable")
        is_first = np.diff(keys[self._order], prepend=-1) != 0
        self._starts = np.flatnonzero(is_first)
        self.first = self._order[self._starts]  # each run's first entry
        self.run = np.empty(len(keys), np.intp)
        self.run[self._order] = np.cumsum(is_first) - 1

    def before(self, values: Array) -> Array:
        """For each entry, the sum over the earlier entries of its run."""
        ordered = values[self._order]
        sums = np.empty(len(values))
        sums[self._order] = np.cumsum(ordered) - ordered
        return np.asarray(sums - sums[self.first][self.run])

    def total(self, values: Array) -> Array:
        return np.bincount(self.run, values, len(self.first))


def means_by(label: Array, values: Array, count: int = 0) -> Array:
    """The mean of the values with each label; 0 where there are none."""
    return np.asarray(np.bincount(label, values, count) / np.maximum(np.bincount(label, minlength=count), 1))
