"""A subject's record, in memory and in its stored form."""
