"""Textual screens: a host, a fleet, and the dialogs."""
