"""Explanatory IRT (De Boeck and Wilson, 2004): an item's parameters as a function of what it is like."""

from .design import Block, categories, embedding, numbers
from .errors import evened, kept_of_slopes
from .validation import FEWEST_ITEMS, HeldOut, ParameterPrediction, predict

__all__ = [
    "FEWEST_ITEMS",
    "Block",
    "HeldOut",
    "ParameterPrediction",
    "categories",
    "embedding",
    "evened",
    "kept_of_slopes",
    "numbers",
    "predict",
]
