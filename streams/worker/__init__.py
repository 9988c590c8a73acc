"""A worker: the partitions that it has claimed, and how it commits what it measures."""
