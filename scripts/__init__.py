"""Tools for working on vmtop."""
