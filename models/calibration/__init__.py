"""Fits item parameters to responses by marginal likelihood."""

from .fit import calibrate
from .responses import Responses
from .result import Calibration

__all__ = ["Calibration", "Responses", "calibrate"]
