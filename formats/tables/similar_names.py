"""Finds names that are probably one name typed in two ways. They are reported, and never merged."""

import logging
from collections import defaultdict
from unicodedata import normalize

import polars as pl

from .batches import compacted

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
        self._seen: dict[str, list[pl.Series]] = defaultdict(list)

    def add(self, typed: pl.DataFrame) -> None:
        for column in typed:
            if column.name not in _KINDS:
                continue
            parts = self._seen[_KINDS[column.name]]
            if parts and len(parts[0]) >= MOST_NAMES:
                continue
            names = column.explode() if column.dtype == pl.List else column
            parts.append(compacted(names.unique().drop_nulls().to_frame("name")).to_series())
            if sum(map(len, parts)) > 2 * len(parts[0]):  # so that each name is merged only a few times
                parts[:] = [pl.concat(parts).unique()]

    def report(self, place: str) -> None:
        for remark in self.remarks():
            logging.getLogger("Ogive").warning("%s: %s", place, remark)

    def remarks(self) -> list[str]:
        remarks = []
        for kind, parts in self._seen.items():
            if groups := _alike(pl.concat(parts).unique()):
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
