"""Adaptive tests on simulated subjects or on a log, and synthetic subjects."""
