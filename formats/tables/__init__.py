"""Tables of responses, from the cells of a file to checked responses."""
