"""A user's scan, from its settings and files to its stored result."""
