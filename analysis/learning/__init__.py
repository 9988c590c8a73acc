"""Whether practice caused a gain, and when to measure next."""
