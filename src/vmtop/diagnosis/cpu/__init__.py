"""Rules for CPU time."""
