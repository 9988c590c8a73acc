"""The frame and styles of every page."""
