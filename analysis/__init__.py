"""Methods that take a whole table of responses."""
