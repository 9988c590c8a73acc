"""Checks a test or a benchmark: what is broken in it, what it measures, and how well."""

from .diagnosis import Diagnosis, diagnose
from .scale import ScaleDiagnosis

__all__ = ["Diagnosis", "ScaleDiagnosis", "diagnose"]
