"""Fits every trajectory model to a table of responses, and ranks them."""
