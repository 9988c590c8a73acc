"""Checks a test or a benchmark: what is broken in it, what it measures, and how well."""
