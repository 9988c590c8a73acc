"""Checked responses held by column, so that a large file needs no object for each row."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, overload

import msgspec
import numpy as np
from numpy.typing import NDArray

from .dict_column import Convert, DictColumn
from .events import Response

DEFAULTS = {field.name: field.default for field in msgspec.structs.fields(Response)}
_NUMBERS = (
    "score",
    "time",
    "min_score",
    "max_score",
    "step",
    "length",
    "opponent_length",
    "seconds",
    "revision",
)


class ResponseColumns(Sequence[Response]):
    """Numbers are floats, with NaN for none, and all else is coded. A field with no column has its default.

    >>> sheet = ResponseColumns.of([Response("ada", 1, "q1"), Response("bo", 0, "q2", step=7)])
    >>> sheet.values("step"), sheet[1:][0].subject
    ([None, 7.0], 'bo')
    """

    def __init__(self, columns: dict[str, Any]) -> None:
        self.columns = columns

    @classmethod
    def of(cls, responses: Sequence[Response]) -> "ResponseColumns":
        return cls({field: _column(field, values_of(responses, field)) for field in DEFAULTS})

    @classmethod
    def joined(cls, sheets: Sequence["ResponseColumns"]) -> "ResponseColumns":
        sheets = [sheet for sheet in sheets if len(sheet)] or [cls.of([])]
        fields = {field for sheet in sheets for field in sheet.columns}
        return cls({field: _joined([sheet.column(field) for sheet in sheets]) for field in fields})

    def __len__(self) -> int:
        return len(self.columns["subject"])

    @overload
    def __getitem__(self, rows: int) -> Response: ...
    @overload
    def __getitem__(self, rows: slice | NDArray[Any]) -> "ResponseColumns": ...
    def __getitem__(self, rows: int | slice | NDArray[Any]) -> "Response | ResponseColumns":
        if isinstance(rows, slice | np.ndarray):
            return ResponseColumns({field: column[rows] for field, column in self.columns.items()})
        cells = ((field, column.item(rows)) for field, column in self.columns.items())
        return Response(**{field: cell for field, cell in cells if cell == cell})

    @property
    def scores(self) -> NDArray[Any]:
        """NaN for an error."""
        return np.where(self.numbers("error", bool), np.nan, self.column("score"))

    def column(self, field: str) -> Any:
        """An array of floats, or `DictColumn`."""
        if field in self.columns:
            return self.columns[field]
        return _column(field, [DEFAULTS[field]])[np.zeros(len(self), np.intp)]

    def values(self, field: str) -> list[Any]:
        """As the responses would hold them."""
        if (column := self.columns.get(field)) is None:
            return [DEFAULTS[field]] * len(self)
        cells: list[Any] = column.tolist()
        return [cell if cell == cell else None for cell in cells] if field in _NUMBERS else cells

    def numbers(self, field: str, convert: Convert) -> NDArray[np.int64] | int:
        """For a coded field. One number stands for all rows where there is no column."""
        column: DictColumn | None = self.columns.get(field)
        return convert(DEFAULTS[field]) if column is None else column.numbers(convert)


def values_of(responses: Sequence[Response], field: str) -> list[Any]:
    return (
        responses.values(field)
        if type(responses) is ResponseColumns
        else list(map(attrgetter(field), responses))
    )


def has_any(responses: Sequence[Response], field: str) -> bool:
    """For a field that is empty by default."""
    if type(responses) is ResponseColumns:
        return field in responses.columns and any(responses.values(field))
    return any(map(attrgetter(field), responses))


def where_lower_is_better(responses: Sequence[Response], on_scale: bool) -> NDArray[np.bool_] | bool:
    """Which scores must be turned. A response's own direction wins over that of its scale."""
    if isinstance(responses, ResponseColumns) and "lower_is_better" not in responses.columns:
        return on_scale
    stated = values_of(responses, "lower_is_better")
    if stated.count(None) == len(stated):
        return on_scale
    return np.array([on_scale if own is None else own for own in stated])


def by_scale(responses: Sequence[Response]) -> list[tuple[str, Sequence[int], Sequence[Response]]]:
    """Each scale's name, and the rows and responses that belong to it."""
    names = values_of(responses, "scale")
    if names and names.count(names[0]) == len(names):
        return [(names[0], range(len(responses)), responses)]
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        rows.setdefault(name, []).append(row)
    if type(responses) is ResponseColumns:
        return [(name, own, responses[np.array(own)]) for name, own in rows.items()]
    return [(name, own, [responses[row] for row in own]) for name, own in rows.items()]


def _column(field: str, values: list[Any]) -> NDArray[Any] | DictColumn:
    return np.array(values, float) if field in _NUMBERS else DictColumn.of(values)


def _joined(columns: list[Any]) -> NDArray[Any] | DictColumn:
    return DictColumn.joined(columns) if isinstance(columns[0], DictColumn) else np.concatenate(columns)
