"""Turns a bank's skills and further columns into blocks of features."""

from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

import numpy as np

from ogive.formats.text.cells import ABSENT, split_names, to_number
from ogive.models.bank import Bank
from ogive.models.compiled import Array
from ogive.models.explanatory import Block, categories, embedding, numbers

from .text import NoTextModelError, TextModel

MAX_WIDTH = 1500  # of all blocks together

_NUMERIC_SHARE = 0.9  # of a column's cells, so that a stray word does not turn numbers into categories


def blocks_of(
    bank: Bank, known: Array, wanted: Array, model: TextModel | None, notes: list[str]
) -> list[Block]:
    """The features that both the `known` items and the `wanted` ones have."""

    def is_shared(cells: Sequence[Any]) -> bool:
        is_filled = np.fromiter(map(bool, cells), bool)
        return bool(is_filled[known].any() and (is_filled[wanted].any() or not wanted.any()))

    blocks = [categories("skill", bank.skills)] if is_shared(bank.skills) else []
    for name in sorted(bank.features):
        cells = texts_of(bank.features[name])
        if len(set(cells)) == 1:
            continue
        if not is_shared(cells):
            notes.append(f"{name!r} is not used: the calibrated items and the new ones do not both have it")
        elif name == "text":
            blocks += _of_text(cells, model, notes)
        else:
            blocks += _of_column(name, cells, notes)
    blocks.sort(key=lambda block: block.width)
    while sum(block.width for block in blocks) > MAX_WIDTH:
        widest = max(range(len(blocks)), key=lambda at: (blocks[at].name != "text", blocks[at].width))
        notes.append(f"{blocks.pop(widest).name!r} is not used: the features exceed {MAX_WIDTH:,} columns")
    return blocks


def texts_of(cells: Sequence[Any]) -> list[str | None]:
    texts = ("" if cell is None else str(cell).strip() for cell in cells)
    return [None if text.lower() in ("", "nan", *ABSENT) else text for text in texts]


def _of_text(cells: list[str | None], model: TextModel | None, notes: list[str]) -> list[Block]:
    if model is None:
        return []
    length = numbers("text length", np.log([len(text) if text else np.nan for text in cells]))
    try:
        return [length, embedding("text", model.embed(cells))]
    except NoTextModelError as error:
        if model.is_required:
            raise NoTextModelError(f"`text` cannot be read: {error}") from None
        notes.append(f"only the length of `text` is used: {error}")
        return [length]


def _of_column(name: str, cells: list[str | None], notes: list[str]) -> list[Block]:
    filled = [text for text in cells if text]
    parsed = {text: to_number(text, False) for text in set(filled)}
    words = [text for text in filled if parsed[text] is None]
    if len(filled) - len(words) >= _NUMERIC_SHARE * len(filled):
        if words:
            notes.append(f"cells of {name!r} that are not numbers, such as {words[0][:40]!r}: {len(words):,}")
        return [numbers(name, np.array([parsed[text] if text else None for text in cells], float))]
    levels = [_levels(text) if text else [] for text in cells]
    every = [level for own in levels for level in own]
    if len(set(every)) >= _NUMERIC_SHARE * len(every):
        notes.append(f"{name!r} is not used: its values hardly repeat, and only `text` is read as language")
        return []
    return [categories(name, levels)]


def _levels(text: str) -> list[str]:
    """However they were typed.

    >>> _levels("Long  Division.; sums|SUMS")
    ['long division', 'sums']
    """
    names = split_names(normalize("NFKC", text).casefold())
    return list(dict.fromkeys(" ".join(name.rstrip(".").split()) for name in names))
