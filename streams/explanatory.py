"""Priors for items that nobody has answered, from their features or their text."""

from ogive.analysis.predict_items import predict_items
from ogive.engine.cold_start.prediction import PredictedBank

__all__ = ["PredictedBank", "predict_items"]
