"""Fits a bank of items to a table of responses."""

from ogive.analysis.calibrate import CalibratedBank, calibrate

__all__ = ["CalibratedBank", "calibrate"]
