"""Priors for items that nobody has answered, from their features or their text."""
