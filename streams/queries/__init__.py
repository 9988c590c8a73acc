"""Reads of committed state, which any worker can answer for any subject."""
