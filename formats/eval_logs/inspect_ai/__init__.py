"""Inspect: a JSON document, or an `.eval` archive with a header, a member for each sample, and summaries."""

from .reading import read

__all__ = ["read"]
