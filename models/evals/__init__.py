"""Benchmarks: whether a run is worse than another, and a full score from a few items. NumPy alone."""
