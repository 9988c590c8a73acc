"""Finds names that are probably one name typed in two ways. They are reported, and never merged."""

import logging
from collections import Counter
from typing import cast
from unicodedata import normalize

import polars as pl

MOST_NAMES = 1_000_000  # of each kind; so many are made by a program, which spells them alike
_MOST_PAIRS_SHOWN = 10
_KINDS = {
    field: field for field in ("subject", "item", "skill", "scale", "judge", "tutor", "version", "group")
}
_KINDS["opponent"] = "subject"


class SimilarNames:
    """Collects the names in one or more files.

    >>> names = SimilarNames()
    >>> names.add(pl.DataFrame({"subject": ["Ana Lee", "Bo", "ana  lee"]}))
    >>> print(*names.remarks())
    `subject` has names that differ only in letter case, spacing or accents, and are kept apart:
    'Ana Lee' and 'ana  lee'
    """

    def __init__(self) -> None:
        # Empty columns, whose categories grow as other columns are cast to their type.
        self._seen: dict[str, pl.Series] = {}
        self._counts: Counter[str] = Counter()

    def add(self, typed: pl.DataFrame) -> None:
        for column in typed:
            kind = _KINDS.get(column.name)
            if kind is None or self._counts[kind] >= MOST_NAMES:
                continue
            if kind not in self._seen:
                self._seen[kind] = pl.Series(dtype=pl.Categorical(pl.Categories.random()))
            names = column.explode() if column.dtype == pl.List else column
            highest_code = cast(int | None, names.cast(self._seen[kind].dtype).to_physical().max())
            self._counts[kind] = max(self._counts[kind], highest_code or 0)

    def report(self, place: str) -> None:
        for remark in self.remarks():
            logging.getLogger("Ogive").warning("%s: %s", place, remark)

    def remarks(self) -> list[str]:
        remarks = []
        for kind, seen in self._seen.items():
            if groups := _alike(cast(pl.Categorical, seen.dtype).categories.to_series().drop_nulls()):
                shown = "; ".join(map(_spelled_out, groups[:_MOST_PAIRS_SHOWN]))
                rest = len(groups) - _MOST_PAIRS_SHOWN
                remarks.append(
                    f"`{kind}` has names that differ only in letter case, spacing or accents, and are kept"
                    f" apart: {shown}" + (f"; and {rest:,} more" if rest > 0 else "")
                )
        return remarks


def _alike(names: pl.Series) -> list[list[str]]:
    ignored = r"[\s\p{Cf}\x{300}-\x{36f}]"  # spaces, invisible marks and accents
    folded = names.str.normalize("NFKD").str.replace_all(ignored, "").str.to_lowercase()
    shared = pl.DataFrame({"name": names, "folded": folded}).filter(folded.is_duplicated())
    return sorted(shared.group_by("folded").agg(pl.col("name").sort())["name"].to_list())


def _spelled_out(names: list[str]) -> str:
    """Two spellings of one accent look the same, so their code points are shown too."""
    names = names[:4]
    if len({normalize("NFC", name) for name in names}) == len(names):
        return " and ".join(map(repr, names))
    return " and ".join(f"{name!r} ({name!a})" for name in names)
