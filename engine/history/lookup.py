"""Kept responses as users read them."""

from collections.abc import Sequence

import msgspec
import polars as pl

from ogive.formats.tables.field_types import FIELD_TYPES
from ogive.schema.corrections import Where
from ogive.schema.events import iso_time
from ogive.schema.listings import KeptResponse, ResponsePage
from ogive.state.history.subject_history import SubjectHistory
from ogive.state.scale.log import StoredCorrection
from ogive.state.scale.scale import Scale

from .corrections import changes, check_bounds, corrected, matches
from .table import table_of


def page_of(
    name: str, scale: Scale, histories: Sequence[SubjectHistory], where: Where, offset: int, limit: int
) -> ResponsePage:
    """`histories` are those of `where.subject`, and of all who were merged into it."""
    table = corrected(table_of(histories), scale.log.in_force()).table
    items_of_skill = scale.items_with(where.skill) if where.skill else []
    found = table.filter(matches(table, where, items_of_skill) & ~pl.col("void")).sort("position")
    responses = []
    for row in found.slice(offset, limit).iter_rows(named=True):
        fields = {field: value for field, value in row.items() if field in FIELD_TYPES and value is not None}
        if len(fields.get("skill", ())) == 1:
            (fields["skill"],) = fields["skill"]
        if fields.get("feedback") == "false":
            fields["feedback"] = False
        fields |= {"scale": name, "received": iso_time(round(row["arrival"], 3))}
        responses.append(msgspec.convert(fields, KeptResponse))
    return ResponsePage(len(found), sum(history.summarised for history in histories[:1]), responses)


def count_changes(scale: Scale, histories: Sequence[SubjectHistory], correction: StoredCorrection) -> int:
    """How many responses a further correction would change. Raises `ValueError` if it cannot be applied."""
    table = corrected(table_of(histories), scale.log.in_force()).table
    check_bounds(table, correction)
    return int(changes(table, correction).sum())
