"""Frames as text for people and programs."""
