"""Evidence on coupled parties: Gaussian readings, summed by who took part and when.

A grade reads y = pivot + slope (subject - opponent + tutor - pivot) - judge, in its judge's own logits, so
it still holds when the slope is better known. Where `link` graded the same output before, the reading is y
less c times that judge's y, with c the share of the earlier error that carries over. The bins are aligned
powers of two that widen with age, so the cells do not depend on the order in which readings came.
"""

import math

import numpy as np

from ogive.models.compiled import F64, I64, Array, Record

POOLED = 1  # stands for every subject that the joint posterior does not follow by name
COHORT_MASK = 0x7FFFFFFF  # a cohort's key is these bits of its tutor's
MAX_BINS = 64
MAX_CELLS = 100_000
_BINS_PER_OCTAVE = 8
_FEWEST_BINS = 2

PARTIES = ("subject", "opponent", "judge", "tutor", "link", "cohort")
_SUMS = ("weight", "moment", "carry", "agreement", "clumping", "responses", "points", "positions")


class Cell(Record):
    subject: I64  # keys; 0 for none
    opponent: I64
    judge: I64
    tutor: I64
    link: I64
    cohort: I64  # for a pooled subject, that of the subject's latest tutor
    start: F64  # of the bin
    link_start: F64  # of the bin in which the output was made and first graded
    weight: F64
    moment: F64  # Σ weight × value
    carry: F64  # Σ weight × c
    agreement: F64  # Σ of products of standardised errors
    clumping: F64  # Σ weight × what the same subject's readings just before, on the same item, weighed
    responses: F64
    points: F64  # Σ of scores as shares
    positions: F64


def _floored(positions: Array, latest: float, finest: int) -> Array:
    """Coarsens one level at a time, judging age by a bin's start, so that bins are never cut across."""
    octaves = np.floor(np.log2(np.maximum(latest - positions, 1e-9) / _BINS_PER_OCTAVE))
    wider = 2.0 ** np.maximum(octaves + 1, finest)
    fits_wider = latest - np.floor(positions / wider) * wider >= _BINS_PER_OCTAVE * wider
    width = np.where(fits_wider, wider, 2.0 ** np.maximum(octaves, finest))
    return np.asarray(np.floor(positions / width) * width)


def _summed(cells: Array) -> Array:
    identity = np.zeros(len(cells), np.uint64)
    for name in (*PARTIES, "start", "link_start"):
        identity = (identity ^ (identity >> np.uint64(31)) ^ cells[name].view(np.uint64)) * np.uint64(
            0x9E3779B97F4A7C15
        )
        identity ^= identity >> np.uint64(32)
    _, first, which = np.unique(identity, return_index=True, return_inverse=True)
    merged = cells.take(first)
    for name in _SUMS:
        merged[name] = np.bincount(which, cells[name])
    return np.asarray(merged)


def compact(cells: Array, latest: float, finest: int | None) -> tuple[Array, int]:
    """Sums cells into bins no finer than 2^`finest`, raising that until the limits hold. Returns it too."""
    cells, bins = cells.copy(), MAX_BINS
    if finest is None:
        finest = math.floor(math.log2(max(latest - cells["start"].min(), 1.0))) - 10
    while True:
        positions, which = np.unique(
            np.concatenate([cells["start"], cells["link_start"]]), return_inverse=True
        )
        while len(np.unique(starts := _floored(positions, latest, finest))) > bins:
            finest += 1
        cells["start"], cells["link_start"] = np.split(starts[which] + 0.0, 2)
        cells = _summed(cells)
        if len(cells) <= MAX_CELLS or bins <= _FEWEST_BINS:
            return cells, finest
        bins //= 2
