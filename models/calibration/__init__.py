"""Fits item parameters to responses by marginal likelihood."""

from .fit import MAX_DIMENSIONS, calibrate
from .parameters import Model
from .responses import Responses
from .result import Calibration, Estimates

__all__ = ["MAX_DIMENSIONS", "Calibration", "Estimates", "Model", "Responses", "calibrate"]
