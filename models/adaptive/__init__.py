"""Adaptive testing: estimate, select, stop."""
