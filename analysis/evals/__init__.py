"""The release gate, and a full score from a few items."""
