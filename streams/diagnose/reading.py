"""Reads responses together with the further columns that may be conditions of measurement."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from ..files import read_table
from ..files.batches import read_batches
from ..files.columns import RESPONSE_COLUMNS, Overrides, find_columns
from ..files.delimited import Header
from ..files.evals import is_eval_log
from ..files.logs import OnRun
from ..files.source import StrPath, open_source
from ..mapping import Mapping, Rule

MOST_TRIED = 4  # each takes one more reading of the file
_CARRIER = "tutor"  # a field of plain text, through which the usual reader delivers any column


def read_with_facets(
    paths: Sequence[StrPath], facets: Sequence[str], overrides: Overrides, on_run: OnRun | None
) -> pl.DataFrame:
    """`read_table`, with the columns named in `facets`, or else with a file's few further columns."""
    if not paths:
        raise ValueError("no file was given")
    frames = []
    for path in paths:
        table = read_table(path, overrides, on_run)
        is_table = Path(path).is_file() and not is_eval_log(str(path))
        for name in (facets or _further_columns(path)) if is_table else ():
            try:
                table = table if name in table else table.hstack([_column(path, name, overrides)])
            except ValueError:
                if facets:
                    raise
        frames.append(table)
    return pl.concat(frames, how="diagonal")


def _further_columns(path: StrPath) -> list[str]:
    names: dict[str, None] = {}

    def note_names(header: Header) -> dict[str, int]:
        known = find_columns(header.names, RESPONSE_COLUMNS)
        if "score" in known:  # or else the columns are items
            taken = {at for positions in known.values() for at in positions}
            names.update((name, None) for at, name in enumerate(header.names) if name and at not in taken)
        return {"score": known["score"][0]} if "score" in known else {"id": 0} if header.names else {}

    try:
        with open_source(path) as source:
            next(read_batches(source, RESPONSE_COLUMNS, note_names), None)
    except ValueError:  # a platform's export, which only its own rules can read
        return []
    return list(names) if len(names) <= MOST_TRIED else []


def _column(path: StrPath, name: str, overrides: Overrides) -> pl.Series:
    mapping = Mapping.parse(overrides["mapping"]) if "mapping" in overrides else Mapping.configured()
    mapping = replace(mapping, rules=mapping.rules | {_CARRIER: Rule(name)})
    try:
        return read_table(path, {**overrides, "mapping": mapping})[_CARRIER].alias(name)
    except ValueError as error:
        problem = str(error).removesuffix(" (`mapping` names it)").replace(f"`{_CARRIER}`", f"`{name}`")
        raise ValueError(f"{problem} (it was named as a facet)") from None
