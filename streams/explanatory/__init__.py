"""Priors for items that nobody has answered, from their features or their text."""

from .loading import is_predictable as is_predictable
from .loading import with_priors as with_priors
from .prediction import PredictedBank, predict_items
from .text import DEFAULT_TEXT_MODEL as DEFAULT_TEXT_MODEL

__all__ = ["PredictedBank", "predict_items"]
