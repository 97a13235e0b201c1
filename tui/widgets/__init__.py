"""Functions that draw tables, charts and frames as lines of text."""
