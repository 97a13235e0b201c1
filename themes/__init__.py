"""Colours by role, and the characters that the screen is drawn with."""
