"""Every response that a subject has sent, in the order that they were taken."""
