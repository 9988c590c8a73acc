"""Change within sessions told from change between them, and when to measure it."""
