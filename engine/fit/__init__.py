"""Estimates that are made from many responses at once: a scale's shared terms, and whole runs."""
