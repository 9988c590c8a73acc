"""A column whose cells repeat, so that what is done for a cell is done once for all its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Convert = Callable[[Any], int]

_UNKNOWN = -(2**63)


@dataclass(frozen=True, eq=False, slots=True)
class DictColumn:
    """Row i holds `cells[codes[i]]`.

    >>> column = DictColumn(np.array([0, 1, 0]), np.array(["ada", "bo"], object))
    >>> column.tolist(), column[1:].numbers(len)
    (['ada', 'bo', 'ada'], array([2, 3]))
    """

    codes: NDArray[np.intp]
    cells: NDArray[np.object_]
    _converted: dict[Convert, NDArray[np.int64]] = field(default_factory=dict)  # shared with its slices

    @classmethod
    def of(cls, cells: Sequence[Any]) -> "DictColumn":
        return cls(np.arange(len(cells)), np.fromiter(cells, object, len(cells)))

    @classmethod
    def joined(cls, parts: Sequence["DictColumn"]) -> "DictColumn":
        """The rest of a longer column leaves that column's other cells behind."""
        parts = [part if len(part) >= len(part.cells) else cls.of(part.tolist()) for part in parts]
        firsts = np.cumsum([0, *(len(part.cells) for part in parts)])
        codes = [part.codes + first for part, first in zip(parts, firsts, strict=False)]
        return cls(np.concatenate(codes), np.concatenate([part.cells for part in parts]))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "DictColumn":
        return DictColumn(self.codes[rows], self.cells, self._converted)

    def item(self, row: int) -> Any:
        return self.cells[self.codes[row]]

    def tolist(self) -> list[Any]:
        return self.cells[self.codes].tolist()  # type: ignore[no-any-return]

    def numbers(self, convert: Convert) -> NDArray[np.int64]:
        """`convert` of each row. Its answers are kept until another is used, so they must not change."""
        if (known := self._converted.get(convert)) is None:
            self._converted.clear()
            known = self._converted[convert] = np.full(len(self.cells), _UNKNOWN)
        if len(new := self.codes[known[self.codes] == _UNKNOWN]):
            known[new] = np.fromiter(map(convert, self.cells[new].tolist()), np.int64, len(new))
        return known[self.codes]
