"""Checks a test or a benchmark: what is broken in it, what it measures, and how well."""

from ogive.analysis.diagnose.diagnosis import Diagnosis, diagnose
from ogive.analysis.diagnose.scale import ScaleDiagnosis

__all__ = ["Diagnosis", "ScaleDiagnosis", "diagnose"]
