"""Textual widgets that show what the functions of `drawing` return."""
