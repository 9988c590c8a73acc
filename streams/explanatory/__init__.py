"""Priors for items that nobody has answered, from their features or their text."""

from .loading import is_predictable, with_priors
from .prediction import PredictedBank, predict_items
from .text import DEFAULT_TEXT_MODEL, TextModel

__all__ = [
    "DEFAULT_TEXT_MODEL",
    "PredictedBank",
    "TextModel",
    "is_predictable",
    "predict_items",
    "with_priors",
]
