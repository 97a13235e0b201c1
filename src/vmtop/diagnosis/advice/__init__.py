"""Chooses commands that work on this host. vmtop only prints them."""
