"""Whether a test is any good: its items, its structure, its fairness and its reliability."""
