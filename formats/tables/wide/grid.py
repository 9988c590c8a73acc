"""A whole table of text cells, whose columns are known by their positions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ogive.formats.tables.batches import BY_POSITION, ROW, Batch, map_distinct
from ogive.formats.text.delimited import Header
from ogive.formats.text.source import Source


def every_column(header: Header) -> dict[str, int]:
    return {f"{BY_POSITION}{at}": at for at in range(len(header.names))}


@dataclass(frozen=True)
class Grid:
    header: Header
    cells: pl.DataFrame

    @classmethod
    def of(cls, source: Source, batches: Sequence[Batch]) -> "Grid":
        for batch in batches:
            for line, (_, problem) in batch.unreadable.items():
                raise source.error(line, str(problem))
        return cls(batches[0].header, pl.concat(batch.cells for batch in batches))

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, position: int) -> pl.Series:
        """A column, under its heading, less the marks by which Polars would take that for a pattern."""
        return self.cells[f"{BY_POSITION}{position}"].alias(self.header.names[position].lstrip("^*"))

    @property
    def lines(self) -> pl.Series:
        return self.cells[ROW]

    def without(self, rows: NDArray[np.bool_]) -> "Grid":
        return replace(self, cells=self.cells.filter(pl.Series(~rows))) if rows.any() else self

    def stacked(self, positions: Iterable[int | None]) -> pl.Series:
        """These columns end to end, so that one call handles thousands. None stands for an empty one."""
        empty = pl.repeat(None, len(self), dtype=pl.String, eager=True)
        columns = [empty if at is None else self.cells[f"{BY_POSITION}{at}"] for at in positions]
        return pl.concat(columns, rechunk=True) if columns else pl.Series(dtype=pl.String)

    def numbers(self, stacked: pl.Series, convert: Callable[[str], float | None]) -> NDArray[np.float64]:
        """Stacked cells as a matrix with the table's rows. NaN stands for None and for an empty cell."""
        width = len(stacked) // max(len(self), 1)
        return map_distinct(stacked, convert, pl.Float64).to_numpy().reshape(width, len(self)).T
