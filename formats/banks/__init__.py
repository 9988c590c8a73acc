"""Item banks in files."""
