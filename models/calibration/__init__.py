"""Fits item parameters to responses by marginal likelihood."""

from .fit import calibrate
from .parameters import Model
from .responses import Responses
from .result import Calibration, Estimates

__all__ = ["Calibration", "Estimates", "Model", "Responses", "calibrate"]
