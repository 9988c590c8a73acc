"""A scale's responses and abilities as the tables of an export."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from ogive.formats.tables.field_types import FIELD_TYPES
from ogive.schema.events import InvalidResponseError, unix_seconds
from ogive.schema.outputs import SubjectSummary
from ogive.state.format import key_of
from ogive.state.history.subject_history import SubjectHistory
from ogive.state.scale.log import ScaleLog
from ogive.state.subjects import names_of

from .corrections import corrected
from .recording import MICROSECONDS
from .table import column, table_of

_CORRECTABLE = ("void", "score", "subject", "opponent", "item", "skill")
_ABILITIES = pl.Schema(
    {
        "scale": pl.String,
        "subject": pl.String,
        "skill": pl.String,
        "version": pl.String,
        "theta": pl.Float64,
        "se": pl.Float64,
        "responses": pl.Int64,
    }
)


class Cursor(NamedTuple):
    """How far an export reached: the last correction or undo, and the last entry of each partition."""

    scale: str
    corrections: int
    entries: list[int]

    def __str__(self) -> str:
        return "c" + "-".join(f"{part:x}" for part in (_mark_of(self.scale), self.corrections, *self.entries))

    @classmethod
    def parse(cls, text: str, scale: str, partitions: int) -> "Cursor":
        """From what `str` gave, or from a time."""
        if not re.fullmatch(r"c[0-9a-f]{1,15}(-[0-9a-f]{1,15}){2,}", text):
            try:
                position = round(unix_seconds(text) * MICROSECONDS) - 1
            except InvalidResponseError:
                raise ValueError("`since` is neither the cursor of an earlier export nor a time") from None
            return cls(scale, position, [position] * partitions)
        mark, corrections, *entries = (int(part, 16) for part in text[1:].split("-"))
        if mark != _mark_of(scale):
            raise ValueError(f"`since` is the cursor of another scale than {scale!r}")
        # After a move to other partitions, some rows come again rather than any be missed.
        return cls(scale, corrections, entries if len(entries) == partitions else [min(entries)] * partitions)


def _mark_of(scale: str) -> int:
    return key_of(scale) & 0xFFFFFFFF


def last_change(log: ScaleLog) -> int:
    signatures = [*(each.made for each in log.corrections.values()), *log.undone.values()]
    return max((signature.position for signature in signatures), default=0)


def responses_table(
    scale: str,
    log: ScaleLog,
    histories: Sequence[SubjectHistory],
    partitions: Sequence[int],
    since: Cursor | None,
    until: Cursor,
) -> pl.DataFrame:
    """Those that count; or with `since`, all that have come or changed since then, voided ones too.

    `partitions` has that of each history. A field that none of the responses has is left out.
    """
    sent = table_of(histories, [until.entries[partition] for partition in partitions])
    table = corrected(sent, log.in_force()).table
    if since is None:
        table = table.filter(~pl.col("void"))
    else:
        seen = {_sender_of(each): since.entries[at] for each, at in zip(histories, partitions, strict=True)}
        is_new = pl.col("last_position") > _by_sender(seen)
        if "successor" in table:
            is_new |= pl.col("successor").is_in(table.filter(is_new)["position"].implode()).fill_null(False)
        table = table.sort("sender", "position")
        table = table.filter(is_new | _is_corrected_since(sent, table, log, since.corrections))

    sender_keys = {name: key_of(name) for name in table["sender"].unique()}
    times = {"received": pl.col("arrival")} | ({"time": pl.col("time")} if "time" in table else {})
    table = table.with_columns(
        key=_by_sender(sender_keys).xor("position"),
        scale=pl.lit(scale),
        **{name: _as_datetime(seconds) for name, seconds in times.items()},
    )
    return table.select("key", "received", *(field for field in FIELD_TYPES if field in table))


def abilities_table(summaries: Iterable[SubjectSummary]) -> pl.DataFrame:
    """A row for each subject, and one for each of its skills and versions."""
    rows: list[tuple[object, ...]] = []
    for each in summaries:
        whose = each.scale, each.subject
        rows.append((*whose, None, None, each.theta, each.se, each.responses))
        rows += [(*whose, name, None, skill.theta, skill.se, None) for name, skill in each.skills.items()]
        rows += [
            (*whose, None, name, own.theta, own.se, own.responses) for name, own in each.versions.items()
        ]
    return pl.DataFrame(rows, _ABILITIES, orient="row")


def _by_sender(numbers: dict[str, int]) -> pl.Expr:
    # With an empty mapping Polars would leave the column as text.
    return pl.col("sender").replace_strict(numbers or {"": 0}, return_dtype=pl.Int64)


def _sender_of(history: SubjectHistory) -> str:
    return names_of(history.subject_field)[1]


def _is_corrected_since(sent: pl.DataFrame, now: pl.DataFrame, log: ScaleLog, position: int) -> pl.Series:
    """For each row of `now`, which is in order of sender and position."""
    if last_change(log) <= position:
        return pl.repeat(False, len(now), eager=True)
    earlier = ScaleLog(
        {name: each for name, each in log.corrections.items() if each.made.position <= position},
        {name: each for name, each in log.undone.items() if each.position <= position},
    )
    then = corrected(sent, earlier.in_force()).table.sort("sender", "position")
    differs = [
        now.with_columns(column(now, field))[field].ne_missing(then.with_columns(column(then, field))[field])
        for field in _CORRECTABLE
    ]
    return pl.select(pl.any_horizontal(differs)).to_series()


def _as_datetime(seconds: pl.Expr) -> pl.Expr:
    return (seconds * MICROSECONDS).round().cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
