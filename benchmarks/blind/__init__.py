"""Incidents that are drawn from a seed and staged with real guests, to measure the diagnosis."""
