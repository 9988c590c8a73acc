"""Finds names that are probably one name typed in two ways. They are reported, and never merged."""

import logging
from collections import Counter, defaultdict
from unicodedata import normalize

import numpy as np
import polars as pl

MOST_NAMES = 1_000_000  # of each kind; so many are made by a program, which spells them alike
_MOST_PAIRS_SHOWN = 10
_SLOTS = 2**18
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
        self._seen: dict[str, pl.Series] = {}  # by kind, with few repeats
        self._distinct: Counter[str] = Counter()  # their count when repeats were last dropped
        self._recent: defaultdict[str, _RecentNames] = defaultdict(_RecentNames)

    def add(self, typed: pl.DataFrame) -> None:
        for column in typed:
            kind = _KINDS.get(column.name)
            if kind is None or self._distinct[kind] >= MOST_NAMES:
                continue
            names = column.explode() if column.dtype == pl.List else column
            seen = self._seen.setdefault(kind, pl.Series(dtype=pl.String))
            seen.append(self._recent[kind].new_among(names))
            if len(seen) > 2 * MOST_NAMES:
                self._seen[kind] = seen.unique()
                self._distinct[kind] = len(self._seen[kind])

    def report(self, place: str) -> None:
        for remark in self.remarks():
            logging.getLogger("Ogive").warning("%s: %s", place, remark)

    def remarks(self) -> list[str]:
        remarks = []
        for kind, seen in self._seen.items():
            if groups := _alike(seen.drop_nulls()):
                shown = "; ".join(map(_spelled_out, groups[:_MOST_PAIRS_SHOWN]))
                rest = len(groups) - _MOST_PAIRS_SHOWN
                remarks.append(
                    f"`{kind}` has names that differ only in letter case, spacing or accents, and are kept"
                    f" apart: {shown}" + (f"; and {rest:,} more" if rest > 0 else "")
                )
        return remarks


class _RecentNames:
    """A cache of hashes, which forgets a name when another takes its slot."""

    def __init__(self) -> None:
        self._hashes = np.zeros(_SLOTS, np.uint64)

    def new_among(self, names: pl.Series) -> pl.Series:
        hashes = names.hash().to_numpy()
        slots = (hashes & (_SLOTS - 1)).view(np.int64)
        is_new = self._hashes[slots] != hashes
        self._hashes[slots[is_new]] = hashes[is_new]
        return names.filter(pl.Series(is_new)).unique()


def _alike(names: pl.Series) -> list[list[str]]:
    """The groups of spellings that fold to one text. Sorting hashes rules most names out quickly."""
    folded = _folded(names)
    hashes = folded.hash()
    ordered = np.sort(hashes.to_numpy())
    repeated = pl.Series(ordered[1:][ordered[1:] == ordered[:-1]])
    shared = pl.DataFrame({"name": names, "folded": folded}).filter(hashes.is_in(repeated.implode()))
    groups = shared.group_by("folded").agg(pl.col("name").unique().sort())["name"]
    return sorted(groups.filter(groups.list.len() > 1).to_list())


def _folded(names: pl.Series) -> pl.Series:
    """In lower case, without spaces, invisible marks and accents."""
    if names.str.contains("[^!-~]").any():
        names = names.str.normalize("NFKD").str.replace_all(r"[\s\p{Cf}\x{300}-\x{36f}]", "")
    return names.str.to_lowercase()


def _spelled_out(names: list[str]) -> str:
    """Two spellings of one accent look the same, so their code points are shown too."""
    names = names[:4]
    if len({normalize("NFC", name) for name in names}) == len(names):
        return " and ".join(map(repr, names))
    return " and ".join(f"{name!r} ({name!a})" for name in names)
