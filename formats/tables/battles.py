"""Battles as Chatbot Arena and its imitators publish them: two models, a winner and a voter."""

from dataclasses import replace

import polars as pl

from ogive.formats.text.cells import FURTHER, join_names
from ogive.formats.text.delimited import Header
from ogive.schema.column_names import Vocabulary, find_columns

from .batches import Batch, map_distinct

_PREFIX = f"{FURTHER}battle "
_FIELDS: Vocabulary = {
    "subject": ("model_a",),
    "opponent": ("model_b",),
    "judge": ("judge_hash", "voter"),
    "time": ("tstamp",),
    "cluster": ("evaluation_session_id",),
}
_WINNER = "winner"
_ONE_HOT = {"winner_model_a": "1", "winner_model_b": "0", "winner_tie": "0.5"}
_TAGS = ("language", "anony")
_FIRST_WINS = ("model_a", "a")
_SECOND_WINS = ("model_b", "b")
_TIES = r"^(tie|draw|both[ _]?(bad|good))\b"  # as in "tie (bothbad)"


def battle_columns(header: Header) -> dict[str, int]:
    """The columns of a table of battles that have names of their own there. None for any other table."""
    own = find_columns(header.names, dict.fromkeys(("model_a", "model_b", _WINNER, *_ONE_HOT, *_TAGS), ()))
    has_outcome = _WINNER in own or {"winner_model_a", "winner_model_b"} <= own.keys()
    if not (has_outcome and {"model_a", "model_b"} <= own.keys()):
        return {}
    parts = {_PREFIX + name: own[name][0] for name in (_WINNER, *_ONE_HOT, *_TAGS) if name in own}
    return header.fields(_FIELDS) | parts


def scored_battles(batch: Batch) -> Batch:
    """A tie is half a win, also where both answers were bad. An unknown outcome is left as it is written."""
    cells = batch.cells
    parts = [name.removeprefix(_PREFIX) for name in cells.columns if name.startswith(_PREFIX)]
    if not parts:
        return batch
    scores = [pl.col("score")] if "score" in cells else []
    if _WINNER in parts:
        winner = pl.col(_PREFIX + _WINNER)
        word = winner.str.to_lowercase()
        scores += [
            pl.when(winner == pl.col(side)).then(pl.lit(score))
            for side, score in (("subject", "1"), ("opponent", "0"))
            if side in cells
        ]
        scores += [
            pl.when(word.is_in(_FIRST_WINS)).then(pl.lit("1")),
            pl.when(word.is_in(_SECOND_WINS)).then(pl.lit("0")),
            pl.when(word.str.contains(_TIES)).then(pl.lit("0.5")),
            pl.lit("winner ") + winner,  # so that a number, which could mean either side, is refused too
        ]
    for name, score in _ONE_HOT.items():
        if name in parts:
            is_set = pl.col(_PREFIX + name).str.to_lowercase().is_in(("1", "1.0", "true"))
            scores.append(pl.when(is_set).then(pl.lit(score)))
    cells = cells.with_columns(score=pl.coalesce(scores))
    if (named := [name for name in _TAGS if name in parts]) and "tags" not in cells:
        tags = [
            f"{name}=" + pl.col(_PREFIX + name).replace({"True": "true", "False": "false"}) for name in named
        ]
        joined = cells.select(pl.concat_str(tags, separator="\n", ignore_nulls=True)).to_series()
        cells = cells.with_columns(
            tags=map_distinct(joined, lambda text: join_names(text.splitlines()), pl.String)
        )
    return replace(batch, cells=cells.drop(_PREFIX + name for name in parts))
