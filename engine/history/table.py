"""Histories as one table, with a row for each response as it now stands.

Besides the fields that any of the responses has, a row holds:

    sender           the subject under which it was sent
    position         of its first entry, and `arrival` in Unix seconds
    last_position    of the entry that it now has its content from
    answer_position  of the last entry that gave it another time or a revision, and `answer_arrival`
    score_position   the same, or of a later entry that gave it another score, and `score_arrival`
    void             true if it no longer counts
"""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl

from ogive.formats.tables.field_types import FIELD_TYPES
from ogive.state.history.blocks import read_columns
from ogive.state.history.subject_history import SubjectHistory
from ogive.state.subjects import names_of

from .recording import MICROSECONDS

_ENTRIES_AT_ONCE = 16_384
_ENTRY_TYPES = FIELD_TYPES | {"lag": pl.Int64(), "replaces": pl.Int64()}
_decode_mixed = msgspec.json.Decoder(list[str | bool | tuple[str, ...] | None]).decode


def table_of(histories: Sequence[SubjectHistory], until: Sequence[int] | None = None) -> pl.DataFrame:
    """The rows of each history are in order of position. `until` has the last position to read of each."""
    parts = [
        _entries_of(histories[part], None if until is None else until[part]) for part in _parts(histories)
    ]
    entries = pl.concat(parts, how="diagonal", rechunk=True)
    lag = pl.col("lag") if "lag" in entries else pl.lit(0)
    arrival = (pl.col("position") - lag) / MICROSECONDS
    entries = entries.with_columns(
        subject="sender",
        arrival=arrival,
        last_position="position",
        void=column(entries, "void").fill_null(False),
    )
    entries = entries.with_columns(
        **{f"{kind}_{name}": name for kind in ("answer", "score") for name in ("position", "arrival")}
    )
    return _replaced(entries.drop("lag", strict=False))


def _parts(histories: Sequence[SubjectHistory]) -> Iterator[slice]:
    """Decoding holds the interpreter's lock, so a large scale at once would hold up decisions."""
    start = 0
    entries = 0
    for place, history in enumerate(histories):
        if entries >= _ENTRIES_AT_ONCE:
            yield slice(start, place)
            start = place
            entries = 0
        entries += history.size
    yield slice(start, None)


def _entries_of(histories: Sequence[SubjectHistory], until: Sequence[int] | None) -> pl.DataFrame:
    columns = read_columns([each.blocks for each in histories], [each.tail for each in histories])
    names = pl.Series([names_of(history.subject_field)[1] for history in histories], dtype=pl.String)
    entries = pl.DataFrame(
        [
            names.gather(columns.owners).alias("sender"),
            pl.Series("position", columns.positions, pl.Int64),
            *(_series(name, array) for name, array in columns.arrays.items()),
        ]
    )
    if until is None:
        return entries
    return entries.filter(columns.positions <= np.array(until, np.int64)[columns.owners])


def column(table: pl.DataFrame, field: str) -> pl.Expr:
    """A field of the responses, also if none of them has it."""
    return pl.col(field) if field in table else pl.lit(None, FIELD_TYPES[field]).alias(field)


def _series(name: str, array: bytes) -> pl.Series:
    if name == "skill" and array.count(b"[") == 1:  # each has one skill, or none
        skills = _decoded(name, array, pl.String())
        return pl.select(pl.when(skills.is_not_null()).then(pl.concat_list(skills))).to_series().alias(name)
    if name == "skill":
        return _of_few_values(name, array, lambda value: [value] if isinstance(value, str) else list(value))
    if name == "feedback":
        return _of_few_values(name, array, lambda value: value if isinstance(value, str) else "false")
    return _decoded(name, array, _ENTRY_TYPES[name])


def _decoded(name: str, array: bytes, dtype: pl.DataType) -> pl.Series:
    parsed = pl.Series(name, [array.decode()]).str.json_decode(pl.List(dtype))
    return parsed.item().alias(name)  # type: ignore[no-any-return]


def _of_few_values(name: str, array: bytes, convert: Any) -> pl.Series:
    """For a field whose JSON has two types."""
    numbers: dict[Any, int] = {}
    codes = [numbers.setdefault(value, len(numbers)) for value in _decode_mixed(array)]
    distinct = [None if value is None else convert(value) for value in numbers]
    return pl.Series(name, distinct, _ENTRY_TYPES[name]).gather(np.array(codes, np.uint32))


def _replaced(entries: pl.DataFrame) -> pl.DataFrame:
    """Gives each response the content of its last entry. A void keeps the content that it withdraws."""
    if "replaces" not in entries:
        return entries
    response = ["sender", "position"]
    firsts = entries.filter(pl.col("replaces").is_null())
    later = entries.filter(pl.col("replaces").is_not_null()).with_columns(position="replaces")
    # The join leaves out an entry whose first has been folded into a summary.
    later = later.drop("arrival").join(firsts.select(*response, "arrival"), response).sort("last_position")
    versions = pl.concat([firsts.join(later, response, how="semi"), later.select(firsts.columns)])
    contents = _with_changes(versions.filter(~pl.col("void")), response).unique(response, keep="last")
    lasts = later.unique(response, keep="last").select(*response, "void", "last_position")
    rows = pl.concat([firsts.join(contents, response, how="anti"), contents.select(firsts.columns)])
    return rows.update(lasts, response).drop("replaces").sort("position")


def _with_changes(versions: pl.DataFrame, response: list[str]) -> pl.DataFrame:
    """A platform that adds a column to its export replaces every response, and changes no answer."""

    def differs(field: str) -> pl.Expr:
        return pl.col(field).ne_missing(pl.col(field).shift()) if field in versions else pl.lit(False)

    is_first = pl.int_range(pl.len()) == 0
    is_new_answer = is_first | differs("time") | differs("revision")
    changes = {"answer": is_new_answer, "score": is_new_answer | differs("score") | differs("choice")}
    return versions.with_columns(
        pl.when(is_changed).then(f"{kind}_{name}").forward_fill().over(response)
        for kind, is_changed in changes.items()
        for name in ("position", "arrival")
    )
